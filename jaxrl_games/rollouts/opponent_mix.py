"""Who plays each seat in training: the policy itself, a rival model, or a bot.

The rival is either a frozen copy from the policy's pool, or a guest: any other policy, which the host driver asks.

The odds of each role are data, so one compiled program serves any mix of them.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from envs_jax.protocol import Bot, Game, OneSided
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.runtime.trees import select

SELF, RIVAL, FIRST_BOT = range(3)  # checkpoints hold these numbers, so a game's new bots go last
OpponentMix = Float[Array, "players roles"]
Cast = Int[Array, "players"]


def roles(rules: Game) -> list[str]:
    return ["self", "pool", *(f"bot:{name}" for name in rules.bots)]


def listed(rules: Game, opponents: str) -> list[str]:
    """The names in a comma-separated list, or the game's usual bot if it is empty."""
    names = [name.strip() for name in opponents.split(",")] if opponents else [f"bot:{rules.default_bot}"]
    for name in names:
        if name in ("self", "pool") and isinstance(rules, OneSided):
            raise UsageError(f"The two sides of this game differ, so {name} cannot take a seat. Name a policy instead.")
        if name not in roles(rules) and not _is_guest(name):
            known = ", ".join(roles(rules))
            raise UsageError(
                f"{name!r} cannot take a seat in training. Give a model or an endpoint, or one of: {known}."
            )
    return names


def guest(rules: Game, opponents: str, lineup: Mapping[str, Any]) -> str | None:
    names = {name for each in [opponents, *lineup.values()] for name in listed(rules, each)}
    rivals = [name for name in sorted(names) if name == "pool" or _is_guest(name)]
    if len(rivals) > 1:
        raise UsageError("Beside self and bots, a stage seats either the pool or one other policy.")
    return next(filter(_is_guest, rivals), None)


def _is_guest(name: str) -> bool:
    """Anything that looks like a model or an endpoint, and not like a mistyped role."""
    return name not in ("", "self", "pool") and (name == "nano" or "/" in name or Path(name.partition("@")[0]).exists())


def odds(rules: Game, opponents: str, lineup: Mapping[str, Any]) -> np.ndarray:
    """A seat draws evenly from its list in `lineup`, or else from `opponents`. A name may be repeated."""
    seats = [str(seat) for seat in range(rules.num_players)]
    for seat, names in lineup.items():
        if seat not in seats or not isinstance(names, str):
            raise UsageError(f"lineup maps a seat from 0 to {seats[-1]} to its players, not {seat} to {names!r}.")
    usual = listed(rules, opponents)
    lists = [listed(rules, lineup[seat]) if seat in lineup else usual for seat in seats]
    lists = [["pool" if _is_guest(name) else name for name in names] for names in lists]
    return np.array([[names.count(role) / len(names) for role in roles(rules)] for names in lists], np.float32)


def draw(odds: OpponentMix, learner: Array, key: PRNGKeyArray) -> Cast:
    return jax.random.categorical(key, jnp.log(odds)).at[learner].set(SELF)


def script(rules: Game, odds: OpponentMix, cast: Cast) -> Bot:
    """A bot that plays each seat as it was cast. Bots that no seat can draw are not run."""

    def bot(observation: Any, key: PRNGKeyArray) -> Any:
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(jax.jit(rules.bots["random"]), observation, key))
        action = blank
        for role, each in enumerate(rules.bots.values(), FIRST_BOT):
            made = jax.lax.cond(odds[:, role].any(), jax.jit(each), lambda *_: blank, observation, key)
            action = select(cast[observation.seat] == role, made, action)
        return action

    return bot
