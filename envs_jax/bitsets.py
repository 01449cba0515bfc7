"""Small sets as the bits of one integer. Over a batch of games, a CPU handles those many at a time."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from envs_jax.thrift import once

MOST_BITS = 31  # so that a set is never negative
Members = TypeVar("Members", Array, np.ndarray)


def packed(members: Bool[Array, "... N"]) -> Int[Array, "..."]:
    """Of at most 31 members."""
    return (jnp.int32(members) << np.arange(members.shape[-1], dtype=np.int32)).sum(-1)


def holds(bits: Array, member: Array | np.ndarray | int) -> Array:
    return (bits >> member) & 1 == 1


def lowest(bits: Int[Array, "..."]) -> Int[Array, "..."]:
    """The least member, or 0. `x & -x` is its bit, and one less than that is the bits below it."""
    return jax.lax.population_count((bits & -bits) - (bits != 0))


def nth(bits: Int[Array, "..."], skipped: Int[Array, "..."], size: int) -> Int[Array, "..."]:
    """The member that has `skipped` members below it, by bisection. All members are below `size`."""
    found = jnp.zeros_like(skipped)
    for power in reversed(range((size - 1).bit_length())):
        further = found + (1 << power)
        found = jnp.where(jax.lax.population_count(bits & ((1 << further) - 1)) <= skipped, further, found)
    return found


def at_quantile(allowed: Bool[Array, "N"], luck: Float[Array, ""]) -> Int[Array, ""]:
    """One of the allowed places, evenly as `luck` runs from 0 to 1; N if there is none."""
    size = len(allowed)
    if size > MOST_BITS:
        so_far = jnp.cumsum(allowed)
        return (so_far <= luck * so_far[-1]).sum()
    bits = packed(allowed)
    return jnp.where(bits == 0, size, nth(bits, jnp.int32(luck * jax.lax.population_count(bits)), size))


@dataclass(frozen=True)
class Wide:
    """Sets of the numbers below `size`, each cut into words of equal width that lie along the first axis."""

    size: int

    def __post_init__(self) -> None:
        assert self.words * self.width == self.size

    @property
    def words(self) -> int:
        return math.ceil(self.size / MOST_BITS)

    @property
    def width(self) -> int:
        return self.size // self.words

    def of(self, members: Members) -> Members:
        """From booleans along the first axis, in NumPy or JAX."""
        rows = members.reshape(self.words, self.width, *members.shape[1:]).astype(np.int32)
        shifts = np.expand_dims(np.arange(self.width, dtype=np.int32), tuple(range(1, members.ndim)))
        return (rows << shifts).sum(1, dtype=np.int32)

    def only(self, member: Int[Array, "..."]) -> Int[Array, "W ..."]:
        """Empty for a negative number."""
        offsets = jnp.int32(member) - np.expand_dims(
            np.arange(self.words) * self.width, tuple(range(1, 1 + member.ndim))
        )
        return jnp.where((offsets >= 0) & (offsets < self.width), 1 << offsets, 0)

    def holds(self, sets: Int[Array, "W ..."], member: Int[Array, "..."]) -> Bool[Array, "..."]:
        return count(sets & self.only(member)) > 0

    def nth(self, sets: Int[Array, "W ..."], skipped: Int[Array, "..."]) -> Int[Array, "..."]:
        word, start = sets[0], jnp.int32(0)
        for index in range(1, self.words):
            beyond = skipped >= (here := jax.lax.population_count(word))
            word, start = jnp.where(beyond, sets[index], word), start + beyond * self.width
            skipped -= beyond * here
        return start + nth(*once((word, skipped)), self.width)


def count(sets: Int[Array, "W ..."]) -> Int[Array, "..."]:
    """The members of each wide set."""
    return reduce(jnp.add, jax.lax.population_count(sets))
