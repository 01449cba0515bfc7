"""The decoder's cache while replies are sampled: the system prompt once, each observation once, then each reply.

A pass through the model has a fixed number of slots, which the rows share. Each row that has a token waiting gets
one, and the slots that are left go to rows with forced text. So a long run of it in one row widens no other.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxrl_games.generation.kv_cache import KVCache
from jaxrl_games.generation.micro_batches import Tree
from models.attention import KEY_ALIGNMENT, KeysValues, attend_shared, causal
from models.decoder import Decoder
from models.layout import Layout

CHEAP_COPY = 2**24  # bytes for one layer: reading so many more takes an accelerator as long as a few more kernels


class ReplyCache(NamedTuple):
    """As a `KVCache`, for R rows with room for L tokens each."""

    hidden: Float[Array, "R L D"]
    kv: list[KeysValues]  # per lower stack, [layers, K, R, keys, d]; the last of those keys are the reply's
    midway: Float[Array, "R L D"] | None


class _Past(NamedTuple):
    """Of one stack, with a leading layer axis, or of one layer."""

    shared: list[KeysValues]  # the runs of keys that several rows share, each [K, parts, keys, d]
    layer: Int[Array, "..."]  # its place in the stack


class _Packing:
    """Which of the next W tokens of each of R rows go into which of a pass's slots."""

    def __init__(self, waiting: Int[Array, "R"], width: int, slots: int) -> None:
        rows = len(waiting)
        wanted = jnp.arange(width)[:, None] < waiting
        self._whole = slots == rows * width  # then nothing need move
        self._shape = rows, width
        self._slot = (jnp.cumsum(wanted).reshape(width, rows) - 1).T  # every row's first token, then the second ones
        self.taken: Bool[Array, "R W"] = wanted.T if self._whole else wanted.T & (self._slot < slots)
        sources = np.arange(rows * width).reshape(rows, width)
        self._source = jnp.zeros(slots, int).at[jnp.where(self.taken, self._slot, slots)].set(sources, mode="drop")

    def packed(self, by_row: Array) -> Array:
        flat = by_row.reshape(-1, *by_row.shape[2:])
        return flat if self._whole else flat.at[self._source].get(mode="promise_in_bounds")

    def by_row(self, packed: Array) -> Array:
        """The values of tokens that were not taken are arbitrary."""
        return (
            packed.reshape(*self._shape, *packed.shape[1:]) if self._whole else packed.at[self._slot].get(mode="clip")
        )


class Fed(NamedTuple):
    cache: ReplyCache
    counts: Int[Array, "R"]  # of the tokens that each row was given slots for
    last: Float[Array, "R D"]  # the state after the last of them


class Prefixes:
    """The prompts' keys and values, laid out for R rows that each feed a few tokens at a time.

    A row's keys are those of the system prompt, of its observation, and of its reply. Each run takes kernels of its
    own, so on an accelerator a small one is copied to the start of the next instead.
    """

    def __init__(self, tree: Tree, prompt_cache: KVCache, layout: Layout) -> None:
        self.prompt_cache = prompt_cache
        self.system_length = len(tree.system)
        groups, room = tree.prompts.shape
        group_size = tree.replies.shape[1]
        self.rows = groups * group_size
        self.active = jnp.repeat(tree.prompt_lengths > 0, group_size)
        self.last = jnp.repeat(prompt_cache.hidden[tree.prompt_ends], group_size, axis=0)  # each prompt's final state
        self.starts = self.system_length + jnp.repeat(tree.prompt_lengths, group_size)
        self._in_system, self._in_prompt = (np.arange(_aligned(count)) for count in (self.system_length, room))
        key_bytes = max(2 * math.prod(kv.keys.shape[2:]) * kv.keys.dtype.itemsize for kv in prompt_cache.kv)
        cheap_keys = CHEAP_COPY // key_bytes * layout.accelerated
        self._copied = len(self._in_system) + len(self._in_prompt)  # keys that come before each row's own
        if self.rows * self._copied > cheap_keys:
            self._copied = 0

        def by_layer(x: Array, parts: int) -> Array:
            in_parts = x.reshape(parts, len(x) // parts, *x.shape[1:]).transpose(2, 3, 0, 1, 4)
            return jnp.pad(in_parts, [(0, 0)] * 3 + [(0, -in_parts.shape[3] % KEY_ALIGNMENT), (0, 0)])

        def runs(kv: KeysValues) -> list[KeysValues]:
            system = jax.tree.map(lambda x: by_layer(x[: self.system_length], 1), kv)
            observations = jax.tree.map(lambda x: by_layer(x[self.system_length :], groups), kv)
            cheap = groups * len(self._in_system) <= cheap_keys
            return [_joined(system, observations)] if cheap else [system, observations]

        self._runs = [runs(kv) for kv in prompt_cache.kv]
        self._pasts = [_Past([] if self._copied else runs, jnp.arange(len(runs[0].keys))) for runs in self._runs]

    def empty_cache(self, length: int) -> ReplyCache:
        def keys_values(runs: list[KeysValues]) -> KeysValues:
            layers, heads, _, _, size = runs[0].keys.shape
            blank = jnp.zeros((layers, heads, self.rows, _aligned(length), size), runs[0].keys.dtype)
            return _joined(runs[0], KeysValues(blank, blank)) if self._copied else KeysValues(blank, blank)

        def states(x: Array) -> Array:
            return jnp.zeros((self.rows, length, x.shape[-1]), x.dtype)

        kv = [keys_values(runs) for runs in self._runs]
        return ReplyCache(states(self.prompt_cache.hidden), kv, jax.tree.map(states, self.prompt_cache.midway))

    def feed(
        self,
        decoder: Decoder,
        cache: ReplyCache,
        tokens: Int[Array, "R W"],
        fed: Int[Array, "R"],
        waiting: Int[Array, "R"],
        slots: int,
    ) -> Fed:
        """One pass of so many slots. Each row has been `fed` some tokens, and has more `waiting` in `tokens`."""
        rows, width = tokens.shape
        packing = _Packing(waiting, width, slots)
        room = cache.kv[0].keys.shape[3] - self._copied
        offsets = fed[:, None] + np.arange(width)
        places = jnp.where(packing.taken, offsets, room)  # those beyond the cache's end are dropped
        positions = self.starts[:, None] + offsets
        windows = dict.fromkeys(layer.window for layer in decoder.config.layers)
        visible = {window: self._visible(positions, room, window) for window in windows}
        every_row = np.arange(rows)[:, None]

        def mix(queries: Array, past: _Past, replies: KeysValues, window: int | None) -> Array:
            own = jax.tree.map(lambda x: x[past.layer], replies)
            by_row = packing.by_row(queries)
            mixed = attend_shared(jax.lax.collapse(by_row, 0, 2), [*past.shared, own], visible[window])
            return packing.packed(mixed.reshape(by_row.shape))

        def attention(
            queries: Array, new: KeysValues, past: _Past, replies: KeysValues, window: int | None
        ) -> tuple[Array, KeysValues]:
            # Indexing every leading axis keeps the scatter in place; a sliced axis makes XLA transpose the cache.
            at = past.layer, np.arange(new.keys.shape[1]), every_row[..., None], self._copied + places[..., None]
            replies = jax.tree.map(lambda whole, x: whole.at[at].set(packing.by_row(x), mode="drop"), replies, new)
            return mix(queries, past, replies, window), replies

        def borrow(queries: Array, lender: int, window: int | None) -> Array:
            stack, layer = decoder.layout.locate(decoder.config, lender)
            return mix(queries, jax.tree.map(lambda x: x[layer], self._pasts[stack]), kv[stack], window)

        def keep(whole: Array, states: Array) -> Array:
            return whole.at[every_row, places].set(packing.by_row(states), mode="drop")

        flat = packing.packed(tokens), packing.packed(positions)
        midway, _, kv = decoder.lower(*flat, attention, self._pasts, cache.kv)
        hidden = decoder.upper(*flat, midway, borrow)
        cache = ReplyCache(keep(cache.hidden, hidden), kv, None if cache.midway is None else keep(cache.midway, midway))
        counts = packing.taken.sum(1)
        return Fed(cache, counts, packing.by_row(hidden)[np.arange(rows), jnp.maximum(counts - 1, 0)])

    def whole_cache(self, cache: ReplyCache) -> KVCache:
        """The cache of the tree of prompts and replies, as `prefix_tree.forward` would fill it."""
        own = slice(self._copied, self._copied + cache.hidden.shape[1])
        kv = jax.tree.map(lambda x: x[:, :, :, own].transpose(2, 3, 0, 1, 4), cache.kv)
        by_row = KVCache(cache.hidden, kv, cache.midway)
        return jax.tree.map(lambda a, b: jnp.concatenate([a, jax.lax.collapse(b, 0, 2)]), self.prompt_cache, by_row)

    def _visible(self, positions: Int[Array, "R W"], room: int, window: int | None) -> Bool[Array, "R*W keys"]:
        """Over the system prompt, the row's observation and its reply, whose earlier tokens are all in the cache."""
        starts = self.starts[:, None]
        in_prompt = self.system_length + self._in_prompt
        parts = [
            causal(positions, jnp.asarray(self._in_system), window) & (self._in_system < self.system_length),
            causal(positions, jnp.asarray(in_prompt), window) & (in_prompt < starts[..., None]),
            causal(positions, starts + np.arange(room), window),
        ]
        return jnp.concatenate(parts, -1).reshape(positions.size, -1)


def _joined(first: KeysValues, second: KeysValues) -> KeysValues:
    """One run, with a copy of its part of `first` before each part of `second`."""

    def join(shared: Array, own: Array) -> Array:
        return jnp.concatenate([jnp.repeat(shared, own.shape[2] // shared.shape[2], axis=2), own], axis=3)

    return jax.tree.map(join, first, second)


def _aligned(keys: int) -> int:
    return keys + -keys % KEY_ALIGNMENT
