"""Random draws that equal those of `jax.random`, bit for bit, for its default keys.

On a CPU, JAX runs Threefry as a loop over small arrays, which costs more than the rules of a game do. Written out, the
same hash is one vectorised kernel, and compiles sooner too.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from envs_jax.thrift import once

# Threefry-2x32 with 20 rounds (Salmon et al., 2011).
ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
INJECTIONS = 5
PARITY = np.uint32(0x1BD11BDA)
WORD, MANTISSA = 32, 23

Numbers = Array | np.ndarray | int


def split(key: PRNGKeyArray, count: int = 2) -> list[PRNGKeyArray]:
    return [fold_in(key, number) for number in range(count)]


@jax.jit
def fold_in(key: PRNGKeyArray, numbers: Numbers) -> PRNGKeyArray:
    """A key for each number. Those from 0 up are the keys of a split."""
    if str(key.dtype) != "key<fry>":  # a loop that carries the key needs its kind kept
        folded = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.ravel(numbers))
        return folded.reshape((*jnp.shape(numbers), *key.shape))
    high, low = once(_hashed(key, numbers))
    data = jnp.where(np.arange(2) == 0, high[..., None], low[..., None])  # `stack` would keep the hash from vectorising
    return jax.random.wrap_key_data(data, impl="threefry2x32")


@jax.jit
def bits(key: PRNGKeyArray, at: Numbers = 0) -> UInt32[Array, "..."]:
    """What `jax.random.bits` draws at these places of its flattened array, whatever that array's shape."""
    high, low = _hashed(key, at)
    return once(high ^ low)


def uniform(key: PRNGKeyArray, at: Numbers = 0) -> Float[Array, "..."]:
    """Likewise for `jax.random.uniform`."""
    return jnp.float32(jnp.int32(bits(key, at) >> (WORD - MANTISSA))) * 2.0**-MANTISSA


def shuffled(key: PRNGKeyArray, cards: np.ndarray, count: int) -> Int[Array, "count"]:
    """The first `count` of `jax.random.permutation(key, cards)`, for an even number of cards, without a sort."""
    order = np.arange(len(cards))
    draws = jnp.minimum(bits(fold_in(key, 1), order), np.uint32(2**WORD - 2))  # with room to add 1
    # A card's place is the number of cards that drew less. Ties go to the earlier card.
    places = _summed(draws[:, None] < draws + np.uint32(order[:, None] < order))
    return _summed((once(places)[:, None] == order[:count]) * cards.astype(np.int32)[:, None]).astype(cards.dtype)


def _summed(rows: Array) -> Array:
    """In two halves, since XLA makes slow work of a sum of more than 32."""
    return jnp.add(*rows.reshape(2, len(rows) // 2, -1).sum(1, dtype=jnp.int32))


def _hashed(key: PRNGKeyArray, numbers: Numbers) -> tuple[UInt32[Array, "..."], UInt32[Array, "..."]]:
    """The two words that the key makes of each number."""
    data = jax.random.key_data(key)
    words = data[0], data[-1], data[0] ^ data[-1] ^ PARITY
    high, low = words[0], words[1] + jnp.uint32(numbers)
    for done in range(INJECTIONS):
        for turn in ROTATIONS[done % 2]:
            high += low
            low = (low << turn | low >> (WORD - turn)) ^ high
        high, low = high + words[(done + 1) % 3], low + words[(done + 2) % 3] + (done + 1)
    return high, low
