"""Attention for a CPU: each block of queries gathers the keys that it sees, and meets them in tiles that stay in cache.

The forward pass is the online softmax of FlashAttention (Dao et al., 2022). The backward pass makes each tile's
weights again from the saved log-sums, so the scores are never held whole.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float, Int

from models.attention import KEPT, MASKED, KeysValues

QUERIES, KEYS = 128, 256  # the most in a tile
WORTHWHILE = 2 * KEYS  # with no more keys than this, there is too little to leave out


class _Sight(NamedTuple):
    """What one block of queries sees. The first `tiles` hold all of it."""

    tiles: Int[Array, ""]
    keys: Int[Array, "tiles wide"]
    visible: Bool[Array, "tiles high wide"]


_Saved = tuple[Array, KeysValues, _Sight, Array, Array]  # the inputs, the result and the log-sums


def attention(visible: Bool[Array, "T S"]) -> Callable[[Float[Array, "T H d"], KeysValues], Float[Array, "T H d"]]:
    """As `attend(queries, run, visible)`, but a query that sees nothing gets any finite value."""
    blocks = -(-len(visible) // QUERIES)

    def split(x: Array) -> Array:
        return jnp.pad(x, [(0, -len(x) % blocks)] + [(0, 0)] * (x.ndim - 1)).reshape(blocks, -1, *x.shape[1:])

    def mix(queries: Array, run: KeysValues) -> Array:
        length, heads, size = queries.shape
        grouped = split(queries.reshape(length, len(run.keys), -1, size)).transpose(0, 2, 3, 1, 4)
        mixed = _tiled(*jax.tree.map(jnp.float32, (grouped, run)), sights)
        return mixed.transpose(0, 3, 1, 2, 4).reshape(-1, heads, size)[:length].astype(queries.dtype)

    sights = jax.vmap(_sight)(split(visible))
    return mix


def _sight(visible: Bool[Array, "high S"]) -> _Sight:
    seen, count = visible.any(0), visible.shape[1]
    wide = min(KEYS, count)
    room = count + -count % wide
    keys = jnp.zeros(room, int).at[jnp.where(seen, jnp.cumsum(seen) - 1, room)].set(np.arange(count), mode="drop")
    visible = visible[:, keys] & (np.arange(room) < seen.sum())
    return _Sight(
        -(-seen.sum() // wide), keys.reshape(-1, wide), visible.reshape(len(visible), -1, wide).swapaxes(0, 1)
    )


def _tile(
    queries: Float[Array, "K G high d"], run: KeysValues, sight: _Sight, index: Array
) -> tuple[Array, KeysValues]:
    """Its scores, and its keys and values."""
    own = jax.tree.map(lambda x: x[_rows(x, sight.keys[index])], run)
    return jnp.where(sight.visible[index], _product("kqd,ksd->kqs", queries, own.keys), MASKED), own


def _rows(by_head: Array, keys: Array) -> tuple[np.ndarray, Array]:
    """Indexing the heads too spares XLA a transposition of the whole run."""
    return np.arange(len(by_head))[:, None], keys


def _product(pattern: str, grouped: Array, other: Array) -> Array:
    return jnp.einsum(pattern, _folded(grouped), other).reshape(*grouped.shape[:-1], -1)


def _folded(grouped: Array) -> Array:
    """XLA's quick kernels take one axis of rows, so the heads that share keys are folded into it."""
    return grouped.reshape(len(grouped), -1, grouped.shape[-1])


@jax.custom_vjp
def _tiled(queries: Array, run: KeysValues, sights: _Sight) -> Array:
    return _forward(queries, run, sights)[0]


def _forward(queries: Array, run: KeysValues, sights: _Sight) -> tuple[Array, _Saved]:
    def block(inputs: tuple[Array, _Sight]) -> tuple[Array, Array]:
        queries, sight = inputs

        def visit(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            (weighted, old_peak, total), (scores, own) = carry, _tile(queries, run, sight, index)
            peak = jnp.maximum(old_peak, scores.max(-1, keepdims=True))
            weights, fade = jnp.exp(scores - peak), jnp.exp(old_peak - peak)
            weighted = weighted * fade + _product("kqs,ksd->kqd", weights, own.values)
            return weighted, peak, total * fade + weights.sum(-1, keepdims=True)

        none = jnp.zeros_like(queries[..., :1])
        start = jnp.zeros_like(queries), none + MASKED, none + 1
        weighted, peak, total = jax.lax.fori_loop(0, sight.tiles, visit, start)
        return weighted / total, peak + jnp.log(total)

    mixed, log_sums = (checkpoint_name(x, KEPT) for x in jax.lax.map(block, (queries, sights)))
    return mixed, (queries, run, sights, mixed, log_sums)


def _backward(saved: _Saved, to_mixed: Array) -> tuple[Array, KeysValues, None]:
    queries, run, sights, mixed, log_sums = saved

    def block(to_run: KeysValues, inputs: tuple[Array, _Sight, Array, Array, Array]) -> tuple[KeysValues, Array]:
        queries, sight, log_sums, to_mixed, mean = inputs

        def visit(index: Array, carry: tuple[KeysValues, Array]) -> tuple[KeysValues, Array]:
            (to_run, to_queries), (scores, own) = carry, _tile(queries, run, sight, index)
            weights = jnp.exp(scores - log_sums)
            to_scores = weights * (_product("kqd,ksd->kqs", to_mixed, own.values) - mean)

            def added(whole: Array, left: Array, right: Array) -> Array:
                part = jnp.einsum("kqs,kqd->ksd", _folded(left), _folded(right))
                return whole.at[_rows(whole, sight.keys[index])].add(part)

            to_run = KeysValues(added(to_run.keys, to_scores, queries), added(to_run.values, weights, to_mixed))
            return to_run, to_queries + _product("kqs,ksd->kqd", to_scores, own.keys)

        return jax.lax.fori_loop(0, sight.tiles, visit, (to_run, jnp.zeros_like(queries)))

    by_block = queries, sights, log_sums, to_mixed, (to_mixed * mixed).sum(-1, keepdims=True)
    to_run, to_queries = jax.lax.scan(block, jax.tree.map(jnp.zeros_like, run), by_block)
    return to_queries, to_run, None


_tiled.defvjp(_forward, _backward)
