"""Which credential may go to which host. Nothing here imports JAX, or sends anything.

- What the environment holds for OpenAI goes to OpenAI's own hosts, over https, and nowhere else.
- Any other endpoint gets a key only from the variable that its name gives.
- No key crosses a network unencrypted.
"""

import os
import re
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlsplit

from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.runtime.outbound import hosts

OPENAI_KEY = "OPENAI_API_KEY"
SHORTEST_SECRET = 8  # local servers are given stand-ins such as "x", which are no secret


class Service(NamedTuple):
    """One whose variables are set for other reasons than an endpoint, and so must not follow a name to any host."""

    name: str
    variables: re.Pattern[str]
    hosts: re.Pattern[str]

    def is_at(self, url: str) -> bool:
        address = urlsplit(url)
        return address.scheme == "https" and bool(self.hosts.fullmatch(address.netloc.lower().removesuffix(":443")))


OPENAI = Service(
    "OpenAI",
    re.compile(r"OPENAI_(API_KEY|ADMIN_KEY|ORG_ID|PROJECT_ID|WEBHOOK_SECRET|CUSTOM_HEADERS)"),
    re.compile(r"([a-z]+\.)?api\.openai\.com"),  # with a region, such as eu
)
SERVICES = (
    OPENAI,
    Service(
        "Hugging Face",
        re.compile(r"HF_TOKEN|HUGGING_FACE_HUB_TOKEN"),
        re.compile(r"([a-z0-9-]+\.)*huggingface\.(co|cloud)"),
    ),
    Service("Weights & Biases", re.compile(r"WANDB_API_KEY"), re.compile(r"([a-z0-9-]+\.)*wandb\.ai")),
)


@dataclass(frozen=True)
class Credentials:
    """What one endpoint may be sent."""

    variable: str | None = None  # that the key was read from
    key: str = field(default="", repr=False)
    for_openai: bool = False  # if so, also the headers that the SDK takes from the environment, such as the project

    def hidden_in(self, text: str) -> str:
        """Some servers repeat the key, in an error or a reply."""
        return text.replace(self.key, "***") if len(self.key) >= SHORTEST_SECRET else text

    @property
    def cure(self) -> str:
        """For a server that did not let us in."""
        if self.variable:
            return f"Check the key in {self.variable}."
        return f"If it needs a key, put that in a variable and add #key=VARIABLE. {OPENAI_KEY} goes to OpenAI alone."


def for_endpoint(url: str, variable: str | None) -> Credentials:
    """`variable` is the one that the endpoint's name gives, if any."""
    for_openai = OPENAI.is_at(url)
    if variable is None and not for_openai:
        return Credentials()
    variable = variable or OPENAI_KEY
    _check_destination(url, variable)
    key = os.environ.get(variable, "").strip()
    if not key:
        raise UsageError(f"The variable {variable} is not set. Put the endpoint's key in it.")
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{variable} holds a character that no key has. Set it again.")
    return Credentials(variable, key, for_openai)


def _check_destination(url: str, variable: str) -> None:
    for service in SERVICES:
        if service.variables.fullmatch(variable) and not service.is_at(url):
            raise UsageError(
                f"{variable} goes only to {service.name}, over https.\n"
                f"Put the key for {url} in a variable of its own, and name that after #key=."
            )
    address = urlsplit(url)
    if address.scheme != "https" and not hosts.is_loopback(address.hostname or ""):
        raise UsageError(
            f"The key in {variable} would cross the network unencrypted, to {url}.\n"
            "Use https, or forward the server's port to 127.0.0.1 with ssh -L."
        )
