"""Choosing between pytrees of arrays, and indexing them."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

Tree = TypeVar("Tree")


def either(condition: ArrayLike, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), if_true, if_false)


def at(rows: Tree, index: ArrayLike) -> Tree:
    """The same row of every array. The index may be traced."""
    return jax.tree.map(lambda x: jnp.asarray(x)[index], rows)
