"""What a game in plain Python provides, and the options that bound it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from jaxrl_games.runtime import plugins
from jaxrl_games.runtime.errors import UsageError

FREE_TOKENS = 32
LIMITS = {"most_replies": (64, 1), "prompt_tokens": (512, 16), "shown_turns": (0, 0), "concurrent": (0, 0)}
"""The options that are ours, each with its default and its least value. The others go to the environment."""


class Environment(Protocol):
    """One game at a time. It may also have `system_prompt` and `close()`; and, for several players, `players` and
    `seat`, which is whose turn it is. A `ConnectionError` loses the game at hand, and nothing more."""

    def reset(self, seed: int) -> str:
        """Begin the game that goes with the seed, and return what the first to move reads."""

    def step(self, reply: str) -> tuple[str, float | Sequence[float], bool]:
        """What the next to move reads, the reward of this step (one for each seat, if several), and if it is over."""


@dataclass(frozen=True)
class ExternalGame:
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

    if not plugins.code(name):
        return plugins.is_outside(name)
    return not (isinstance(found := plugins.load(name), type) and issubclass(found, TextGame))


def configure(name: str, options: Mapping[str, Any], system_prompt: str | None) -> ExternalGame:
    from jaxrl_games.games.external import adapters

    whole, name, passed = (
        plugins.whole(name),
        plugins.label(name),
        {k: v for k, v in options.items() if k not in LIMITS},
    )
    limits = {key: options.get(key, default) for key, (default, _) in LIMITS.items()}
    for key, value in limits.items():
        if type(value) is not int or value < LIMITS[key][1]:
            raise UsageError(f"The option {key} must be a whole number from {LIMITS[key][1]}, not {value!r}.")
    build: Callable[[], Any]
    if whole.startswith(plugins.TEXTARENA):
        build = partial(adapters.TextArena, whole.removeprefix(plugins.TEXTARENA), **passed)
    elif whole.startswith(plugins.OPENENV):
        build = partial(adapters.OpenEnv, whole.removeprefix(name).removeprefix("="), **passed)
    else:
        build = partial(plugins.load(name), **passed)
    with plugins.blamed(name):
        sample = build()
        getattr(sample, "close", lambda: None)()
    if not all(callable(getattr(sample, method, None)) for method in ("reset", "step")):
        raise UsageError(f"{name} is no game. Derive it from jaxrl_games.kit.Game, or give it reset and step.")
    prompt = system_prompt or getattr(sample, "system_prompt", "Play the game.")
    return ExternalGame(name, build, getattr(sample, "players", 1), prompt, **limits)
