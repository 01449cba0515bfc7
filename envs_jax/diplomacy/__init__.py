"""Diplomacy: seven powers order all their units at once on the standard map, by the 2023 rule book."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from envs_jax.diplomacy import bots, orders, rules, scoring
from envs_jax.diplomacy.board import CENTRE, POWERS, WINNING_CENTRES
from envs_jax.diplomacy.state import Action, State, counted, observe, opening
from envs_jax.protocol import Bot, GameError, Rules

YEARS = range(1, 101)


@dataclass(frozen=True)
class Diplomacy(Rules):
    """A game ends at 18 centres, or once the centres are counted in its last year. Only its last step pays."""

    years: int = 10
    press: bool = True  # a phase for messages before each movement phase
    explicit_via: bool = False  # webDiplomacy's rule: an army that could march is convoyed only if it says VIA

    num_players = len(POWERS)
    default_bot = "greedy"

    observe = staticmethod(observe)
    acting = staticmethod(rules.acting)
    legal = staticmethod(orders.legal)

    def __post_init__(self) -> None:
        if self.years not in YEARS:
            raise GameError(f"The option years must be from {YEARS[0]} to {YEARS[-1]}, not {self.years}.")

    @property
    def max_steps(self) -> int:
        """Each season has its press, moves and retreats. A game that starts in a winter has one of those a year."""
        return self.years * (2 * (self.press + 2) + 1)

    max_decisions = max_steps

    @property
    def result_bounds(self) -> Mapping[str, tuple[float, float]]:
        standing = (self.years * scoring.TRAILING + scoring.ELIMINATION, self.years * scoring.LEADING + scoring.WIN)
        return {"reward": (0, 1), "centres": (0, int(CENTRE.sum())), "standing": standing, "coalition": (0, math.inf)}

    @property
    def result_swings(self) -> Mapping[str, float]:
        """A power that is seldom helped may be helped in each of a game's movement phases."""
        return {"coalition": 2 * self.years}

    @property
    def bots(self) -> Mapping[str, Bot]:
        return {"random": bots.random, "greedy": bots.greedy, "hold": bots.hold}

    def init(self, key: PRNGKeyArray) -> State:
        return opening(self.years, self.press)

    def step(self, state: State, actions: Action, key: PRNGKeyArray) -> tuple[State, Array]:
        after = rules.step(state, orders.merged(state, actions), self.press, self.explicit_via)
        return after, jnp.where(after.over & ~state.over, scoring.shares(counted(after.owner)), 0)

    def done(self, state: State) -> Array:
        return state.over

    def outcome(self, state: State) -> dict[str, Array]:
        """`standing` and `coalition` are running totals, which mean something before the end too."""
        centres = counted(state.owner)
        results = {"win": centres >= WINNING_CENTRES, "survival": centres > 0, "centres": centres}
        return results | {"standing": state.standing, "coalition": state.coalition}
