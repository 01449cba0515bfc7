"""Turning each group's rewards into advantages. A group is always one seat in one situation."""

from typing import Literal

import chex
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

EPSILON = 1e-4
RESIDUE = 1e-6  # rewards this close, relative to their size, differ only by float32 rounding


def flat_groups(rewards: Float[Array, "G S"], live: Bool[Array, "G S"]) -> Bool[Array, "G"]:
    """The groups in which there is nothing to compare."""
    spread = rewards.max(-1, where=live, initial=-jnp.inf) - rewards.min(-1, where=live, initial=jnp.inf)
    return spread <= RESIDUE * jnp.abs(rewards).max(-1, where=live, initial=0)


def advantages(
    rewards: Float[Array, "G S"], live: Bool[Array, "G S"], method: Literal["stakes", "group", "unscaled"]
) -> Float[Array, "G S"]:
    """With m a group's mean and n its size:

    - `stakes`: (R - m) n / (n - 1), which is R minus the mean of the others (RLOO, arXiv:2402.14740), over
      one root mean square for the whole batch. A large gain stays larger than a small one.
    - `group`: (R - m) / (s + 1e-4), s the group's sample deviation (GRPO, arXiv:2402.03300, as in TRL).
    - `unscaled`: R - m (Dr. GRPO, arXiv:2503.20783).
    """
    chex.assert_rank(rewards, 2)
    chex.assert_equal_shape([rewards, live])
    count = live.sum(-1, keepdims=True)
    others = jnp.maximum(count - 1, 1)
    mean = rewards.sum(-1, where=live, keepdims=True) / jnp.maximum(count, 1)
    centred = jnp.where(live & ~flat_groups(rewards, live)[:, None], rewards - mean, 0)
    if method == "unscaled":
        return centred
    if method == "group":
        return centred / (jnp.sqrt((centred**2).sum(-1, keepdims=True) / others) + EPSILON)
    left_out = centred * count / others
    return left_out / (jnp.sqrt((left_out**2).sum() / jnp.maximum(live.sum(), 1)) + EPSILON)
