"""Scripted players. They raise only by the named sizes."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from envs_jax.chance import split, uniform
from envs_jax.poker import betting
from envs_jax.poker.equity import equity
from envs_jax.poker.state import CALL, CHECK, FOLD, MIN_RAISE, MOVES, PREFLOP, Action, Observation, named

SAMPLES = 48  # for a bot's estimate of its equity
RERAISE_SHARE = 0.5  # of the hands that were good enough for the bet before, as measured in equity
REBLUFF_SHARE = 0.2  # of the usual rate of bluffs, for each bet or raise already made in the street
# The odds of each size, from the least raise to all in.
VALUE_SIZES = (0.05, 0.25, 0.55, 0.14, 0.01)
BLUFF_SIZES = (0.20, 0.45, 0.15, 0.20, 0.00)


def random(observation: Observation, key: PRNGKeyArray) -> Action:
    """Evenly among folding, checking or calling, and raising, as far as they are legal; then among the sizes."""
    offered = betting.offered(observation.table, observation.seat)
    odds = offered / jnp.where(np.arange(MOVES) < MIN_RAISE, 1, jnp.maximum(offered[MIN_RAISE:].sum(), 1))
    return named(jax.random.categorical(key, jnp.log(odds)))


def call(observation: Observation, key: PRNGKeyArray) -> Action:
    return named(jnp.where(betting.to_call(observation.table, observation.seat) > 0, CALL, CHECK))


def fold(observation: Observation, key: PRNGKeyArray) -> Action:
    return named(jnp.where(betting.to_call(observation.table, observation.seat) > 0, FOLD, CHECK))


@dataclass(frozen=True)
class Style:
    """A bot that goes by its strength: its equity against a random hand, lowered for each further opponent."""

    enters: float  # the least strength with which it pays to see a flop
    bets: float  # the least with which it bets for value
    respect: float  # how much each bet or raise in the street lowers its hope of winning
    bluffs: tuple[float, ...] = (0, 0, 0, 0)  # by street, how often it bets a hand with under half the equity

    def __call__(self, observation: Observation, key: PRNGKeyArray) -> Action:
        table, seat = observation.table, observation.seat
        for_equity, for_choices = split(key)
        for_bluff, for_size = uniform(for_choices, 0), uniform(for_choices, 1)
        chance = equity(observation.hole, observation.board, for_equity, SAMPLES)
        opponents, raises = jnp.maximum(table.live.sum() - 1, 1), table.raises[table.street]
        strength, owed = chance ** jnp.cbrt(opponents), betting.to_call(table, seat)

        for_value = 1 - strength < (1 - self.bets) * RERAISE_SHARE**raises
        bluff_rate = jnp.array(self.bluffs)[table.street] * REBLUFF_SHARE**raises / opponents
        raising = (for_value | (chance < 0.5) & (for_bluff < bluff_rate)) & betting.may_raise(table, seat)
        wanted = (for_size >= jnp.where(for_value, np.cumsum(VALUE_SIZES), np.cumsum(BLUFF_SIZES))[:-1]).sum()
        size = betting.nearest_size(table, seat, betting.named_amounts(table, seat)[wanted])

        good_price = strength ** (1 + self.respect * raises) >= owed / (table.pot + owed)
        calling = good_price & ((table.street > PREFLOP) | (strength >= self.enters))
        return named(jnp.where(raising, size, jnp.where(owed == 0, CHECK, jnp.where(calling, CALL, FOLD))))


tight = Style(enters=0.48, bets=0.66, respect=1.0)
loose = Style(enters=0.0, bets=0.56, respect=0.3)
bluffer = Style(enters=0.35, bets=0.62, respect=0.6, bluffs=(0.25, 0.45, 0.3, 0.45))
