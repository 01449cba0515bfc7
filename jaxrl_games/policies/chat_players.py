"""A model or an endpoint as a player of a game that is not in JAX."""

from collections.abc import Mapping
from typing import Protocol

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxrl_games.games.external.driver import Question
from jaxrl_games.generation.data_parallel import rows_that_fit
from jaxrl_games.policies import long_chats
from jaxrl_games.policies.chat_generator import Answered, ChatGenerator
from jaxrl_games.policies.endpoints import Client, EndpointError
from jaxrl_games.policies.failed_replies import Cause, Written
from jaxrl_games.policies.loader import ModelPolicy
from jaxrl_games.policies.reply_log import Replies, ReplyLog
from jaxrl_games.text import parsing, retokenize
from jaxrl_games.text.tokenizer import Chat


class ChatPlayer(Protocol):
    log: ReplyLog

    def __call__(self, first_game: int, questions: Mapping[int, Question]) -> dict[int, str]:
        """The replies to a batch's questions, by row. Row 0 holds the game with the number `first_game`."""


class ModelChatPlayer:
    def __init__(
        self, generator: ChatGenerator, model: ModelPolicy, temperature: float, stream: PRNGKeyArray, rows: int
    ) -> None:
        generator.check_fits(model.backbone.config)
        tokens = generator.room + generator.automaton.tables.longest
        self.generator = generator.bound_memory(generator.micro_batch, rows_that_fit(model.backbone, tokens))
        self.model = model
        self.temperature = temperature
        self.log = ReplyLog()
        self._stream = stream
        self._rows = rows
        self._last: Answered | None = None

    def __call__(self, first_game: int, questions: Mapping[int, Question]) -> dict[int, str]:
        keys = jax.vmap(jax.random.fold_in, (None, 0))(self._stream, first_game + np.arange(self._rows))
        weights = self.model.backbone, self.model.adapter
        self._last = self.generator.answer(weights, questions, keys, self.temperature, self._last)
        return self.log.noted(questions, self._last.replies, first_game)

    def shown(self, question: Question) -> Chat:
        return self.generator.fitted(question, self.model.backbone.config)


class EndpointChatPlayer:
    def __init__(self, client: Client, prompt_tokens: int, beside: ModelChatPlayer | None) -> None:
        """An endpoint shows us no tokenizer. So its prompts are cut just as those of the model `beside` it are."""
        self.client = client
        self.log = ReplyLog()
        self._prompt_tokens = prompt_tokens
        self._beside = beside

    def __call__(self, first_game: int, questions: Mapping[int, Question]) -> dict[int, str]:
        chats = {row: self.shown(question) for row, question in questions.items()}
        try:
            answers = self.client.complete(list(chats.values()))
        except EndpointError as error:
            row, question = next(iter(questions.items()))
            self.log.causes[first_game + row, question.number] = error.cause
            raise
        written = dict(zip(chats, map(_without_thinking, answers), strict=True))
        shortened = sum(chats[row] != question.chat for row, question in questions.items())
        return self.log.noted(questions, Replies(written, shortened), first_game)

    def shown(self, question: Question) -> Chat:
        if self._beside:
            return self._beside.shown(question)
        if not self._prompt_tokens:
            return question.chat
        return long_chats.fitted(question, _words, self._prompt_tokens, may_cut_rules=True)


def _words(chat: Chat) -> int:
    """After the system message."""
    return sum(len(retokenize.WORD.findall(message["content"])) for message in chat[1:])


def _without_thinking(written: Written) -> Written:
    """The game would take a move that is only thought of as made, and might show the thought to other seats."""
    *thoughts, answer = parsing.THOUGHT_CLOSES.split(written.text)
    if parsing.THOUGHT_OPENS.match(answer.lstrip()):  # and it never closes
        answer = ""
    elif not thoughts:
        return written
    answer = answer.strip()
    return Written(answer, written.cause or (Cause.NONE if answer else Cause.ONLY_REASONING))
