"""Rotary positions, and attention that can be computed over separate runs of keys and then merged."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

MASKED = -1e30  # finite, so that a query that sees nothing yields no NaN
KEPT = "kept"  # the name of what a layer keeps for its backward pass: the results of products, which are dear to redo


class KeysValues(NamedTuple):
    keys: Array
    values: Array


class Partial(NamedTuple):
    """Attention over some of the keys, before normalisation."""

    weighted: Float[Array, "... T H d"]
    peak: Float[Array, "... T H 1"]
    total: Float[Array, "... T H 1"]


def rotate(x: Float[Array, "T heads d"], positions: Int[Array, "T"], frequencies: Sequence[float]) -> Array:
    half = x.shape[-1] // 2
    angles = positions[:, None, None] * np.array(frequencies, np.float32)
    cos, sin, first, second = jnp.cos(angles), jnp.sin(angles), x[..., :half], x[..., half:]
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def causal(queries: Int[Array, "... T"], keys: Int[Array, "... S"], window: int | None) -> Array:
    """[..., T, S] visibility from logical positions."""
    distance = queries[..., :, None] - keys[..., None, :]
    return (distance >= 0) if window is None else (distance >= 0) & (distance < window)


def attend(queries: Float[Array, "T H d"], run: KeysValues, visible: Bool[Array, "T S"]) -> Partial:
    """Grouped-query attention of scaled queries over one run of keys and values, each [K, S, d]."""
    length, heads, size = queries.shape
    kv_heads = run.keys.shape[0]
    grouped = queries.swapaxes(0, 1).reshape(kv_heads, -1, size)
    scores = jnp.einsum("kqd,ksd->kqs", grouped, run.keys).reshape(heads, length, -1)
    scores = jnp.where(visible, scores, MASKED)
    peak = jax.lax.stop_gradient(scores.max(-1, keepdims=True))
    weights = jnp.exp(scores - peak)
    weighted = jnp.einsum("kqs,ksd->kqd", weights.reshape(kv_heads, -1, weights.shape[-1]), run.values)
    parts = weighted.reshape(heads, length, size), peak, weights.sum(-1, keepdims=True)
    return Partial(*(part.swapaxes(0, 1) for part in parts))


def merge(parts: Sequence[Partial]) -> Float[Array, "T H d"]:
    """The softmax-weighted values over the keys of all the parts together."""
    peak = jnp.stack([part.peak for part in parts]).max(0)
    scales = [jnp.exp(part.peak - peak) for part in parts]
    weighted = jnp.stack([scale * part.weighted for scale, part in zip(scales, parts, strict=True)]).sum(0)
    return weighted / sum(scale * part.total for scale, part in zip(scales, parts, strict=True))
