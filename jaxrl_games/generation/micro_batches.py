"""The order in which a tree's tokens go through the decoder, and which of them see which.

A batch is a tree: the system prompt, G observations under it, and S replies under each. Its live tokens are streamed
depth first, in full micro-batches, so the only padding is in the last one. In that order, whatever a run of tokens
needs from earlier ones lies on the path to its first token: one short run of keys.
"""

from dataclasses import dataclass
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxrl_games.generation import collectives
from models.attention import KEY_ALIGNMENT
from models.kernels import QUERY_BLOCK
from models.layout import Layout

FEWEST_CHUNKS = 6  # on a CPU
SMALLEST_CHUNK = 64  # on a CPU
ALIGNMENT = 16
BLOCKS_IN_A_GROUP = 8  # about so many, in the upper layers; half of the last one is padding


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tree:
    """Its slots are numbered through the system prompt, then every observation, then every reply."""

    system: Int[Array, "P"]
    prompts: Int[Array, "G O"]
    prompt_lengths: Int[Array, "G"]  # 0 leaves a group out
    replies: Int[Array, "G S L"]
    reply_lengths: Int[Array, "G S"]

    @property
    def slots(self) -> int:
        return self.system.size + self.prompts.size + self.replies.size

    @property
    def levels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slot numbers of the system prompt, the prompts and the replies, in their shapes."""
        bounds = np.cumsum([self.system.size, self.prompts.size])
        system, prompts, replies = np.split(np.arange(self.slots, dtype=np.int32), bounds)
        return system, prompts.reshape(self.prompts.shape), replies.reshape(self.replies.shape)

    @property
    def prompt_ends(self) -> Int[Array, "G"]:
        """The slot of each prompt's last token."""
        return self.levels[1][:, 0] + jnp.maximum(self.prompt_lengths - 1, 0)

    def predictors(self, hidden: Float[Array, "slots D"]) -> Float[Array, "G*S L D"]:
        """For each reply token, the hidden state that predicts it."""
        groups, size, length = self.replies.shape
        first = jnp.repeat(hidden[self.prompt_ends], size, axis=0)[:, None]
        rest = hidden[self.slots - self.replies.size :].reshape(groups * size, length, -1)
        return jnp.concatenate([first, rest[:, :-1]], axis=1)


class Chunk(NamedTuple):
    """T tokens that follow each other in a stream. Their keys are those of the context, and then their own."""

    slots: Int[Array, "... T"]  # out of range for padding
    tokens: Int[Array, "... T"]
    positions: Int[Array, "... T"]
    context: Int[Array, "... C"]  # the slots on the path to the first token
    key_positions: Int[Array, "... C+T"]
    related: Bool[Array, "... T C+T"]  # whether the key is live and on the query's branch


def micro_batch_size(layout: Layout, slots: int, most: int) -> int:
    """A CPU pays in full for the padding of the last micro-batch, so a small tree gets small ones. An accelerator
    pays for each pass, and gets the fewest equal ones."""
    if not layout.accelerated:
        return min(max(ALIGNMENT * ceiling(slots, ALIGNMENT * FEWEST_CHUNKS), SMALLEST_CHUNK), most)
    equal = ceiling(slots, ceiling(slots, most))
    return min(QUERY_BLOCK * ceiling(equal, QUERY_BLOCK), most)


def upper_sizes(layout: Layout, groups: int, reply_slots: int, most: int) -> tuple[int, int]:
    """For the upper layers: the tokens in a block, and the blocks in a micro-batch. `reply_slots` are one group's."""
    if not reply_slots:
        return 1, min(groups, ceiling(most, ALIGNMENT))
    block = ALIGNMENT * ceiling(reply_slots, ALIGNMENT * BLOCKS_IN_A_GROUP)
    block = min(block, QUERY_BLOCK, most)
    blocks = groups * ceiling(reply_slots, block)
    return block, min(max(micro_batch_size(layout, blocks * block, most) // block, 1), blocks)


class _Slots:
    """What there is to know of each slot."""

    def __init__(self, tree: Tree) -> None:
        chex.assert_rank([tree.system, tree.prompts, tree.replies], [1, 2, 3])
        chex.assert_equal_shape_prefix([tree.prompts, tree.prompt_lengths, tree.replies], 1)
        chex.assert_shape(tree.reply_lengths, tree.replies.shape[:2])
        self.levels = tree.levels
        system, prompts, replies = self.levels
        groups, samples, length = replies.shape

        def per_slot(*levels: ArrayLike) -> Array:
            spread = (jnp.broadcast_to(x, slots.shape) for x, slots in zip(levels, self.levels, strict=True))
            return jnp.concatenate([x.ravel() for x in spread])

        in_prompt = np.arange(prompts.shape[1])
        in_reply = np.arange(length)
        group = np.arange(groups)
        lengths = tree.prompt_lengths[:, None, None]
        self.tokens = per_slot(tree.system, tree.prompts, tree.replies)
        self.positions = per_slot(system, len(system) + in_prompt, len(system) + lengths + in_reply)
        self.group = per_slot(-1, group[:, None], group[:, None, None])
        self.sample = per_slot(-1, -1, np.arange(samples)[:, None])
        # A reply's last token predicts nothing, so it is not run.
        needed = (in_reply < tree.reply_lengths[..., None] - 1) & (lengths > 0)
        self.live = per_slot(True, in_prompt < lengths[:, 0], needed)

    def chunk(self, slots: Int[Array, "T"]) -> Chunk:
        system, prompts, replies = map(jnp.asarray, self.levels)
        first = slots[0]
        group = jnp.maximum(self.group[first], 0)
        sample = jnp.maximum(self.sample[first], 0)
        context = jnp.concatenate([system, prompts[group], replies[group, sample]])
        context = jnp.pad(context, (0, -(len(context) + len(slots)) % KEY_ALIGNMENT), constant_values=len(self.live))
        keys = jnp.concatenate([context, slots])
        earlier = self.live[context] & (self.positions[context] < self.positions[first])
        related = jnp.concatenate([earlier, jnp.ones(len(slots), bool)]) & (keys < len(self.live))
        for branch in (self.group, self.sample):
            related = related & ((branch[keys] < 0) | (branch[keys] == branch[slots][:, None]))
        return Chunk(slots, self.tokens[slots], self.positions[slots], context, self.positions[keys], related)


class LowerStream:
    """Every live token after the first `skip`."""

    def __init__(self, tree: Tree, layout: Layout, most: int, skip: Array | int) -> None:
        self._slots = _Slots(tree)
        self._skip = skip
        self._size = micro_batch_size(layout, tree.slots - (skip if isinstance(skip, int) else 0), most)
        system, prompts, replies = tree.levels
        branches = np.concatenate([prompts, replies.reshape(len(replies), replies[0].size)], axis=1)
        depth_first = jnp.asarray(np.concatenate([system, branches.ravel()]))
        live = self._slots.live[depth_first]
        room = tree.slots + self._size
        places = jnp.where(live, jnp.cumsum(live) - 1, room)
        self._order = jnp.full(room, tree.slots).at[places].set(depth_first, mode="drop")
        self.chunks = collectives.highest((jnp.maximum(live.sum() - skip, 0) + self._size - 1) // self._size)

    def chunk(self, index: Array) -> Chunk:
        return self._slots.chunk(jax.lax.dynamic_slice(self._order, [self._skip + index * self._size], [self._size]))


class UpperStream:
    """The tokens that predict one of a reply: each prompt's last, and the replies' own.

    They come in blocks that each belong to one group, so that a block needs the keys of one prompt alone.
    """

    def __init__(self, tree: Tree, layout: Layout, most: int) -> None:
        self._slots = _Slots(tree)
        replies = tree.levels[2].reshape(len(tree.replies), tree.replies[0].size)
        self._block, self._blocks = upper_sizes(layout, len(replies), replies.shape[1], most)
        candidates = jnp.column_stack([tree.prompt_ends, replies])
        live = self._slots.live[candidates]
        filled = (live.sum(1) + self._block - 1) // self._block
        starts = self._block * (jnp.cumsum(filled) - filled)
        room = self._block * (len(replies) * ceiling(candidates.shape[1], self._block) + self._blocks)
        places = jnp.where(live, starts[:, None] + jnp.cumsum(live, 1) - 1, room)
        self._order = jnp.full(room, tree.slots).at[places].set(candidates, mode="drop").reshape(-1, self._block)
        self.chunks = collectives.highest((filled.sum() + self._blocks - 1) // self._blocks)

    def chunk(self, index: Array) -> Chunk:
        """With a leading axis of blocks."""
        blocks = jax.lax.dynamic_slice_in_dim(self._order, index * self._blocks, self._blocks)
        return jax.vmap(self._slots.chunk)(blocks)


def ceiling(count: int, each: int) -> int:
    """`count / each`, rounded up."""
    return -(-count // each)
