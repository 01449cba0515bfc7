"""From observations to replies: the prompt and the form of one game, for one tokenizer."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxrl_games.games.protocol import TextGame
from jaxrl_games.generation.generator import Generator
from jaxrl_games.generation.kv_cache import KVCache
from jaxrl_games.generation.micro_batches import Tree
from jaxrl_games.generation.sampler import Samples
from jaxrl_games.policies.prompts import PromptBuilder
from jaxrl_games.runtime.trees import stack
from jaxrl_games.text import forms, grammar, parsing
from jaxrl_games.text.automaton import Automaton
from jaxrl_games.text.forms import Reply
from jaxrl_games.text.tokenizer import Vocabulary
from models.backbone import Adapter, Backbone


class Generation(NamedTuple):
    tree: Tree
    samples: Samples
    replies: Reply
    valid: Bool[Array, "R"]  # readable and legal
    rules: KVCache
    store: KVCache | None = None  # of each shard's whole tree, if that was asked for and the update has room for it


class GameGenerator(Generator):
    def __init__(
        self,
        game: TextGame,
        vocabulary: Vocabulary,
        decoding: Literal["form", "free"] = "form",
        free_tokens: int = 0,
        rivals_write: bool = False,
        thinking_tokens: int = 0,
    ) -> None:
        self.game, self.free = game, decoding == "free"
        self.prompts = PromptBuilder(game, vocabulary, rivals_write, thinking_tokens > 0)
        if self.free:
            tables = grammar.free_tables(vocabulary, max(free_tokens or game.free_tokens, 2), thinking_tokens)
            automaton = Automaton(tables, {}, lambda *_: {})
        else:
            tables = grammar.form_tables(game.form, vocabulary, thinking_tokens)
            automaton = Automaton(tables, forms.choices(game.form), game.legal)
        super().__init__(vocabulary, automaton, self.prompts.rules, self.prompts.room)

    def speak(
        self,
        backbone: Backbone,
        adapter: Adapter,
        observations: Any,
        said: Reply,
        active: Bool[Array, "G"],
        keys: PRNGKeyArray,
        temperature: Array | float,
        rules: KVCache,
        rules_ready: Array | bool,
        keep_store: bool = False,
        read: bool = True,
    ) -> Generation:
        """As `write`, to G observations. Without `read`, the replies are left for `parsed` and `understood`."""
        with jax.named_scope("prompts"):
            prompts, lengths = jax.vmap(self.prompts.tokens)(observations, said)
        allowed = self._allowed(observations, keys.shape[1])
        asked = prompts, lengths * active, allowed, keys, temperature, rules, rules_ready, keep_store
        tree, samples, cursors, rules, store = self.write(backbone, adapter, *asked)
        spoken = Generation(tree, samples, None, None, rules, store)  # type: ignore[arg-type]
        return self.understood(spoken, observations, self._read(samples, cursors)) if read else spoken

    def understood(self, spoken: Generation, observations: Any, replies: Reply) -> Generation:
        allowed = self._allowed(observations, spoken.tree.replies.shape[1])
        return spoken._replace(replies=replies, valid=jax.vmap(self.game.is_valid)(allowed, replies))

    def parsed(self, tokens: Any, lengths: Any) -> Reply:
        """Free replies, on the host."""
        form, texts = self.game.form, map(self.text, np.asarray(tokens), np.asarray(lengths))
        read = (parsing.to_reply(form, self.game.parse(text), self.vocabulary.message_ids) for text in texts)
        return stack(read)

    def _allowed(self, observations: Any, size: int) -> Any:
        return jax.tree.map(lambda x: jnp.repeat(x, size, axis=0), jax.vmap(self.game.allowed)(observations))

    def _read(self, samples: Samples, cursors: Any) -> Reply:
        form, vocabulary = self.game.form, self.vocabulary
        if not self.free:
            return jax.vmap(lambda cursor: self.automaton.reply(form, vocabulary.message_bytes, cursor))(cursors)
        rows = len(samples.lengths)
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape), x.dtype), forms.silence(form))
        return jax.pure_callback(self.parsed, shapes, samples.tokens, samples.lengths)
