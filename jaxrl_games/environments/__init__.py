"""Games that are not in JAX: a Python class, a TextArena game or an OpenEnv server. They exchange plain text."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from jaxrl_games import own
from jaxrl_games.environments.protocol import Environment
from jaxrl_games.errors import UsageError

FREE_TOKENS = 32
LIMITS = {"most_replies": (64, 1), "prompt_tokens": (512, 16), "shown_turns": (0, 0), "concurrent": (0, 0)}
"""The options that are ours, each with its default and its least value. The others go to the environment."""


@dataclass(frozen=True)
class Outside:
    name: str
    build: Callable[[], Environment]
    players: int
    system_prompt: str
    most_replies: int  # replies in a game, by all seats together
    prompt_tokens: int
    shown_turns: int  # a seat's earlier turns that its prompt shows
    concurrent: int  # games at once, or 0 for a whole batch


def is_one(name: str) -> bool:
    from jaxrl_games.games.protocol import TextGame

    if not own.code(name):
        return own.is_outside(name)
    return not (isinstance(found := own.load(name), type) and issubclass(found, TextGame))


def configure(name: str, options: Mapping[str, Any], system_prompt: str | None) -> Outside:
    from jaxrl_games.environments import adapters

    whole, name, passed = own.whole(name), own.label(name), {k: v for k, v in options.items() if k not in LIMITS}
    limits = {key: options.get(key, default) for key, (default, _) in LIMITS.items()}
    for key, value in limits.items():
        if type(value) is not int or value < LIMITS[key][1]:
            raise UsageError(f"The option {key} must be a whole number from {LIMITS[key][1]}, not {value!r}.")
    build: Callable[[], Any]
    if whole.startswith(own.TEXTARENA):
        build = partial(adapters.TextArena, whole.removeprefix(own.TEXTARENA), **passed)
    elif whole.startswith(own.OPENENV):
        build = partial(adapters.OpenEnv, whole.removeprefix(name).removeprefix("="), **passed)
    else:
        build = partial(own.load(name), **passed)
    with own.blamed(name):
        sample = build()
        getattr(sample, "close", lambda: None)()
    if not all(callable(getattr(sample, method, None)) for method in ("reset", "step")):
        raise UsageError(f"{name} is no game. Derive it from jaxrl_games.kit.Game, or give it reset and step.")
    prompt = system_prompt or getattr(sample, "system_prompt", "Play the game.")
    return Outside(name, build, getattr(sample, "players", 1), prompt, **limits)
