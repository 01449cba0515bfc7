"""The decoder's cache while replies are sampled: the rules once, each observation once, then each reply."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrl_games.prefix_tree import Store, Tree
from models.attention import KeysValues, Partial, attend, causal, merge
from models.decoder import Decoder


class ReplyCache(NamedTuple):
    hidden: Float[Array, "R L D"]
    kv: list[KeysValues | None]  # per stack, [layers, R, K, L, d]


class Prefixes:
    """The prompts' keys and values, laid out for R rows that each feed a few tokens at a time."""

    def __init__(self, tree: Tree, store: Store, group_size: int) -> None:
        self.store, self.lengths, self.rules_length = store, tree.prompt_lengths, len(tree.rules)
        self.groups, self.room = tree.prompts.shape
        self.rows = self.groups * group_size
        self.starts = self.rules_length + jnp.repeat(self.lengths, group_size)

        def observations(x: Array) -> Array:
            by_group = x[self.rules_length :].reshape(self.groups, self.room, *x.shape[1:])
            return by_group.transpose(2, 0, 3, 1, 4)

        self.rules = jax.tree.map(lambda x: jnp.moveaxis(x[: self.rules_length], 0, 2), store.kv)
        self.observations = jax.tree.map(observations, store.kv)

    def empty_cache(self, length: int) -> ReplyCache:
        def blank(x: Array) -> Array:
            _, layers, heads, size = x.shape
            return jnp.zeros((layers, self.rows, heads, length, size), x.dtype)

        hidden = jnp.zeros((self.rows, length, self.store.hidden.shape[-1]))
        return ReplyCache(hidden, jax.tree.map(blank, self.store.kv))

    def feed(self, decoder: Decoder, cache: ReplyCache, tokens: Int[Array, "R W"], fed: Int[Array, "R"]) -> Any:
        """Run each row's next W tokens. Returns hidden states [R, W, D], and keys and values [layers, R, W, K, d]."""
        rows, width = tokens.shape
        positions = (self.starts + fed)[:, None] + np.arange(width)
        in_prompt, in_reply = np.arange(self.room), np.arange(cache.hidden.shape[1])

        def attention(queries: Array, new: KeysValues, past: Any, window: int | None) -> Array:
            def over(run: KeysValues, key_positions: Array, live: Any) -> Partial:
                """Attend to `run`, whose leading axis splits the rows evenly among its sharers."""
                sharers = len(run.keys)
                visible = causal(positions.reshape(sharers, -1), key_positions, window) & live
                part = jax.vmap(attend)(queries.reshape(sharers, -1, *queries.shape[1:]), run, visible)
                return jax.tree.map(lambda x: x.reshape(rows * width, *x.shape[2:]), part)

            rules, observations, replies = past
            block = jax.tree.map(lambda x: x.reshape(rows, width, *x.shape[1:]).swapaxes(1, 2), new)
            parts = [
                over(jax.tree.map(lambda x: x[None], rules), jnp.arange(self.rules_length), True),
                over(observations, jnp.asarray(self.rules_length + in_prompt), in_prompt < self.lengths[:, None, None]),
                over(replies, self.starts[:, None] + in_reply, in_reply < fed[:, None, None]),
                over(block, positions, True),
            ]
            return merge(parts)

        past = list(zip(self.rules, self.observations, cache.kv, strict=True))
        hidden, kv = decoder(tokens.ravel(), positions.ravel(), attention, past)
        by_row = jax.tree.map(lambda x: x.reshape(len(x), rows, width, *x.shape[2:]), kv)
        return hidden.reshape(rows, width, -1), by_row

    def whole_store(self, cache: ReplyCache) -> Store:
        """The store of the tree of prompts and replies, as `prefix_tree.forward` would fill it."""
        by_row = Store(cache.hidden, jax.tree.map(lambda x: x.transpose(1, 3, 0, 2, 4), cache.kv))
        return jax.tree.map(lambda a, b: jnp.concatenate([a, b.reshape(-1, *b.shape[2:])]), self.store, by_row)


def write(cache: ReplyCache, fed_tokens: Any, places: Int[Array, "R W"]) -> ReplyCache:
    """Keep what `feed` returned. Places beyond the cache's end are dropped."""
    hidden, kv = fed_tokens

    def put(whole: Array, part: Array) -> Array:
        # Indexing every leading axis keeps the scatter in place; a sliced axis makes XLA transpose the cache.
        layer, row, _, head = np.ix_(*map(np.arange, part.shape[:4]))
        return whole.at[layer, row, head, places[None, :, :, None]].set(part, mode="drop")

    rows = np.arange(len(places))[:, None]
    return ReplyCache(cache.hidden.at[rows, places].set(hidden, mode="drop"), jax.tree.map(put, cache.kv, kv))
