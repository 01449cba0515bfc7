"""A model's free replies to chats that come as text, in batches of one shape."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxrl_games.games.external.driver import Question
from jaxrl_games.games.external.environment import ExternalGame
from jaxrl_games.generation.generator import Generator
from jaxrl_games.generation.kv_cache import KVCache
from jaxrl_games.generation.micro_batches import Tree
from jaxrl_games.generation.sampler import Samples
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.text import grammar
from jaxrl_games.text.automaton import Automaton
from jaxrl_games.text.tokenizer import Chat, Vocabulary
from models.backbone import Adapter, Backbone

GAP = "\n[...]\n"


class Written(NamedTuple):
    tree: Tree
    samples: Samples
    replies: dict[int, str]  # by row, without their thinking
    shortened: int  # prompts that did not fit


class ChatGenerator(Generator):
    def __init__(self, outside: ExternalGame, vocabulary: Vocabulary, free_tokens: int, thinking_tokens: int) -> None:
        self.thinking = thinking_tokens > 0
        system = {"role": "system", "content": outside.system_prompt}
        one, other = (vocabulary.chat_ids([system, {"role": "user", "content": x}], self.thinking) for x in "a1")
        shared = next(at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
        tables = grammar.free_tables(vocabulary, max(free_tokens, 2), thinking_tokens)
        # The last shared token stays with the prompt, since it may merge with what follows.
        rules = np.array(one[: shared - 1], np.int32)
        super().__init__(vocabulary, Automaton(tables, {}, lambda *_: {}), rules, outside.prompt_tokens)
        added = (token.content for token in vocabulary.tokenizer.added_tokens_decoder.values())
        marks = [re.escape(mark) for mark in added if len(mark) > 1 and not mark.isspace()]
        self._mark = re.compile(f"(?={'|'.join(marks) or '(?!)'})(.)", re.DOTALL)
        self._compiled = jax.jit(Generator.write, static_argnums=0)

    def answer(
        self,
        weights: tuple[Backbone, Adapter],
        questions: Mapping[int, Question],
        keys: PRNGKeyArray,
        temperature: float,
        rules: KVCache | None,
    ) -> tuple[Written, KVCache]:
        """`keys` has one for each game. `rules` is None, or what an earlier call with the same weights returned."""
        prompts, lengths, shortened = np.zeros((len(keys), self.room), np.int32), np.zeros(len(keys), np.int32), 0
        numbers = np.array([questions[row].number if row in questions else 0 for row in range(len(keys))])
        keys = jax.vmap(jax.random.fold_in)(keys, numbers)
        for row, question in questions.items():
            ids, cut = self.prompt_ids(question.chat)
            prompts[row, : len(ids)], lengths[row], shortened = ids, len(ids), shortened + cut
        known = jax.device_put(self.no_rules(weights[0]) if rules is None else rules, weights[0].replicated)
        asked: Any = prompts, lengths, None, keys[:, None], temperature, known, np.array(rules is not None)
        tree, samples, _, rules, _ = self._compiled(self, *weights, *asked)
        tree, samples = jax.device_get((tree, samples))
        replies = {row: self.spoken(samples.tokens[row], samples.lengths[row]) for row in questions}
        return Written(tree, samples, replies, shortened), rules

    def prompt_ids(self, chat: Chat) -> tuple[list[int], bool]:
        """Those after the rules, and whether the chat was shortened: by its oldest turns, then by its text's middle."""
        system, *others = chat
        others = [each | {"content": self._mark.sub(r"\1 ", each["content"])} for each in others]  # no control tokens
        text, kept, cut = others[-1]["content"], len(others[-1]["content"]), False
        while len(ids := self.vocabulary.chat_ids([system, *others], self.thinking)[len(self.rules) :]) > self.room:
            if not kept:
                raise UsageError(f"The option prompt_tokens, {self.room}, leaves no room for an observation.")
            cut = True
            if len(others) > 1:
                others = others[2:]
            else:
                kept = int(0.95 * kept * self.room / len(ids))
                others = [others[0] | {"content": text[: kept // 2] + GAP + text[len(text) - kept // 2 :]}]
        return ids, cut

    def spoken(self, tokens: Array, length: Array) -> str:
        if not self.thinking:
            return self.text(tokens, length)
        ids, closing = np.asarray(tokens)[:length].tolist(), self.vocabulary.thought_marks[1]
        after = ids[ids.index(closing[0]) + len(closing) :] if closing[0] in ids else []
        return self.text(after, len(after))
