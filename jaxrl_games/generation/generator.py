"""From prompts' ids to sampled replies: the prefixes and the sampler, over shards and waves."""

import copy
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from jaxrl_games.generation import data_parallel, kv_cache, prefix_tree, sampler
from jaxrl_games.generation.data_parallel import DATA, BatchPartition
from jaxrl_games.generation.decoding import Prefixes
from jaxrl_games.generation.kv_cache import KVCache
from jaxrl_games.generation.micro_batches import Tree
from jaxrl_games.generation.sampler import Samples
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.text.automaton import Automaton, Cursor
from jaxrl_games.text.tokenizer import Vocabulary
from models.backbone import Adapter, Backbone
from models.config import DecoderConfig


class Generator:
    def __init__(self, vocabulary: Vocabulary, automaton: Automaton, rules: np.ndarray, room: int) -> None:
        """Every prompt is `rules`, and then at most `room` ids."""
        self.vocabulary, self.automaton, self.rules, self.room = vocabulary, automaton, rules, room
        self.micro_batch, self.wave_rows = 128, 0

    def sized(self, micro_batch: int, wave_rows: int) -> Self:
        """A copy with these bounds on memory. `wave_rows` is the most replies that a shard samples at once, or 0."""
        sized = copy.copy(self)
        sized.micro_batch, sized.wave_rows = micro_batch, wave_rows
        return sized

    def check_fits(self, config: DecoderConfig) -> None:
        longest = len(self.rules) + self.room + self.automaton.tables.longest
        if longest > config.context:
            raise UsageError(
                f"A prompt and its reply can take {longest} tokens, but the model reads {config.context}.\n"
                "Shorten the system prompt or the reply, or use a model with a longer context."
            )

    def no_rules(self, backbone: Backbone) -> KVCache:
        return kv_cache.empty(backbone, len(self.rules))

    def write(
        self,
        backbone: Backbone,
        adapter: Adapter,
        prompts: Int[Array, "G O"],
        lengths: Int[Array, "G"],
        allowed: Any,
        keys: PRNGKeyArray,
        temperature: Array | float,
        rules: KVCache,
        rules_ready: Array | bool,
        keep_store: bool = False,
    ) -> tuple[Tree, Samples, Cursor, KVCache, KVCache | None]:
        """Sample S replies to each prompt whose length is not 0, given [G, S] keys and what each row is `allowed`.

        `rules` is `no_rules`, or, with `rules_ready`, what an earlier call with the same adapter returned for it.
        The last result is each shard's whole store, if that was asked for and the update has room for it.
        """
        groups, size = keys.shape
        unanswered = jnp.zeros((groups, size, 0), jnp.int32), jnp.zeros((groups, size), jnp.int32)
        tree = Tree(jnp.asarray(self.rules), prompts, lengths, *unanswered)
        batch = groups, size, backbone.mesh.shape[DATA], self.wave_rows
        spread = BatchPartition.of(*batch)
        keep_store &= BatchPartition.shares_store(*batch)

        def on_a_shard(common: Any, waves: Any) -> tuple[KVCache, Any]:
            backbone, adapter, temperature, *known = common
            backbone = backbone.for_sampling()

            def wave(known: Any, asked: Any) -> tuple[Any, Any]:
                (rules, ready), (tree, allowed, keys) = known, asked
                rules, *written = self._wave(
                    backbone, adapter, temperature, rules, ready, tree, allowed, keys, keep_store
                )
                return [rules, jnp.array(True)], written

            (rules, _), (samples, cursors, store) = jax.lax.scan(wave, known, waves)
            return rules, (samples, cursors, jax.tree.map(lambda x: x[0], store))

        common = backbone, adapter, jnp.asarray(temperature), rules, jnp.asarray(rules_ready)
        waves = spread.trees(tree), *spread.by_row((allowed, jax.random.key_data(keys.ravel())))
        rules, (*written, store) = data_parallel.on_shards(backbone.mesh, on_a_shard, common, waves)
        samples, cursors = spread.joined(written)
        answers = samples.tokens.reshape(groups, size, -1), samples.lengths.reshape(groups, size)
        return Tree(tree.rules, prompts, lengths, *answers), samples, cursors, rules, store

    def _wave(
        self,
        backbone: Backbone,
        adapter: Adapter,
        temperature: Array,
        rules: KVCache,
        rules_ready: Array,
        tree: Tree,
        allowed: Any,
        keys: Array,
        keep_store: bool,
    ) -> tuple[KVCache, Samples, Cursor, KVCache | None]:
        size, start = tree.replies.shape[1], len(tree.rules)
        store = kv_cache.padded(rules, tree.slots)
        store = prefix_tree.forward(backbone, adapter, tree, store, self.micro_batch, rules_ready * start)
        last = store.hidden[tree.prompt_ends]
        last, active = (jnp.repeat(x, size, axis=0) for x in (last, tree.prompt_lengths > 0))
        prefixes, keys = Prefixes(tree, store, size, backbone.layout), jax.random.wrap_key_data(keys)
        samples, cursors, cache = sampler.sample(
            backbone.bind(adapter), self.automaton, prefixes, last, allowed, active, keys, temperature, keep_store
        )
        rules = jax.tree.map(lambda x: x[:start], store)
        return rules, samples, cursors, prefixes.whole_store(cache) if keep_store else None

    def text(self, tokens: Any, length: Any) -> str:
        """A reply as written, without its stop token."""
        return self.vocabulary.decode(token for token in tokens[:length] if token not in self.vocabulary.stop_ids)
