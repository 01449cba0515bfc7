"""Two ways to keep XLA from needless work. Neither changes a result."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree

from envs_jax.trees import Tree


def once(values: Tree) -> Tree:
    """The same arrays, computed once and stored.

    On a CPU, XLA repeats any chain of cheap operations for each element that reads it, barrier or not, but never a
    division. This one is of the bits by 1, which XLA does not notice and LLVM does.
    """
    return jax.tree.map(_stored, values) if jax.default_backend() == "cpu" else values


def when(wanted: Bool[Array, ""], compute: Callable[..., Tree], given: PyTree[Array], otherwise: Tree) -> Tree:
    """`compute(*given)` if `wanted`. Under `vmap` it is skipped when no game wants it, which `lax.cond` never is."""

    def run(loop: tuple[Array, Tree]) -> tuple[Array, Tree]:
        tied = jax.tree.map(lambda x: jnp.where(loop[0], x, jnp.zeros_like(x)), given)  # or XLA moves it all outside
        return ~loop[0], compute(*tied)

    return jax.lax.while_loop(lambda loop: loop[0], run, (wanted, otherwise))[1]


@jax.jit
def _stored(value: Array) -> Array:
    bits = jnp.uint8(value) if value.dtype == bool else value.view(f"uint{8 * value.dtype.itemsize}")
    bits = jax.lax.div(bits, (bits | 1) & 1)
    return bits != 0 if value.dtype == bool else bits.view(value.dtype)
