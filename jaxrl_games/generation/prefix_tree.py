"""Running the decoder over a batch so that no shared prefix is computed twice, forwards or backwards.

The lower layers take every live token of the tree, in the micro-batches of `micro_batches.py`. The upper layers, if
the model has any, then take only the tokens that predict one of a reply.

The backward pass takes the micro-batches in reverse. Each adds to the cotangents of its prefixes' keys and
values, which are therefore complete by the time their own micro-batch is reached.
"""

from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from jaxrl_games.generation import kv_cache
from jaxrl_games.generation.kv_cache import KVCache
from jaxrl_games.generation.micro_batches import Chunk, LowerStream, Tree, UpperStream
from models import kernels
from models.attention import KEPT, KeysValues, attend_shared, causal
from models.backbone import Adapter, Arranged, Backbone

Values = TypeVar("Values")
Lent = dict[int, KeysValues]
"""By the number of the layer that lends them: the keys and values that each block sees, [blocks, keys, K, d]."""


def system_cache(backbone: Backbone, adapter: Adapter, system: np.ndarray, micro_batch: int) -> KVCache:
    """The cache of the system prompt alone, for `forward` to go on from."""
    none = jnp.zeros((1, 1), jnp.int32)
    tree = Tree(jnp.asarray(system), none, none[0], jnp.zeros((1, 1, 0), jnp.int32), none)
    run = _Run(backbone, backbone.arranged(adapter), tree, micro_batch)
    cache = run.fill_lower(kv_cache.empty(backbone, tree.slots), 0)
    return backbone.with_sharding_constraint(jax.tree.map(lambda x: x[: len(system)], cache))


def forward(
    backbone: Backbone, adapter: Adapter, tree: Tree, cache: KVCache, micro_batch: int, skip: Array | int = 0
) -> KVCache:
    """Fill `cache`, whose first `skip` live tokens (the system prompt, say) are in it already."""
    run = _Run(backbone, backbone.arranged(adapter), tree, micro_batch)
    with jax.named_scope("forward"):
        cache = run.fill_lower(cache, skip)
        return cache if cache.midway is None else run.fill_upper(cache)


def backward(
    backbone: Backbone,
    adapter: Adapter,
    tree: Tree,
    cache: KVCache,
    to_hidden: Float[Array, "slots D"],
    to_kv: list[KeysValues],
    micro_batch: int,
    skip: Array | int = 0,
) -> tuple[Adapter, list[KeysValues]]:
    """Pull cotangents of the filled `cache` back to the adapter, stopping short of the first `skip` tokens.

    Also returns the cotangents of the keys and values, in which those tokens' share waits for a later call.
    """
    run = _Run(backbone, backbone.arranged(adapter), tree, micro_batch)
    gradient = jax.tree.map(partial(jnp.zeros_like, dtype=jnp.float32), run.trainable)
    with jax.named_scope("backward"):
        if cache.midway is not None:
            start = _Pulled(gradient, jnp.zeros_like(cache.midway), to_kv)
            gradient, to_hidden, to_kv = run.pull_upper(cache, to_hidden, start)
        start = _Pulled(gradient, to_hidden, to_kv)
        gradient, _, to_kv = run.pull_lower(cache, start, skip)
    return backbone.restacked(gradient, backbone.trainable), to_kv


class _Pulled(NamedTuple):
    """The cotangents so far."""

    gradient: Arranged
    to_states: Float[Array, "slots D"]  # those that the lower layers put out
    to_kv: list[KeysValues]


class _Run(NamedTuple):
    """One set of weights over one tree."""

    backbone: Backbone
    trainable: Arranged
    tree: Tree
    micro_batch: int

    def fill_lower(self, cache: KVCache, skip: Array | int) -> KVCache:
        backbone, trainable, tree, micro_batch = self
        stream = LowerStream(tree, backbone.layout, micro_batch, skip)

        def run(index: Array, filled: tuple[Array, list[KeysValues]]) -> tuple[Array, list[KeysValues]]:
            chunk = stream.chunk(index)
            new = _lower(backbone, chunk, trainable, _take(filled[1], chunk.context))
            return jax.tree.map(lambda whole, part: whole.at[chunk.slots].set(part, mode="drop"), filled, new)

        if cache.midway is None:
            return KVCache(*jax.lax.fori_loop(0, stream.chunks, run, (cache.hidden, cache.kv)))
        midway, kv = jax.lax.fori_loop(0, stream.chunks, run, (cache.midway, cache.kv))
        return KVCache(cache.hidden, kv, midway)

    def fill_upper(self, cache: KVCache) -> KVCache:
        backbone, trainable, tree, micro_batch = self
        stream = UpperStream(tree, backbone.layout, micro_batch)

        def run(index: Array, hidden: Array) -> Array:
            assert cache.midway is not None
            chunk = stream.chunk(index)
            new = _upper(backbone, chunk, trainable, _take(cache.midway, chunk.slots), _lent(backbone, cache.kv, chunk))
            return hidden.at[chunk.slots].set(new, mode="drop")

        return cache._replace(hidden=jax.lax.fori_loop(0, stream.chunks, run, cache.hidden))

    def pull_lower(self, cache: KVCache, start: _Pulled, skip: Array | int) -> _Pulled:
        backbone, trainable, tree, micro_batch = self
        stream = LowerStream(tree, backbone.layout, micro_batch, skip)

        def run(count: Array, so_far: _Pulled) -> _Pulled:
            chunk = stream.chunk(stream.chunks - 1 - count)
            new, pull = jax.vjp(partial(_lower, backbone, chunk), trainable, _take(cache.kv, chunk.context))
            to_new = _take((so_far.to_states, so_far.to_kv), chunk.slots)
            to_trainable, to_past = pull(jax.tree.map(lambda cotangent, x: cotangent.astype(x.dtype), to_new, new))
            to_kv = jax.tree.map(
                lambda whole, part: whole.at[chunk.context].add(part, mode="drop"), so_far.to_kv, to_past
            )
            return _Pulled(jax.tree.map(jnp.add, so_far.gradient, to_trainable), so_far.to_states, to_kv)

        return jax.lax.fori_loop(0, stream.chunks, run, start)

    def pull_upper(self, cache: KVCache, to_hidden: Array, start: _Pulled) -> _Pulled:
        backbone, trainable, tree, micro_batch = self
        stream = UpperStream(tree, backbone.layout, micro_batch)

        def run(index: Array, so_far: _Pulled) -> _Pulled:
            chunk = stream.chunk(index)
            inputs = trainable, _take(cache.midway, chunk.slots), _lent(backbone, cache.kv, chunk)
            _, pull = jax.vjp(partial(_upper, backbone, chunk), *inputs)
            to_trainable, to_midway, to_lent = pull(_take(to_hidden, chunk.slots))
            to_kv = list(so_far.to_kv)
            for lender, to_seen in to_lent.items():
                stack, layer = backbone.layout.locate(backbone.config, lender)
                seen = _keys(chunk), layer
                sums = (
                    whole.at[seen].add(part, mode="drop") for whole, part in zip(to_kv[stack], to_seen, strict=True)
                )
                to_kv[stack] = KeysValues(*sums)
            gradient = jax.tree.map(jnp.add, so_far.gradient, to_trainable)
            return _Pulled(gradient, so_far.to_states.at[chunk.slots].set(to_midway, mode="drop"), to_kv)

        return jax.lax.fori_loop(0, stream.chunks, run, start)


def _lower(
    backbone: Backbone, chunk: Chunk, trainable: Arranged, past: list[KeysValues]
) -> tuple[Array, list[KeysValues]]:
    """A micro-batch's states, which are final unless upper layers follow, and its keys and values."""

    def attention(
        queries: Array, new: KeysValues, old: KeysValues, cache: None, window: int | None
    ) -> tuple[Array, None]:
        run = jax.tree.map(lambda old, new: jnp.concatenate([old, new.swapaxes(0, 1)], axis=1), old, new)
        return by_window[window](queries, run), None

    def within(window: int | None) -> kernels.Masked:
        visible = chunk.related & causal(chunk.positions, chunk.key_positions, window)
        return kernels.attention(backbone.numerics.kernel, backbone.layout, backbone.mesh, visible, len(chunk.context))

    by_window = {window: within(window) for window in dict.fromkeys(layer.window for layer in backbone.config.layers)}
    by_layer = jax.tree.map(lambda x: jnp.moveaxis(x, 0, 2), past)
    decoder = backbone.decoder(trainable)
    states, kv, _ = decoder.lower(chunk.tokens, chunk.positions, attention, by_layer, [None] * len(past))
    if not backbone.config.lenders:
        states = decoder.upper(chunk.tokens, chunk.positions, states, None)
    return states, jax.tree.map(lambda x: x.swapaxes(0, 1), kv)


def _upper(
    backbone: Backbone, chunk: Chunk, trainable: Arranged, midway: Float[Array, "blocks T D"], lent: Lent
) -> Float[Array, "blocks T D"]:
    by_head = jax.tree.map(lambda x: jnp.moveaxis(x, 2, 0), lent)

    def borrow(queries: Array, lender: int, window: int | None) -> Array:
        visible = chunk.related & causal(chunk.positions, chunk.key_positions, window)
        return checkpoint_name(attend_shared(queries, [by_head[lender]], visible.reshape(len(queries), -1)), KEPT)

    flat = chunk.tokens.ravel(), chunk.positions.ravel(), midway.reshape(chunk.tokens.size, -1)
    return backbone.decoder(trainable).upper(*flat, borrow).reshape(midway.shape)


def _lent(backbone: Backbone, kv: list[KeysValues], chunk: Chunk) -> Lent:
    def of(lender: int) -> KeysValues:
        stack, layer = backbone.layout.locate(backbone.config, lender)
        return jax.tree.map(lambda x: x.at[_keys(chunk), layer].get(mode="fill", fill_value=0), kv[stack])

    return {lender: of(lender) for lender in backbone.config.lenders}


def _keys(chunk: Chunk) -> Array:
    return jnp.concatenate([chunk.context, chunk.slots], axis=-1)


def _take(stored: Values, slots: Array) -> Values:
    return jax.tree.map(lambda whole: whole.at[slots].get(mode="fill", fill_value=0), stored)
