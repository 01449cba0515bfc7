"""Cards, and sets of them.

A card is colour * 5 + rank, both counted from 0. A set of cards is a 25-bit mask. A belief is such a set: hints only
ever strike out whole colours or ranks, so it is the product of two 5-bit masks.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

COLOURS = RANKS = 5
KINDS = COLOURS * RANKS
COPIES = np.tile(np.array([3, 2, 2, 2, 1], np.int8), COLOURS)
DECK = np.repeat(np.arange(KINDS, dtype=np.int8), COPIES)
NO_CARD = KINDS  # an empty slot, or a hidden card; it belongs to no set

ANY = 2**KINDS - 1
FIRST_COLOUR = 0b11111
FIRST_RANK = 0b00001_00001_00001_00001_00001
_SHIFTS = np.arange(COLOURS, dtype=np.int32) * RANKS


def of_colour(colour: Array | np.ndarray) -> Array:
    return FIRST_COLOUR << RANKS * jnp.int32(colour)


def of_rank(rank: Array | np.ndarray) -> Array:
    return FIRST_RANK << jnp.int32(rank)


def holds(cards: Array, card: Array) -> Array:
    return (cards >> card.astype(jnp.int32)) & 1 == 1


def as_set(members: Bool[Array, "... 25"]) -> Int[Array, "..."]:
    return jnp.where(members, 1 << np.arange(KINDS, dtype=np.int32), 0).sum(-1)


def counted(cards: Array) -> Int[Array, "25"]:
    return (cards.reshape(-1, 1) == np.arange(KINDS)).sum(0, dtype=jnp.int8)


def weigh(cards: Array, copies: Int[Array, "25"]) -> Array:
    """How many of `copies` lie in each set: the members with a first copy, plus those with a second and a third."""
    first, second, third = (jax.lax.population_count(cards & as_set(copies > more)) for more in range(3))
    return first + second + third


def colours_in(belief: Array) -> Array:
    return (((belief[..., None] >> _SHIFTS) & FIRST_COLOUR > 0) << np.arange(COLOURS)).sum(-1)


def ranks_in(belief: Array) -> Array:
    return (((belief[..., None] >> np.arange(RANKS)) & FIRST_RANK > 0) << np.arange(RANKS)).sum(-1)


def is_hinted(belief: Array) -> Array:
    """Whether a belief leaves one colour, or one rank."""
    lowest = belief & -belief
    one_colour = belief < lowest << RANKS  # a second colour would hold the lowest card's rank too
    one_rank = belief & ~(lowest * FIRST_RANK) == 0  # the product is that rank, in every colour from the lowest up
    return (belief > 0) & (one_colour | one_rank)


def playable(fireworks: Int[Array, "5"]) -> Array:
    return (((1 << jnp.int32(fireworks)) & FIRST_COLOUR) << _SHIFTS).sum()


def played(fireworks: Int[Array, "5"]) -> Array:
    return (((1 << jnp.int32(fireworks)) - 1) << _SHIFTS).sum()


def lost(discards: Int[Array, "25"]) -> Array:
    """The cards at or above a rank whose every copy is gone."""
    gone = (as_set(discards == COPIES) >> _SHIFTS) & FIRST_COLOUR
    return (((gone | -gone) & FIRST_COLOUR) << _SHIFTS).sum()  # x | -x is the lowest set bit and all above it
