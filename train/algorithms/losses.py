"""The GRPO objective per token, and the weights that reduce it to a loss."""

from typing import Literal, NamedTuple

import chex
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

LOG_RATIO_LIMIT = 20.0  # applied before `exp`; the product of two such ratios still fits float32


class TokenLosses(NamedTuple):
    loss: Float[Array, "R L"]
    kl: Float[Array, "R L"]
    clipped: Bool[Array, "R L"]


def token_losses(
    logprobs: Float[Array, "R L"],
    old: Float[Array, "R L"],
    reference: Float[Array, "R L"],
    advantages: Float[Array, "R"],
    beta: float,
    clip_low: float,
    clip_high: float,
) -> TokenLosses:
    """-min(rA, clip(r)A) + beta r (e^d - d - 1), with r = pi / pi_old and d = log pi_ref - log pi.

    GRPO (arXiv:2402.03300), with the KL estimate weighted by r, as in TRL, so that its gradient is the KL's.
    """
    chex.assert_equal_shape([logprobs, old, reference])
    chex.assert_shape(advantages, logprobs.shape[:1])
    ratio = jnp.exp(jnp.clip(logprobs - old, -LOG_RATIO_LIMIT, LOG_RATIO_LIMIT))
    gap = jnp.clip(reference - logprobs, -LOG_RATIO_LIMIT, LOG_RATIO_LIMIT)
    kl = ratio * (jnp.expm1(gap) - gap)
    plain, bounded = (ratio * advantages[:, None], jnp.clip(ratio, 1 - clip_low, 1 + clip_high) * advantages[:, None])
    return TokenLosses(-jnp.minimum(plain, bounded) + beta * kl, kl, bounded < plain)


def token_weights(
    mask: Bool[Array, "R L"], live: Bool[Array, "R"], reduction: Literal["stakes", "grpo", "dapo", "dr_grpo"]
) -> Float[Array, "R L"]:
    """Weights such that the loss is the weighted sum of token losses, however the batch is then split.

    - `stakes`: the sum over each reply, averaged over replies. The denominator ignores what was written.
    - `grpo`: the mean of each reply's mean.
    - `dapo`: the mean over all tokens.
    - `dr_grpo`: the sum over replies times the longest possible length.
    """
    chex.assert_rank([mask, live], [2, 1])
    mask, replies = mask & live[:, None], live.sum()
    denominator = {
        "stakes": replies,
        "grpo": replies * mask.sum(-1, keepdims=True),
        "dapo": mask.sum(),
        "dr_grpo": replies * mask.shape[-1],
    }[reduction]
    return mask / jnp.maximum(denominator, 1)
