"""Batches for SFT, as trees of token ids with one reply under each prompt."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree
from jinja2 import TemplateError

from jaxrl_games.data.feeds import Feed
from jaxrl_games.data.reading import DataSet, Split
from jaxrl_games.games import gameplay, positions
from jaxrl_games.generation.micro_batches import Tree
from jaxrl_games.policies.game_generator import GameGenerator
from jaxrl_games.records.protocol import Example, Position
from jaxrl_games.runtime import seeds
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.runtime.trees import unstack
from jaxrl_games.text.tokenizer import Vocabulary


class Lessons(Protocol):
    vocabulary: Vocabulary

    def batch(self, split: Split, index: int) -> Tree: ...

    def games(self, split: Split, count: int) -> np.ndarray:
        """For each of the first `count` examples, a number that those of the same game or chat share."""


class Moves:
    """The game's own prompts, with the engine's memory, and replies that make the moves of a bot or a record."""

    def __init__(self, generator: GameGenerator, feed: Feed, size: int, playouts: int) -> None:
        self.generator, self.vocabulary, self.feed = generator, generator.vocabulary, feed
        self.size, self.playouts = size, playouts
        self._width = generator.automaton.tables.longest
        self._look = jax.jit(self._looked)

    def batch(self, split: Split, index: int) -> Tree:
        prompts, seen = self._look(self.feed.batch(split, index, self.size), self.feed.key(split, index))
        seen = jax.device_get(seen)
        answers = (self.generator.game.answer(*unstack(seen, row)) for row in range(self.size))
        replies = [_reply(self.vocabulary, json.dumps(answer, ensure_ascii=False)) for answer in answers]
        self._width = max(self._width, *map(len, replies))  # a text may outrun its budget in the form
        return _tree(self.generator.builder.system_ids, prompts, _padded(replies, self._width))

    def games(self, split: Split, count: int) -> np.ndarray:
        return self.feed.games(split, count)

    def _looked(self, batch: Position, key: PRNGKeyArray) -> tuple[tuple[Array, Array], PyTree[Array]]:
        game = self.generator.game
        if game.answers_need_appraisal:
            batch = positions.appraised(game, batch, seeds.keys(key, self.size), self.playouts)
        observations = jax.vmap(game.rules.observe)(batch.state, batch.seat)
        matches = jax.vmap(partial(gameplay.joined, game))(batch.state, batch.seat)
        appraisal = batch.appraisal if game.answers_need_appraisal else None
        seen = observations, jax.vmap(game.truth)(batch.state, batch.seat), batch.action, appraisal
        return jax.vmap(self.generator.builder.tokens)(observations, matches.said), seen


class Chats:
    """A user's chats under the model's own template. The opening that all of them share is computed once a batch."""

    def __init__(self, vocabulary: Vocabulary, data: DataSet, size: int, seed: int, thinking: bool, context: int):
        self.vocabulary, self.data, self.size, self.seed, self.thinking = vocabulary, data, size, seed, thinking
        self._opening: list[int] = []
        self._room = self._width = 0
        for number, example in enumerate(data.every()):
            prompt, reply = self._tokens(example)
            if mark := vocabulary.special_in(message["content"] for message in json.loads(example["messages"])):
                raise UsageError(
                    f"{example['origin']} holds {mark}, which this model would read as a control token, not as text.\n"
                    "Take it out: the chat template adds those."
                )
            if len(prompt) + len(reply) > context:
                raise UsageError(
                    f"{example['origin']} takes {len(prompt) + len(reply)} tokens, but the model reads {context}.\n"
                    "Shorten it or take it out."
                )
            pairs = zip(self._opening if number else prompt, prompt[:-1], strict=False)
            self._opening = [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
            self._room, self._width = max(self._room, len(prompt)), max(self._width, len(reply))

    def batch(self, split: Split, index: int) -> Tree:
        examples = self.data.batch(split, index, self.size, self.seed, (0, 1))
        prompts, replies = zip(*map(self._tokens, examples), strict=True)
        shared = len(self._opening)
        rest = _padded([prompt[shared:] for prompt in prompts], self._room - shared)
        return _tree(self._opening, rest, _padded(replies, self._width))

    def games(self, split: Split, count: int) -> np.ndarray:
        examples = self.data.batch(split, 0, count, self.seed, (0, 1))
        return np.unique([example["origin"] for example in examples], return_inverse=True)[1]

    def _tokens(self, example: Example) -> tuple[list[int], Sequence[int]]:
        *before, last = json.loads(example["messages"])
        try:
            return self.vocabulary.chat_ids(before, self.thinking), _reply(self.vocabulary, last["content"])
        except TemplateError as error:
            raise UsageError(f"This model's chat template refuses {example['origin']}: {error}") from None


def _reply(vocabulary: Vocabulary, text: str) -> Sequence[int]:
    return *vocabulary.continuation(text), vocabulary.end_of_turn


def _padded(rows: Sequence[Sequence[int]], width: int) -> tuple[np.ndarray, np.ndarray]:
    tokens = np.array([[*row, *[0] * (width - len(row))] for row in rows], np.int32)
    return tokens, np.array([len(row) for row in rows], np.int32)


def _tree(opening: Sequence[int] | np.ndarray | Array, prompts: PyTree[Array], replies: PyTree[Array]) -> Tree:
    return Tree(jnp.asarray(opening, jnp.int32), *prompts, *(part[:, None] for part in replies))
