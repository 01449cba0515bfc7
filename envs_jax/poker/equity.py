"""A hand's chance against one random hand, by sampling."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from envs_jax import chance
from envs_jax.poker import cards
from envs_jax.poker.cards import BOARD, DECK, HOLE, NO_CARD

DRAW_BITS = 16
STRIDE, *MIXERS = np.array([0x9E3779B9, 0x85EBCA6B, 0xC2B2AE35], np.uint32)  # the golden ratio, and MurmurHash3's


def equity(hole: Int[Array, "2"], board: Int[Array, "5"], key: PRNGKeyArray, samples: int) -> Float[Array, ""]:
    """The share of the pot won at a showdown, once the NO_CARDs of `board` are dealt.

    Its standard error is at most 0.5 / sqrt(samples).
    """
    unseen = (np.arange(DECK)[:, None] != jnp.concatenate([hole, board])).all(1)
    in_order = (jnp.cumsum(unseen) <= np.arange(DECK)[:, None]).sum(1)  # the unseen cards, then NO_CARDs
    drawn = in_order[_distinct(key, HOLE + BOARD, unseen.sum(), samples)]
    shared = cards.as_set(jnp.where(board[:, None] == NO_CARD, drawn[HOLE:], board[:, None]))
    own = cards.best_hand(shared | cards.as_set(hole)[:, None]).strength
    other = cards.best_hand(shared | cards.as_set(drawn[:HOLE])).strength
    return (jnp.sign(own - other).mean() + 1) / 2


def _distinct(key: PRNGKeyArray, count: int, below: Array, samples: int) -> Int[Array, "count samples"]:
    """Different numbers in each column, without the sort that a shuffle costs."""
    seed, counters = chance.bits(key), np.arange(count * samples, dtype=np.uint32).reshape(count, samples)
    picks = [_noise(seed, counters[index]) * (below - index) >> DRAW_BITS for index in range(count)]
    # Each pick counts among what the earlier ones left, so it steps over them, the latest first.
    for earlier in reversed(range(count)):
        for later in range(earlier + 1, count):
            picks[later] += picks[later] >= picks[earlier]
    return jnp.stack(picks)


def _noise(seed: Array, counters: np.ndarray) -> Array:
    """Numbers of DRAW_BITS bits. JAX's own generator would cost more than evaluating the hands does."""
    bits = seed + counters * STRIDE
    for mixer in MIXERS:
        bits = (bits ^ bits >> 15) * mixer
    return jnp.int32(bits >> (32 - DRAW_BITS))
