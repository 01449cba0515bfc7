"""A game's prompts for one tokenizer: the fixed opening as ids, and the rest built on the device."""

import jax
import numpy as np
from jaxtyping import Array

from envs_jax.protocol import Observation
from jaxrl_games.games import gameplay
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.text import templates
from jaxrl_games.text.forms import Reply
from jaxrl_games.text.tokenizer import Vocabulary

PLACEHOLDER = "JAXRLUSERMESSAGE"
CHECKED_STATES = 8


class PromptBuilder:
    def __init__(self, game: TextGame, vocabulary: Vocabulary, rivals_write: bool, thinking: bool = False) -> None:
        self.game = game
        self.vocabulary = vocabulary
        self.rivals_write = rivals_write
        self.thinking = thinking
        try:
            opening, self._closing = vocabulary.render(game.chat(PLACEHOLDER), thinking=thinking).split(PLACEHOLDER)
        except Exception as error:  # a chat template may raise anything
            raise UsageError(f"This model's chat template cannot hold a system and a user message ({error}).") from None
        self.system_ids = np.array(vocabulary.encode(opening), np.int32)
        self.tokens = jax.jit(self._tokens)
        self.room = self._verify()

    def text(self, observation: Observation, said: Reply) -> str:
        """The user message."""
        return templates.to_text(self.game.prompt(observation, said, self.rivals_write), self.vocabulary.decode)

    def decoded(self, tokens: Array) -> str:
        """The user message, from the ids that follow `system_ids`."""
        return self.vocabulary.decode(tokens[: len(tokens) - len(self.vocabulary.piece(self._closing))])

    def _tokens(self, observation: Observation, said: Reply) -> tuple[Array, Array]:
        """The ids that follow `system_ids`, and their count."""
        parts = self.game.prompt(observation, said, self.rivals_write)
        return templates.to_tokens([*parts, self._closing], self.vocabulary)

    def _verify(self) -> int:
        """Compare with the tokenizer on a few states, and return the size of the buffer."""
        views = gameplay.random_views(self.game, jax.random.key(0), CHECKED_STATES)
        for view in views:
            tokens, length = jax.device_get(self.tokens(*view))
            expected = self.vocabulary.chat_ids(self.game.chat(self.text(*view)), self.thinking)
            if [*self.system_ids, *tokens[:length]] != expected:
                raise UsageError(
                    "This tokenizer merges tokens across the prompt's pieces, so prompts built on the device "
                    "would differ from its own.\nUse another model, such as HuggingFaceTB/SmolLM2-135M-Instruct."
                )
        return len(tokens)
