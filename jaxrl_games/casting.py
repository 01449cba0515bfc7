"""Who plays each seat in training: the policy itself, a frozen copy from its pool, or a bot.

The odds of each role are data, so one compiled program serves any mix of them.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from envs_jax.protocol import Bot, Game
from jaxrl_games import matchplay
from jaxrl_games.errors import UsageError

SELF, POOL, FIRST_BOT = range(3)  # checkpoints hold these numbers, so a game's new bots go last
Odds = Float[Array, "players roles"]
Cast = Int[Array, "players"]


def roles(rules: Game) -> list[str]:
    return ["self", "pool", *(f"bot:{name}" for name in rules.bots)]


def listed(rules: Game, opponents: str) -> list[str]:
    """The names in a comma-separated list, or the game's usual bot if it is empty."""
    names = [name.strip() for name in opponents.split(",")] if opponents else [f"bot:{rules.default_bot}"]
    for name in names:
        if name not in roles(rules):
            raise UsageError(f"{name!r} cannot take a seat in training. Choose from: {', '.join(roles(rules))}.")
    return names


def odds(rules: Game, opponents: str, lineup: Mapping[str, Any]) -> np.ndarray:
    """A seat draws evenly from its list in `lineup`, or else from `opponents`. A name may be repeated."""
    seats = [str(seat) for seat in range(rules.num_players)]
    for seat, names in lineup.items():
        if seat not in seats or not isinstance(names, str):
            raise UsageError(f"lineup maps a seat from 0 to {seats[-1]} to its players, not {seat} to {names!r}.")
    usual = listed(rules, opponents)
    lists = [listed(rules, lineup[seat]) if seat in lineup else usual for seat in seats]
    return np.array([[names.count(role) / len(names) for role in roles(rules)] for names in lists], np.float32)


def draw(odds: Odds, learner: Array, key: PRNGKeyArray) -> Cast:
    return jax.random.categorical(key, jnp.log(odds)).at[learner].set(SELF)


def script(rules: Game, odds: Odds, cast: Cast) -> Bot:
    """A bot that plays each seat as it was cast. Bots that no seat can draw are not run."""

    def bot(observation: Any, key: PRNGKeyArray) -> Any:
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(rules.bots["random"], observation, key))
        action = blank
        for role, each in enumerate(rules.bots.values(), FIRST_BOT):
            made = jax.lax.cond(odds[:, role].any(), each, lambda *_: blank, observation, key)
            action = matchplay.select(cast[observation.seat] == role, made, action)
        return action

    return bot
