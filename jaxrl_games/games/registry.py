"""The registry of games with their text."""

import dataclasses
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cache
from typing import Any

import envs_jax
from jaxrl_games.games import checks
from jaxrl_games.games.boardroom import BoardroomText
from jaxrl_games.games.diplomacy import DiplomacyText
from jaxrl_games.games.external import environment
from jaxrl_games.games.hanabi import HanabiText
from jaxrl_games.games.kuhn import KuhnText
from jaxrl_games.games.market import ArbitrageText, HaggleText
from jaxrl_games.games.poker import PokerText
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.runtime import plugins
from jaxrl_games.runtime.errors import UsageError

TEXTS: dict[str, Any] = {
    "boardroom": BoardroomText,
    "hanabi": HanabiText,
    "poker": PokerText,
    "kuhn": KuhnText,
    "diplomacy": DiplomacyText,
    "haggle": HaggleText,
    "arbitrage": ArbitrageText,
}


def make(name: str, /, system_prompt: str | None = None, **options: Any) -> TextGame:
    """Return a built-in game, or FILE.py:CLASS, with its text. Options go to the rules or to the text, by name."""
    return configure(plugins.named(name), options, system_prompt)


def configure(name: str, options: Mapping[str, Any], system_prompt: str | None) -> TextGame:
    name, text = plugins.label(name), text_of(name)
    limits = text.limits
    known = [field.name for field in dataclasses.fields(_rules_of(name))] + list(limits)
    for key, value in options.items():
        if key not in known:
            raise UsageError(f"{name} has no option {key!r}. Choose from: {', '.join(known)}.")
        if (allowed := limits.get(key)) and (type(value) is not type(allowed[0]) or value not in allowed):
            ranged = isinstance(allowed, range)
            wanted = f"from {allowed[0]} to {allowed[-1]}" if ranged else " or ".join(map(str, allowed)).lower()
            raise UsageError(f"The option {key} must be {wanted}, not {value!r}.")
    with plugins.blamed(name) if plugins.code(name) else nullcontext():
        rules = envs_jax.built(name, _rules_of(name), {key: options[key] for key in options if key not in limits})
        game = text(rules, **{key: value for key, value in options.items() if key in limits})
    game.system_prompt = system_prompt or game.system_prompt
    return game


def text_of(name: str) -> Any:
    """The game's class."""
    if name in TEXTS:
        return TEXTS[name]
    if environment.is_one(name):
        raise UsageError(
            f"{plugins.label(name)} is not in JAX, so it can only be trained by GRPO, evaluated and exported."
        )
    if not plugins.code(name):
        outside = "FILE.py:CLASS, textarena:ID or openenv:URL"
        raise UsageError(f"Unknown game {name!r}. Choose from: {', '.join(TEXTS)}. Or give {outside}.")
    return _checked(name, plugins.load(name))


@cache
def _checked(name: str, text: Any) -> Any:
    kind: Any = getattr(text, "rules_class", None)
    if not dataclasses.is_dataclass(kind) or kind.__hash__ is None:
        raise UsageError(f"The rules_class of {plugins.label(name)} must be a frozen dataclass.")
    with plugins.blamed(plugins.label(name)):
        if faults := list(checks.shape_faults(text.rules_class())):
            raise UsageError(f"{plugins.label(name)} breaks the contract: {'; '.join(faults)}.")
    return text


def _rules_of(name: str) -> Any:
    return envs_jax.GAMES.get(name) or text_of(name).rules_class


def with_players(name: str, options: Mapping[str, Any], players: int | None) -> dict[str, Any]:
    """The options, for a table of `players` if that is given."""
    rules = _rules_of(name)()
    if players is not None and hasattr(rules, "players"):
        return {**options, "players": players}
    if players not in (None, rules.num_players):
        raise UsageError(f"This game is for exactly {rules.num_players} players. Leave out --players.")
    return dict(options)


def game_of(record: Any) -> str | None:
    """The game whose format a decoded record is in."""
    return next((name for name, text in TEXTS.items() if text.records and text.records.recognises(record)), None)
