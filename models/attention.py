"""Rotary positions, and attention over runs of keys that several queries share."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from models.precision import precision_for

MASKED = -1e30  # finite, so that a query that sees nothing yields no NaN
KEY_ALIGNMENT = 16  # runs of keys are padded to a multiple of this once, or a GPU would pad them at every product
KEPT = "kept"  # the name of what a layer keeps for its backward pass: the results of products, which are dear to redo


class KeysValues(NamedTuple):
    keys: Array
    values: Array


def rotate(x: Float[Array, "T heads d"], positions: Int[Array, "T"], frequencies: Sequence[float]) -> Array:
    half = x.shape[-1] // 2
    angles = positions[:, None, None] * np.array(frequencies, np.float32)
    cos, sin, first, second = jnp.cos(angles), jnp.sin(angles), x[..., :half], x[..., half:]
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def causal(queries: Int[Array, "... T"], keys: Int[Array, "... S"], window: int | None) -> Array:
    """[..., T, S] visibility from logical positions."""
    distance = queries[..., :, None] - keys[..., None, :]
    return (distance >= 0) if window is None else (distance >= 0) & (distance < window)


def attend(queries: Float[Array, "T H d"], run: KeysValues, visible: Bool[Array, "T S"]) -> Float[Array, "T H d"]:
    """Grouped-query attention of scaled queries over one run of keys and values, each [K, S, d]."""
    return attend_shared(queries, [jax.tree.map(lambda x: x[:, None], run)], visible)


def attend_shared(
    queries: Float[Array, "T H d"], runs: Sequence[KeysValues], visible: Bool[Array, "T S"]
) -> Float[Array, "T H d"]:
    """Attention over several runs of keys and values, with one softmax. `visible` has their keys end to end.

    A run is [K, parts, its keys, d]. It cuts the queries into so many equal parts, and each part meets its own keys.
    """
    length, heads, size = queries.shape
    kv_heads = len(runs[0].keys)
    by_head = kv_heads * length, heads // kv_heads  # with one axis more, a GPU masks the scores in a pass of its own
    grouped = queries.reshape(length, kv_heads, -1, size).swapaxes(0, 1)
    product = partial(jnp.einsum, precision=precision_for(queries))

    def in_parts(x: Array, run: KeysValues) -> Array:
        return x.reshape(*run.keys.shape[:2], -1, x.shape[-1])

    def scores(run: KeysValues) -> Array:
        found = product("kpqd,kpsd->kpqs", in_parts(grouped, run), run.keys, preferred_element_type=jnp.float32)
        return found.reshape(*by_head, -1)

    def mixed(weights: Array, run: KeysValues) -> Array:
        found = product("kpqs,kpsd->kpqd", in_parts(weights, run), run.values)
        return found.reshape(*by_head, size).astype(jnp.float32)

    masked = jnp.where(
        jnp.tile(visible, (kv_heads, 1))[:, None], jnp.concatenate([scores(run) for run in runs], -1), MASKED
    )
    weights = jax.nn.softmax(masked).astype(queries.dtype)
    ends = np.cumsum([run.keys.shape[2] for run in runs])
    total = reduce(jnp.add, map(mixed, jnp.split(weights, ends[:-1], -1), runs))
    return total.reshape(grouped.shape).swapaxes(0, 1).reshape(queries.shape).astype(queries.dtype)
