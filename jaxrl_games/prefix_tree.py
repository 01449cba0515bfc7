"""Running the decoder over a batch so that no shared prefix is computed twice, forwards or backwards.

A batch is a tree: the rules, G observations under them, and S replies under each. Its live tokens are
streamed depth first, in full micro-batches, so the only padding is in the last one. In that order, whatever
a micro-batch needs from earlier ones lies on the path to its first token: one short run of keys.

The backward pass takes the micro-batches in reverse. Each adds to the cotangents of its prefixes' keys and
values, which are therefore complete by the time their own micro-batch is reached.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrl_games import lockstep
from models import kernels
from models.attention import KeysValues, causal
from models.backbone import Adapter, Backbone
from models.config import DecoderConfig

FEWEST_CHUNKS, SMALLEST_CHUNK, ALIGNMENT = 6, 64, 16  # on a CPU


class Store(NamedTuple):
    """What the decoder made of each slot. Slots are the rules, then every observation, then every reply."""

    hidden: Float[Array, "slots D"]
    kv: list[KeysValues | None]  # per stack, [slots, layers, K, d]


def empty_store(config: DecoderConfig, slots: int) -> Store:
    def blank(layers: range) -> KeysValues | None:
        layer = config.layers[layers[0]]
        zeros = jnp.zeros((slots, len(layers), layer.kv_heads, layer.head_size))
        return KeysValues(zeros, zeros) if layer.kv_source is None else None

    return Store(jnp.zeros((slots, config.width)), [blank(layers) for layers in config.stacks])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tree:
    rules: Int[Array, "P"]
    prompts: Int[Array, "G O"]
    prompt_lengths: Int[Array, "G"]  # 0 leaves a group out
    replies: Int[Array, "G S L"]
    reply_lengths: Int[Array, "G S"]

    @property
    def slots(self) -> int:
        return self.rules.size + self.prompts.size + self.replies.size

    def predictors(self, hidden: Float[Array, "slots D"]) -> Float[Array, "G*S L D"]:
        """For each reply token, the hidden state that predicts it."""
        _, prompt_slots, reply_slots = _layout(self)
        groups, size, length = self.replies.shape
        last = prompt_slots[:, 0] + jnp.maximum(self.prompt_lengths - 1, 0)
        first = jnp.repeat(hidden[last], size, axis=0)[:, None]
        rest = hidden[self.slots - reply_slots.size :].reshape(groups * size, length, -1)
        return jnp.concatenate([first, rest[:, :-1]], axis=1)


def forward(
    backbone: Backbone, adapter: Adapter, tree: Tree, store: Store, micro_batch: int, skip: Array | int = 0
) -> Store:
    """Fill `store`, whose first `skip` live tokens (the rules, say) are in it already."""
    stream = _Stream(tree, micro_batch, skip)

    def run(index: Array, store: Store) -> Store:
        chunk = stream.chunk(index)
        new = _run(backbone, adapter, chunk, _take(store.kv, chunk.context))
        return jax.tree.map(lambda whole, part: whole.at[chunk.slots].set(part, mode="drop"), store, new)

    with jax.named_scope("forward"):
        return jax.lax.fori_loop(0, stream.chunks, run, store)


def backward(
    backbone: Backbone,
    adapter: Adapter,
    tree: Tree,
    store: Store,
    cotangents: Store,
    micro_batch: int,
    skip: Array | int = 0,
) -> tuple[Adapter, Store]:
    """Pull cotangents of the filled `store` back to the adapter, stopping short of the first `skip` tokens.

    Also returns the cotangents, in which those tokens' share waits for a later call.
    """
    stream = _Stream(tree, micro_batch, skip)

    def run(count: Array, carry: tuple[Adapter, Store]) -> tuple[Adapter, Store]:
        gradient, cotangents = carry
        chunk = stream.chunk(stream.chunks - 1 - count)
        past = _take(store.kv, chunk.context)
        _, pull = jax.vjp(lambda adapter, past: _run(backbone, adapter, chunk, past), adapter, past)
        to_adapter, to_past = pull(_take(cotangents, chunk.slots))
        kv = jax.tree.map(lambda whole, part: whole.at[chunk.context].add(part), cotangents.kv, to_past)
        return jax.tree.map(jnp.add, gradient, to_adapter), cotangents._replace(kv=kv)

    with jax.named_scope("backward"):
        return jax.lax.fori_loop(0, stream.chunks, run, (jax.tree.map(jnp.zeros_like, adapter), cotangents))


def micro_batch_size(slots: int, most: int) -> int:
    """A CPU pays in full for the padding of the last micro-batch, so a small tree gets small ones."""
    if jax.default_backend() != "cpu":
        return most
    return min(max(ALIGNMENT * -(-slots // (ALIGNMENT * FEWEST_CHUNKS)), SMALLEST_CHUNK), most)


class _Chunk(NamedTuple):
    slots: Int[Array, "T"]  # out of range for padding
    tokens: Int[Array, "T"]
    positions: Int[Array, "T"]
    context: Int[Array, "C"]  # the slots on the path to the first token
    key_positions: Int[Array, "C+T"]
    related: Array  # [T, C+T]: whether the key is live and on the query's branch


class _Stream:
    def __init__(self, tree: Tree, most: int, skip: Array | int) -> None:
        size = micro_batch_size(tree.slots, most)
        chex.assert_rank([tree.rules, tree.prompts, tree.replies], [1, 2, 3])
        chex.assert_equal_shape_prefix([tree.prompts, tree.prompt_lengths, tree.replies], 1)
        chex.assert_shape(tree.reply_lengths, tree.replies.shape[:2])
        self.size, self.skip, self.layout = size, skip, _layout(tree)
        rules, prompts, replies = self.layout
        groups, samples, length = replies.shape

        def per_slot(*levels: Any) -> Array:
            spread = (jnp.broadcast_to(x, slots.shape) for x, slots in zip(levels, self.layout, strict=True))
            return jnp.concatenate([x.ravel() for x in spread])

        in_prompt, in_reply, group = np.arange(prompts.shape[1]), np.arange(length), np.arange(groups)
        lengths = tree.prompt_lengths[:, None, None]
        self.tokens = per_slot(tree.rules, tree.prompts, tree.replies)
        self.positions = per_slot(rules, len(rules) + in_prompt, len(rules) + lengths + in_reply)
        self.group = per_slot(-1, group[:, None], group[:, None, None])
        self.sample = per_slot(-1, -1, np.arange(samples)[:, None])
        # A reply's last token predicts nothing, so it is not run.
        needed = (in_reply < tree.reply_lengths[..., None] - 1) & (lengths > 0)
        self.live = per_slot(True, in_prompt < lengths[:, 0], needed)

        branches = np.concatenate([prompts, replies.reshape(groups, samples * length)], axis=1)
        depth_first = jnp.asarray(np.concatenate([rules, branches.ravel()]))
        live, room = self.live[depth_first], tree.slots + size
        places = jnp.where(live, jnp.cumsum(live) - 1, room)
        self.order = jnp.full(room, tree.slots).at[places].set(depth_first, mode="drop")
        self.chunks = lockstep.highest((jnp.maximum(live.sum() - skip, 0) + size - 1) // size)

    def chunk(self, index: Array) -> _Chunk:
        slots = jax.lax.dynamic_slice(self.order, [self.skip + index * self.size], [self.size])
        rules, prompts, replies = map(jnp.asarray, self.layout)
        first = slots[0]
        group, sample = jnp.maximum(self.group[first], 0), jnp.maximum(self.sample[first], 0)
        context = jnp.concatenate([rules, prompts[group], replies[group, sample]])
        earlier = self.live[context] & (self.positions[context] < self.positions[first])
        keys = jnp.concatenate([context, slots])
        related = jnp.concatenate([earlier, slots < len(self.live)])
        for branch in (self.group, self.sample):
            related = related & ((branch[keys] < 0) | (branch[keys] == branch[slots][:, None]))
        return _Chunk(slots, self.tokens[slots], self.positions[slots], context, self.positions[keys], related)


def _layout(tree: Tree) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The slot numbers of the rules, the prompts and the replies, in their shapes."""
    bounds = np.cumsum([tree.rules.size, tree.prompts.size])
    rules, prompts, replies = np.split(np.arange(tree.slots, dtype=np.int32), bounds)
    return rules, prompts.reshape(tree.prompts.shape), replies.reshape(tree.replies.shape)


def _take(stored: Any, slots: Array) -> Any:
    return jax.tree.map(lambda whole: whole.at[slots].get(mode="fill", fill_value=0), stored)


def _run(backbone: Backbone, adapter: Adapter, chunk: _Chunk, past: list[KeysValues | None]) -> Store:
    def attention(queries: Array, new: KeysValues, old: KeysValues, window: int | None) -> Array:
        run = jax.tree.map(lambda old, new: jnp.concatenate([old, new.swapaxes(0, 1)], axis=1), old, new)
        return by_window[window](queries, run)

    def within(window: int | None) -> Any:
        visible = chunk.related & causal(chunk.positions, chunk.key_positions, window)
        return kernels.attention(backbone.numerics.kernel, backbone.mesh, visible)

    by_window = {window: within(window) for window in dict.fromkeys(layer.window for layer in backbone.config.layers)}
    by_layer = jax.tree.map(lambda x: jnp.moveaxis(x, 0, 2), past)
    hidden, kv = backbone.bind(adapter)(chunk.tokens, chunk.positions, attention, by_layer)
    return Store(hidden, jax.tree.map(lambda x: x.swapaxes(0, 1), kv))
