"""A game's prompts for one tokenizer: the fixed opening as ids, and the rest built on the device."""

import jax
import numpy as np
from jaxtyping import Array

from envs_jax.protocol import Observation
from jaxrl_games.games import gameplay
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.text import templates
from jaxrl_games.text.assembly import Assembly
from jaxrl_games.text.forms import Reply
from jaxrl_games.text.seams import Ids, Seams
from jaxrl_games.text.tokenizer import Vocabulary

CHECKED_STATES = 8
SHOWN_TOKENS = 4  # on each side of a difference


class PromptBuilder:
    _opening_ids: Ids  # the same in every state, and known once the prompt has been traced

    def __init__(self, game: TextGame, vocabulary: Vocabulary, rivals_write: bool, thinking: bool = False) -> None:
        self.game = game
        self.vocabulary = vocabulary
        self.rivals_write = rivals_write
        self.thinking = thinking
        frame = vocabulary.frame(game.chat, thinking)
        self._seams = Seams(vocabulary, frame)
        self.tokens = jax.jit(self._tokens)
        views = gameplay.random_views(game, jax.random.key(0), CHECKED_STATES)
        self.room = len(self.tokens(*views[0])[0])
        self.system_ids = np.array(self._opening_ids, np.int32)
        # The end of the template's opening is left out of `system_ids` if it may merge with the user message.
        self._before = vocabulary.decode(vocabulary.encode(frame.opening))[len(vocabulary.decode(self.system_ids)) :]
        self._after = vocabulary.decode(vocabulary.piece(frame.closing))
        for view in views:
            self._verify(*view)

    def text(self, observation: Observation, said: Reply) -> str:
        """The user message."""
        return templates.to_text(self.game.prompt(observation, said, self.rivals_write), self.vocabulary.decode)

    def decoded(self, tokens: Array) -> str:
        """The user message, from the ids that follow `system_ids`."""
        return self.vocabulary.decode(tokens).removeprefix(self._before).removesuffix(self._after)

    def _tokens(self, observation: Observation, said: Reply) -> tuple[Array, Array]:
        """The ids that follow `system_ids`, and their count."""
        assembly = Assembly(self.game.prompt(observation, said, self.rivals_write), self._seams)
        self._opening_ids = assembly.opening.ids
        return assembly.tokens()

    def _verify(self, observation: Observation, said: Reply) -> None:
        """The seams are right in every state. This finds a chat template or a tokenizer that rewrites the text."""
        tokens, length = jax.device_get(self.tokens(observation, said))
        built = [*self._opening_ids, *tokens[:length].tolist()]
        expected = self.vocabulary.chat_ids(self.game.chat(self.text(observation, said)), self.thinking)
        if built != expected:
            at = next(at for at in range(len(built) + 1) if built[: at + 1] != expected[: at + 1])
            near = slice(max(at - SHOWN_TOKENS, 0), at + SHOWN_TOKENS)
            ours, theirs = ([self.vocabulary.decode([id_]) for id_ in ids[near]] for ids in (built, expected))
            raise UsageError(
                f"The prompt's parts give the tokens {ours}, where this model's chat template and tokenizer give "
                f"{theirs}.\nReword the prompt there, or use a model that leaves the text as it is."
            )
