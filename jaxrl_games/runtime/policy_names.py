"""What a policy's name stands for: a bot, an endpoint or a model. Nothing here imports JAX."""

import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from jaxrl_games.runtime.errors import UsageError

if TYPE_CHECKING:
    from envs_jax.protocol import Bot, Game

BOT = "bot:"
ENDPOINT = "openai:"
ENDPOINT_NAME = re.compile(rf"{ENDPOINT}(?P<model>.+?)@(?P<url>https?://[^#]+)(?P<options>#.*)?", re.IGNORECASE)
ENDPOINT_OPTIONS = {
    "concurrency": (1, 256),
    "timeout": (1, 86400),
    "retries": (0, 1000),
    "reply_tokens": (1, 10**7),
    "thinking_tokens": (0, 10**7),
}
"""The numbers that may follow an endpoint's address as `#NAME=N`, each with its least and greatest value."""
VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")
SHORTEST_KEY = 16  # a stand-in such as "lm-studio" may also be part of a model's name


@dataclass(frozen=True)
class BotPolicy:
    name: str

    @classmethod
    def default(cls, rules: "Game") -> Self:
        return cls(BOT + rules.default_bot)

    @property
    def bot(self) -> str:
        """Its name among the game's bots."""
        return self.name.removeprefix(BOT)

    def script(self, rules: "Game") -> "Bot":
        if self.bot not in rules.bots:
            known = ", ".join(BOT + name for name in rules.bots)
            raise UsageError(f"This game has no {self.name!r}. Choose from: {known}.")
        return rules.bots[self.bot]


@dataclass(frozen=True)
class EndpointPolicy:
    name: str
    model: str
    url: str
    key_variable: str | None = None  # the name of the environment variable that holds its key
    options: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True)
class ModelName:
    """Weights that are yet to be loaded."""

    name: str


PolicyName = BotPolicy | EndpointPolicy | ModelName


def parse_policy(name: str) -> PolicyName:
    if name.startswith(BOT):
        return BotPolicy(name)
    if name.startswith(ENDPOINT):
        return _endpoint(name)
    return ModelName(name)


def without_endpoint_options(names: str) -> str:
    """A list of policies without what says how an endpoint is called, which leaves them the same players."""
    return ",".join(name.partition("#")[0] if name.strip().startswith(ENDPOINT) else name for name in names.split(","))


def _endpoint(name: str) -> EndpointPolicy:
    """Errors do not repeat the name, which may hold a secret by mistake."""
    found = ENDPOINT_NAME.fullmatch(name)
    try:
        address = urlsplit(found["url"] if found else "")
        sound = address.hostname and address.port != 0 and name.isprintable()
    except ValueError:
        sound = False
    if not (found and sound):
        raise UsageError("Name an endpoint as openai:MODEL@BASE_URL, such as openai:qwen@http://127.0.0.1:8000/v1.")
    options = dict(option.partition("=")[::2] for option in (found["options"] or "").split("#")[1:])
    variable = options.pop("key", None)
    names_a_variable = variable is None or VARIABLE.fullmatch(variable)
    if "@" in address.netloc or address.query or not names_a_variable or _holds_a_key(name, variable):
        raise UsageError(
            "An endpoint's name is logged, so it may hold no key, password or query.\n"
            "Put the key in a variable whose name is in capitals, and end the endpoint's name with #key=VARIABLE."
        )
    numbers = tuple((option, _endpoint_option(option, value)) for option, value in options.items())
    return EndpointPolicy(name, found["model"], found["url"], variable, numbers)


def _holds_a_key(text: str, variable: str | None) -> bool:
    """Whether `text` has the value of that variable in it, or of any other that is named as keys are."""
    names = (name for name in os.environ if name == variable or name.endswith(("_API_KEY", "_TOKEN")))
    keys = (os.environ[name].strip() for name in names)
    return any(len(key) >= SHORTEST_KEY and key in text for key in keys)


def _endpoint_option(option: str, value: str) -> int:
    if option not in ENDPOINT_OPTIONS:
        raise UsageError(f"An endpoint's options follow it as #NAME=VALUE, and are key, {', '.join(ENDPOINT_OPTIONS)}.")
    least, greatest = ENDPOINT_OPTIONS[option]
    if not (re.fullmatch("[0-9]{1,9}", value) and least <= int(value) <= greatest):
        raise UsageError(f"An endpoint's {option} must be a whole number from {least} to {greatest}.")
    return int(value)
