"""What a policy's name stands for: a bot, an endpoint or a model. Nothing here imports JAX."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from jaxrl_games.runtime.errors import UsageError

if TYPE_CHECKING:
    from envs_jax.protocol import Bot, Game

BOT = "bot:"
ENDPOINT = "openai:"
API_KEY = "OPENAI_API_KEY"
ENDPOINT_NAME = re.compile(rf"{ENDPOINT}(?P<model>.+?)@(?P<url>https?://.+)", re.IGNORECASE)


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
    if "@" in address.netloc or address.query:
        raise UsageError(f"An endpoint's address is logged, so it may have no password or query. Set {API_KEY}.")
    return EndpointPolicy(name, found["model"], found["url"])
