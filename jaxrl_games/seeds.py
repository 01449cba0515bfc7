"""Separate random streams, so that no evaluation game is ever one that training met, whatever the seeds."""

from typing import Literal, get_args

import jax
from jaxtyping import PRNGKeyArray

Purpose = Literal["adapter", "games", "training", "validation", "evaluation", "benchmark"]


def stream(seed: int, purpose: Purpose) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(seed), get_args(Purpose).index(purpose))
