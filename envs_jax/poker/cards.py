"""Cards, and the strength of the best five among up to seven.

A card is `4 * rank + suit`, with ranks from 0 (two) to 12 (ace). A set of cards is four 13-bit masks of ranks,
one per suit, so sets are joined with `|`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

RANKS, SUITS = 13, 4
DECK = RANKS * SUITS
NO_CARD = DECK
HOLE, BOARD, HAND = 2, 5, 5

HIGH_CARD, PAIR, TWO_PAIR, TRIPS, STRAIGHT, FLUSH, FULL_HOUSE, QUADS, STRAIGHT_FLUSH = range(9)
FLOAT_EXPONENT = 0x7F800000


class Hand(NamedTuple):
    """Hands compare by these fields, in order. The last two are masks of ranks."""

    category: Int[Array, "..."]
    major: Int[Array, "..."]  # the ranks that name the hand: its pairs, its three or four, or its top card
    minor: Int[Array, "..."]  # the kickers, the rest of a flush, or the pair of a full house

    @property
    def strength(self) -> Int[Array, "..."]:
        """Positive, and greater for the better hand."""
        return (self.category << RANKS | self.major) << RANKS | self.minor


def as_set(cards: Int[Array, "N ..."]) -> Int[Array, "4 ..."]:
    """The set of the different cards along the first axis. NO_CARD adds nothing."""
    cards = jnp.asarray(cards, jnp.int32)
    bits = jnp.where(cards < DECK, 1 << (cards >> 2), 0)
    rows = list(zip(cards & (SUITS - 1), bits, strict=True))
    return jnp.stack([sum(jnp.where(suit == wanted, bit, 0) for suit, bit in rows) for wanted in range(SUITS)])


def best_hand(held: Int[Array, "4 ..."]) -> Hand:
    clubs, diamonds, hearts, spades = held
    # The ranks held at least once, twice, three times and four times.
    once = clubs | diamonds | hearts | spades
    twice = clubs & diamonds | hearts & spades | (clubs | diamonds) & (hearts | spades)
    thrice = clubs & diamonds & (hearts | spades) | hearts & spades & (clubs | diamonds)
    quads = clubs & diamonds & hearts & spades
    flush = sum(jnp.where(jax.lax.population_count(suit) >= HAND, suit, 0) for suit in held)
    straight, straight_flush, trips, pairs = _straight(once), _straight(flush), top(thrice), _highest(twice, 2)

    # From the weakest up: when it applies, the category, the ranks that name it, and which and how many complete it.
    ladder = [
        (twice > 0, PAIR, pairs, once, 3),
        (twice != top(twice), TWO_PAIR, pairs, once, 1),
        (trips > 0, TRIPS, trips, once, 2),
        (straight > 0, STRAIGHT, straight, 0, 0),
        (flush > 0, FLUSH, top(flush), flush, 4),
        ((trips > 0) & (twice != trips), FULL_HOUSE, trips, twice, 1),
        (quads > 0, QUADS, quads, once, 1),
        (straight_flush > 0, STRAIGHT_FLUSH, straight_flush, 0, 0),
    ]
    best: list[Array | int] = [HIGH_CARD, top(once), once, 4]
    for applies, *rung in ladder:
        best = [jnp.where(applies, new, old) for new, old in zip(rung, best, strict=True)]
    category, major, rest, count = map(jnp.int32, best)
    return Hand(category, major, _highest(rest & ~major, HAND - 1, count))


def strengths(holes: Int[Array, "P 2"], board: Int[Array, "5"]) -> Int[Array, "P"]:
    return best_hand(as_set(holes.T) | as_set(board)[:, None]).strength


def top(ranks: Array | int) -> Array:
    """The highest bit alone, or 0. Dropping a float's mantissa does it, in instructions that every CPU vectorises."""
    bits = jax.lax.bitcast_convert_type(jnp.float32(ranks), jnp.int32)
    return jnp.int32(jax.lax.bitcast_convert_type(bits & FLOAT_EXPONENT, jnp.float32))


def top_rank(ranks: Array) -> Array:
    return (ranks >= 1 << np.arange(1, RANKS)).sum()


def _highest(ranks: Array, most: int, count: Array | None = None) -> Array:
    """The `count` highest bits, where `count` is at most `most`."""
    rest = ranks
    for taken in range(most):
        rest ^= top(rest) if count is None else jnp.where(taken < count, top(rest), 0)
    return ranks ^ rest


def _straight(ranks: Array | int) -> Array:
    """The top card of the highest run of five, or 0."""
    run = ranks << 1 | ranks >> (RANKS - 1)  # the ace also goes below the two
    return top(run & run << 1 & run << 2 & run << 3 & run << 4) >> 1
