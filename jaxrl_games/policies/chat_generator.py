"""A model's free replies to chats that come as text, in batches of one shape."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxrl_games.games.external.driver import Question
from jaxrl_games.games.external.environment import ExternalGame
from jaxrl_games.generation.generator import Generation, Generator, Prompts
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.text.automaton import Automaton
from jaxrl_games.text.tokenizer import Chat, Vocabulary
from models.backbone import Adapter, Backbone

GAP = "\n[...]\n"


class Answered(NamedTuple):
    generation: Generation  # its tree and samples are on the host
    replies: dict[int, str]  # by row, without their thinking
    shortened: int  # prompts that did not fit


class ChatGenerator(Generator):
    def __init__(self, game: ExternalGame, vocabulary: Vocabulary, free_tokens: int, thinking_tokens: int) -> None:
        self.thinking = thinking_tokens > 0
        system = {"role": "system", "content": game.system_prompt}
        one, other = (vocabulary.chat_ids([system, {"role": "user", "content": x}], self.thinking) for x in "a1")
        shared = next(at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
        automaton = Automaton.free(vocabulary, free_tokens or game.free_tokens, thinking_tokens)
        # The last shared token stays with the prompt, since it may merge with what follows.
        super().__init__(vocabulary, automaton, np.array(one[: shared - 1], np.int32), game.prompt_tokens)
        added = (token.content for token in vocabulary.tokenizer.added_tokens_decoder.values())
        marks = [re.escape(mark) for mark in added if len(mark) > 1 and not mark.isspace()]
        self._mark = re.compile(f"(?={'|'.join(marks) or '(?!)'})(.)", re.DOTALL)
        self._generate = jax.jit(Generator.generate, static_argnums=0)

    def answer(
        self,
        weights: tuple[Backbone, Adapter],
        questions: Mapping[int, Question],
        keys: PRNGKeyArray,
        temperature: float,
        earlier: Answered | None,
    ) -> Answered:
        """`keys` has one for each game. `earlier` may be what the last call with the same weights returned."""
        backbone, adapter = weights
        tokens = np.zeros((len(keys), self.room), np.int32)
        lengths, numbers, shortened = np.zeros((3, len(keys)), np.int32)
        for row, question in questions.items():
            ids, shortened[row] = self.prompt_ids(question.chat)
            tokens[row, : len(ids)] = ids
            lengths[row] = len(ids)
            numbers[row] = question.number
        keys = jax.vmap(jax.random.fold_in)(keys, numbers)
        prompts = Prompts(jnp.asarray(tokens), jnp.asarray(lengths), None, keys[:, None])
        system = earlier.generation.system if earlier else self.empty_system(backbone)
        made = self._generate(
            self, backbone, adapter, prompts, temperature, jax.device_put(system, backbone.replicated)
        )
        made = made._replace(tree=jax.device_get(made.tree), samples=jax.device_get(made.samples))
        replies = {row: self.after_thinking(made.samples.tokens[row], made.samples.lengths[row]) for row in questions}
        return Answered(made, replies, int(shortened.sum()))

    def prompt_ids(self, chat: Chat) -> tuple[list[int], bool]:
        """The ids after `system_ids`, and whether the chat had to lose its oldest turns or its text's middle."""
        system, *others = chat
        others = [each | {"content": self._mark.sub(r"\1 ", each["content"])} for each in others]  # no control tokens
        text = others[-1]["content"]
        kept = len(others[-1]["content"])
        cut = False
        while (
            len(ids := self.vocabulary.chat_ids([system, *others], self.thinking)[len(self.system_ids) :]) > self.room
        ):
            if not kept:
                raise UsageError(f"The option prompt_tokens, {self.room}, leaves no room for an observation.")
            cut = True
            if len(others) > 1:
                others = others[2:]
            else:
                kept = int(0.95 * kept * self.room / len(ids))
                others = [others[0] | {"content": text[: kept // 2] + GAP + text[len(text) - kept // 2 :]}]
        return ids, cut

    def after_thinking(self, tokens: Array, length: Array) -> str:
        if not self.thinking:
            return self.text(tokens, length)
        ids = np.asarray(tokens)[:length].tolist()
        closing = self.vocabulary.thought_marks[1]
        after = ids[ids.index(closing[0]) + len(closing) :] if closing[0] in ids else []
        return self.text(np.array(after), len(after))
