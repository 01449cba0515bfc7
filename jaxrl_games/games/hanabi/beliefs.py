"""Written beliefs, and their score."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from envs_jax.hanabi import cards, marks
from envs_jax.hanabi.state import Observation

UNCHANGED_WEIGHT = 0.1


class Belief(NamedTuple):
    """Two 5-bit masks per slot. Both are 0 for an empty slot, and negative where a reply left the slot out."""

    colours: Int[Array, "P H"]
    ranks: Int[Array, "P H"]

    @classmethod
    def of(cls, possible: Int[Array, "P H"]) -> "Belief":
        return cls(cards.colours_in(possible), cards.ranks_in(possible))

    def equals(self, other: "Belief") -> Array:
        return (self.colours == other.colours) & (self.ranks == other.ranks)


def true_columns(observation: Observation, marked: bool) -> dict[str, Int[Array, "slots"]]:
    """The correct belief, as each slot's pick in each column. A marked one has the cards and the marks too."""
    columns = Belief.of(observation.table.beliefs)._asdict()
    if marked:
        columns |= {"card": jnp.int32(observation.hands), "mark": marks.of(observation)}
    return {name: picks.ravel() for name, picks in columns.items()}


def deduction_score(
    written: Belief, true: Belief, previous: Belief, unchanged_weight: float = UNCHANGED_WEIGHT
) -> Float[Array, ""]:
    """The weighted share of the cards whose two masks are both right. A slot weighs 1 if its true belief differs
    from `previous`, the true one at the player's last turn."""
    weights = jnp.where(true.equals(previous), unchanged_weight, 1.0) * (true.colours > 0)
    return (weights * written.equals(true)).sum() / weights.sum()
