"""A loss over a batch of replies, and its gradient: shard by shard and wave by wave.

The system prompt is computed once for all the waves, forwards and backwards. `trees` and `rows` have a leading axis
of waves, and `rows` then one of replies.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float, PyTree

from jaxrl_games.generation import collectives, data_parallel, kv_cache, prefix_tree
from jaxrl_games.generation.collectives import DATA
from jaxrl_games.generation.data_parallel import BatchPartition
from jaxrl_games.generation.kv_cache import KVCache
from jaxrl_games.generation.micro_batches import Tree
from jaxrl_games.runtime.trees import unstack
from models.attention import KeysValues
from models.backbone import Adapter, Backbone
from train.recipe.schema import MemoryKeys

Waves = tuple[Tree, PyTree[Array]]
_Sums = tuple[Adapter, dict[str, Array]]


def forward(
    sizes: MemoryKeys, score: Partial, backbone: Backbone, adapter: Adapter, system: KVCache | None, waves: Waves
) -> Float[Array, "W R L"]:
    """`score(decoder, states, rows)` for each token, from the states that predict it.

    `system` is the system prompt's cache, if that is known.
    """

    def on_a_shard(common: tuple[Partial, Backbone, Adapter, KVCache | None], waves: Waves) -> tuple[None, Array]:
        score, backbone, adapter, system = common

        def wave(index: Array, found: Array) -> Array:
            tree, rows = unstack(waves, index)
            cache = kv_cache.padded(system, tree.slots) if system else kv_cache.empty(backbone, tree.slots)
            known = len(tree.system) if system else 0
            cache = prefix_tree.forward(backbone, adapter, tree, cache, sizes.micro_batch_tokens, known)
            return found.at[index].set(score(backbone.bind(adapter), tree.predictors(cache.hidden), rows))

        blank = jnp.zeros(jax.lax.collapse(waves[0].replies, 1, 3).shape)
        return None, jax.lax.fori_loop(0, _count(waves[0]), wave, blank)

    partition, dealt = _dealt(sizes, backbone, waves)
    _, found = data_parallel.on_shards(backbone.mesh, on_a_shard, (score, backbone, adapter, system), dealt)
    by_wave = found.reshape(partition.shards, -1, partition.waves, *found.shape[1:]).swapaxes(0, 1)
    return jax.vmap(lambda x: partition.joined(jax.lax.collapse(x, 0, 2)))(by_wave)


def gradient(
    sizes: MemoryKeys,
    loss: Partial,
    metrics: Sequence[str],
    backbone: Backbone,
    adapter: Adapter,
    waves: Waves,
    sampled: KVCache | None = None,
) -> _Sums:
    """The gradient of `loss(decoder, states, rows)` and the `metrics` that it returns too, both summed over the batch.

    `sampled` is the sampler's cache for a batch of one wave, if `adapter` has not changed since.
    """

    def on_a_shard(
        common: tuple[Partial, Backbone, Adapter], dealt: tuple[Waves, KVCache | None]
    ) -> tuple[_Sums, None]:
        loss, backbone, adapter = common
        waves, sampled = dealt
        count = _count(waves[0])
        size = sizes.micro_batch_tokens

        def wave(
            index: Array, carry: tuple[_Sums, KVCache, list[KeysValues]]
        ) -> tuple[_Sums, KVCache, list[KeysValues]]:
            (total, logged), cache, to_kv = carry
            tree, rows = unstack(waves, index)
            known = len(tree.system) * (index > 0)
            if sampled is None:
                cache = prefix_tree.forward(backbone, adapter, tree, cache, size, known)

            def of_states(adapter: Adapter, hidden: Array) -> tuple[Array, dict[str, Array]]:
                return loss(backbone.bind(adapter), tree.predictors(hidden), rows)

            (to_head, to_hidden), found = jax.grad(of_states, (0, 1), has_aux=True)(adapter, cache.hidden)
            # The system prompt's cotangents build up over the waves, and only the last wave pulls them back.
            kept = jnp.arange(tree.slots)[:, None, None, None] < known
            to_kv = jax.tree.map(lambda x: jnp.where(kept, x, 0), to_kv)
            skip = len(tree.system) * (index < count - 1)
            to_layers, to_kv = prefix_tree.backward(backbone, adapter, tree, cache, to_hidden, to_kv, size, skip)
            total = jax.tree.map(lambda a, b, c: a + b + c, total, to_layers, to_head)
            return (total, jax.tree.map(jnp.add, logged, found)), cache, to_kv

        slots = waves[0].slots // len(waves[0].prompts)
        zeros = jax.tree.map(jnp.zeros_like, adapter), dict.fromkeys(metrics, jnp.float32(0))
        start = zeros, sampled or kv_cache.empty(backbone, slots), kv_cache.no_cotangents(backbone, slots)
        return data_parallel.summed(backbone.mesh, jax.lax.fori_loop(0, count, wave, start)[0]), None

    _, dealt = _dealt(sizes, backbone, waves)
    return data_parallel.on_shards(backbone.mesh, on_a_shard, (loss, backbone, adapter), (dealt, sampled))[0]


def _dealt(sizes: MemoryKeys, backbone: Backbone, waves: Waves) -> tuple[BatchPartition, Waves]:
    """The batch as a list of smaller waves, in which each shard's are together."""
    trees, rows = waves
    _, groups, size = trees.reply_lengths.shape
    partition = BatchPartition.of_update(groups, size, backbone.mesh.shape[DATA], sizes.wave_rows)

    def listed(x: Array) -> Array:
        by_shard = x.reshape(len(x), partition.shards, partition.waves, *x.shape[2:]).swapaxes(0, 1)
        return by_shard.reshape(len(x) * x.shape[1], *x.shape[2:])

    return partition, jax.tree.map(listed, (jax.vmap(partition.trees)(trees), jax.vmap(partition.by_row)(rows)))


def _count(trees: Tree) -> Array | int:
    """How many waves there are, without the empty ones after the last game has ended."""
    most = len(trees.reply_lengths)
    if most == 1:
        return 1
    return collectives.highest(jnp.where(trees.reply_lengths.any((1, 2)), jnp.arange(most) + 1, 0).max())
