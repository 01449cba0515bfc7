"""From observations to replies: the prompt, the prefixes and the sampler, for one game and one tokenizer."""

import copy
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxrl_games import forms, grammar, parsing, prefix_tree, sampler, spreading, translation
from jaxrl_games.automaton import Automaton, Cursor
from jaxrl_games.decoding import Prefixes
from jaxrl_games.errors import UsageError
from jaxrl_games.forms import Reply
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.prefix_tree import Store, Tree
from jaxrl_games.prompts import Prompter
from jaxrl_games.sampler import Samples
from jaxrl_games.spreading import DATA, Spread
from jaxrl_games.vocabulary import Vocabulary
from models.backbone import Adapter, Backbone
from models.config import DecoderConfig


class Spoken(NamedTuple):
    tree: Tree
    samples: Samples
    replies: Reply
    valid: Bool[Array, "R"]  # readable and legal
    rules: Store
    store: Store | None = None  # of each shard's whole tree, if that was asked for and the update has room for it


class Speaker:
    def __init__(
        self,
        game: TextGame,
        vocabulary: Vocabulary,
        decoding: Literal["form", "free"] = "form",
        free_tokens: int = 0,
        rivals_write: bool = False,
        thinking_tokens: int = 0,
    ) -> None:
        self.game, self.vocabulary, self.micro_batch, self.wave_rows = game, vocabulary, 128, 0
        self.free = decoding == "free"
        self.prompter = Prompter(game, vocabulary, rivals_write, thinking_tokens > 0)
        if self.free:
            tables = grammar.free_tables(vocabulary, max(free_tokens or game.free_tokens, 2), thinking_tokens)
            self.automaton = Automaton(tables, {}, lambda *_: {})
        else:
            tables = grammar.form_tables(game.form, vocabulary, thinking_tokens)
            self.automaton = Automaton(tables, forms.choices(game.form), game.legal)

    def sized(self, micro_batch: int, wave_rows: int) -> "Speaker":
        """A copy with these bounds on memory. `wave_rows` is the most replies that a shard samples at once, or 0."""
        sized = copy.copy(self)
        sized.micro_batch, sized.wave_rows = micro_batch, wave_rows
        return sized

    def check_fits(self, config: DecoderConfig) -> None:
        longest = len(self.prompter.rules) + self.prompter.room + self.automaton.tables.longest
        if longest > config.context:
            raise UsageError(
                f"A prompt and its reply can take {longest} tokens, but the model reads {config.context}.\n"
                "Shorten the system prompt or the reply, or use a model with a longer context."
            )

    def no_rules(self, backbone: Backbone) -> Store:
        return prefix_tree.empty_store(backbone.config, len(self.prompter.rules))

    def speak(
        self,
        backbone: Backbone,
        adapter: Adapter,
        observations: Any,
        said: Reply,
        active: Bool[Array, "G"],
        keys: PRNGKeyArray,
        temperature: Array | float,
        rules: Store,
        rules_ready: Array | bool,
        keep_store: bool = False,
    ) -> Spoken:
        """Sample S replies to each of G observations, given [G, S] keys.

        `rules` is `no_rules`, or, with `rules_ready`, the `rules` of an earlier result from the same adapter.
        """
        groups, size = keys.shape
        with jax.named_scope("prompts"):
            prompts, lengths = jax.vmap(self.prompter.tokens)(observations, said)
        unanswered = jnp.zeros((groups, size, 0), jnp.int32), jnp.zeros((groups, size), jnp.int32)
        tree = Tree(jnp.asarray(self.prompter.rules), prompts, lengths * active, *unanswered)
        allowed = jax.tree.map(lambda x: jnp.repeat(x, size, axis=0), jax.vmap(self.game.allowed)(observations))
        batch = groups, size, backbone.mesh.shape[DATA], self.wave_rows
        spread = Spread.of(*batch)
        keep_store &= Spread.shares_store(*batch)

        def on_a_shard(common: Any, waves: Any) -> tuple[Store, Any]:
            backbone, adapter, temperature, *known = common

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
        rules, (*written, store) = spreading.on_shards(backbone.mesh, on_a_shard, common, waves)
        samples, cursors = spread.joined(written)
        answers = samples.tokens.reshape(groups, size, -1), samples.lengths.reshape(groups, size)
        replies = self._read(samples, cursors)
        valid = jax.vmap(self.game.is_valid)(allowed, replies)
        return Spoken(Tree(tree.rules, prompts, tree.prompt_lengths, *answers), samples, replies, valid, rules, store)

    def _wave(
        self,
        backbone: Backbone,
        adapter: Adapter,
        temperature: Array,
        rules: Store,
        rules_ready: Array,
        tree: Tree,
        allowed: Any,
        keys: Array,
        keep_store: bool,
    ) -> tuple[Store, Samples, Cursor, Store | None]:
        (groups, room), size, start = tree.prompts.shape, tree.replies.shape[1], len(tree.rules)
        store = jax.tree.map(lambda x: jnp.pad(x, [(0, groups * room)] + [(0, 0)] * (x.ndim - 1)), rules)
        store = prefix_tree.forward(backbone, adapter, tree, store, self.micro_batch, rules_ready * start)
        last = store.hidden[start + np.arange(groups) * room + tree.prompt_lengths - 1]
        last, active = (jnp.repeat(x, size, axis=0) for x in (last, tree.prompt_lengths > 0))
        prefixes, keys = Prefixes(tree, store, size), jax.random.wrap_key_data(keys)
        samples, cursors, cache = sampler.sample(
            backbone.bind(adapter), self.automaton, prefixes, last, allowed, active, keys, temperature, keep_store
        )
        rules = jax.tree.map(lambda x: x[:start], store)
        return rules, samples, cursors, prefixes.whole_store(cache) if keep_store else None

    def text(self, tokens: Any, length: Any) -> str:
        """A reply as written, without its stop token."""
        return self.vocabulary.decode(token for token in tokens[:length] if token not in self.vocabulary.stop_ids)

    def _read(self, samples: Samples, cursors: Any) -> Reply:
        form, vocabulary = self.game.form, self.vocabulary
        if not self.free:
            return jax.vmap(lambda cursor: self.automaton.reply(form, vocabulary.message_bytes, cursor))(cursors)

        def parse(tokens: Array, lengths: Array) -> Reply:
            texts = map(self.text, np.asarray(tokens), np.asarray(lengths))
            read = (parsing.to_reply(form, self.game.parse(text), vocabulary.message_ids) for text in texts)
            return translation.stacked(read)

        rows = len(samples.lengths)
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape), x.dtype), forms.silence(form))
        return jax.pure_callback(parse, shapes, samples.tokens, samples.lengths)
