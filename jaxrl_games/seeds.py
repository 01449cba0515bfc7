"""Separate random streams, so that no evaluation game is ever one that training met, whatever the seeds."""

import math
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

Purpose = Literal[
    "adapter", "games", "training", "validation", "evaluation", "benchmark", "data", "positions", "validation games"
]


def stream(seed: int, purpose: Purpose, stage: int = 0) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(seed), get_args(Purpose).index(purpose) + (stage << 16))


def keys(key: PRNGKeyArray, *shape: int) -> PRNGKeyArray:
    """A key per row, derived from the row's index in the whole batch."""
    indices = jnp.arange(math.prod(shape))
    return jax.vmap(jax.random.fold_in, in_axes=(None, 0))(key, indices).reshape(shape)
