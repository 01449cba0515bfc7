"""The registry of games with their text."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import envs_jax
from jaxrl_games.errors import UsageError
from jaxrl_games.games.boardroom import BoardroomText
from jaxrl_games.games.protocol import TextGame

TEXTS: dict[str, Any] = {"boardroom": BoardroomText}


def make(name: str, /, system_prompt: str | None = None, **options: Any) -> TextGame:
    """Return a game with its prompts and reply form. Options go to the rules or to the text, by name."""
    return configure(name, options, system_prompt)


def configure(name: str, options: Mapping[str, Any], system_prompt: str | None) -> TextGame:
    limits = TEXTS[name].limits if name in TEXTS else {}
    known = [field.name for field in dataclasses.fields(envs_jax.make(name))] + list(limits)  # type: ignore[arg-type]
    for key, value in options.items():
        if key not in known:
            raise UsageError(f"{name} has no option {key!r}. Choose from: {', '.join(known)}.")
        if key in limits and (type(value) is not int or value not in limits[key]):
            raise UsageError(f"The option {key} must be from {limits[key][0]} to {limits[key][-1]}, not {value!r}.")
    rules = envs_jax.make(name, **{key: value for key, value in options.items() if key not in limits})
    game = TEXTS[name](rules, **{key: value for key, value in options.items() if key in limits})
    game.system_prompt = system_prompt or game.system_prompt
    return game
