"""The registry of games with their text."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import envs_jax
from jaxrl_games.errors import UsageError
from jaxrl_games.games.boardroom import BoardroomText
from jaxrl_games.games.diplomacy import DiplomacyText
from jaxrl_games.games.hanabi import HanabiText
from jaxrl_games.games.kuhn import KuhnText
from jaxrl_games.games.market import ArbitrageText, HaggleText
from jaxrl_games.games.poker import PokerText
from jaxrl_games.games.protocol import TextGame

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
    """Return a game with its prompts and reply form. Options go to the rules or to the text, by name."""
    return configure(name, options, system_prompt)


def configure(name: str, options: Mapping[str, Any], system_prompt: str | None) -> TextGame:
    limits = TEXTS[name].limits if name in TEXTS else {}
    known = [field.name for field in dataclasses.fields(envs_jax.make(name))] + list(limits)  # type: ignore[arg-type]
    for key, value in options.items():
        if key not in known:
            raise UsageError(f"{name} has no option {key!r}. Choose from: {', '.join(known)}.")
        if (allowed := limits.get(key)) and (type(value) is not type(allowed[0]) or value not in allowed):
            ranged = isinstance(allowed, range)
            wanted = f"from {allowed[0]} to {allowed[-1]}" if ranged else " or ".join(map(str, allowed)).lower()
            raise UsageError(f"The option {key} must be {wanted}, not {value!r}.")
    rules = envs_jax.make(name, **{key: value for key, value in options.items() if key not in limits})
    game = TEXTS[name](rules, **{key: value for key, value in options.items() if key in limits})
    game.system_prompt = system_prompt or game.system_prompt
    return game


def with_players(name: str, options: Mapping[str, Any], players: int | None) -> dict[str, Any]:
    """The options, for a table of `players` if that is given."""
    rules = envs_jax.make(name)
    if players is not None and hasattr(rules, "players"):
        return {**options, "players": players}
    if players not in (None, rules.num_players):
        raise UsageError(f"This game is for exactly {rules.num_players} players. Leave out --players.")
    return dict(options)


def game_of(record: Any) -> str | None:
    """The game whose format a decoded record is in."""
    return next((name for name, text in TEXTS.items() if text.records and text.records.recognises(record)), None)
