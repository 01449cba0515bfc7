"""Small operations on pytrees of arrays."""

from collections.abc import Iterable
from functools import partial
from types import EllipsisType
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

Tree = TypeVar("Tree")
Index = ArrayLike | slice | EllipsisType | None


def select(condition: ArrayLike, new: Tree, old: Tree) -> Tree:
    return jax.tree.map(partial(jnp.where, condition), new, old)


def unstack(batch: Tree, index: Index | tuple[Index, ...]) -> Tree:
    """Index every array in the same way."""
    return jax.tree.map(lambda x: x[index], batch)


def stack(trees: Iterable[Tree]) -> Tree:
    """On the host: one tree whose arrays have a new leading axis."""
    return jax.tree.map(lambda *values: np.stack(values), *trees)
