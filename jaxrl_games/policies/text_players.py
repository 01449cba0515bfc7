"""Players that exchange text on the host: an endpoint, and any player with a tokenizer or a form of its own."""

from collections import Counter
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envs_jax.protocol import Observation
from jaxrl_games.games import gameplay
from jaxrl_games.games.gameplay import Match
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.policies import reply_causes
from jaxrl_games.policies.endpoints import Client, EndpointError
from jaxrl_games.policies.failed_replies import Cause, Tally, Written
from jaxrl_games.policies.players import Asked, Moves, Player, Seats, Transcript, transcribed
from jaxrl_games.runtime.trees import stack, unstack
from jaxrl_games.text import parsing, retokenize, templates
from jaxrl_games.text.forms import Reply
from jaxrl_games.text.retokenize import Codec, ReplyFormat, Words


class EndpointPlayer:
    """Nothing masks its replies, so they are parsed as under free decoding."""

    def __init__(self, game: TextGame, client: Client, own_memory: bool = True) -> None:
        self.game = game
        self.client = client
        self.own_memory = own_memory
        self.codec = Words()
        self.tally: Tally = Counter()
        self.rows = client.limits.concurrency  # more would only leave more games unfinished if the server died
        self._look = jax.jit(jax.vmap(self._view))
        self._play = jax.jit(jax.vmap(self._move))

    def __call__(
        self, matches: Match, seats: Seats, keys: PRNGKeyArray, asked: Asked = True
    ) -> tuple[Moves, Transcript]:
        game = self.game
        observations, said, due = jax.device_get(self._look(matches, seats))
        rows = np.flatnonzero(due & asked).tolist()
        prompts = {row: self._prompt(unstack(observations, row), unstack(said, row)) for row in rows}
        try:
            answers = dict(zip(rows, self.client.complete(list(map(game.chat, prompts.values()))), strict=True))
        except EndpointError as error:
            self.tally[error.cause] += 1
            raise
        texts, written = zip(*(answers.get(row, Written("", Cause.NONE)) for row in range(len(due))), strict=True)
        replies = stack(parsing.to_reply(game.form, game.parse(text), self.codec.message_ids) for text in texts)
        moves, judged = self._play(observations, replies, np.array(written, np.int32))
        causes = list(map(Cause, judged.tolist()))
        self.tally.update(causes[row] for row in rows)
        return moves, lambda row: transcribed(prompts[row], texts[row], causes[row])

    def _move(self, observation: Observation, reply: Reply, written: Array) -> tuple[Moves, Array]:
        move = Moves.of(self.game, observation, reply)._replace(cut_off=written == Cause.CUT_OFF.value)
        return move, reply_causes.judged(written, reply.readable, move.valid)

    def _prompt(self, observation: Observation, said: Reply) -> str:
        return templates.to_text(self.game.prompt(observation, said, rivals_write=True), self.codec.decode)

    def _view(self, match: Match, seat: Array) -> tuple[Observation, Reply, Array]:
        said = gameplay.reminded(self.game, match, seat, self.own_memory).said
        return self.game.rules.observe(match.state, seat), said, gameplay.is_due(self.game.rules, match, seat)


class RetokenizedPlayer:
    """`player`, at a table whose replies have the form of `game` and the tokens of `codec`."""

    def __init__(self, player: Player, game: TextGame, codec: Codec) -> None:
        self.player = player
        self.game = game
        self.codec = codec
        self.rows = player.rows
        self.tally = player.tally
        table = ReplyFormat(game.form, codec)
        own = ReplyFormat(player.game.form, player.codec or codec)
        self._inwards = partial(retokenize.translated, source=table, target=own)
        self._outwards = partial(retokenize.translated, source=own, target=table)

    def __call__(
        self, matches: Match, seats: Seats, keys: PRNGKeyArray, asked: Asked = True
    ) -> tuple[Moves, Transcript]:
        moves, transcript = self.player(matches._replace(said=self._inwards(matches.said)), seats, keys, asked)
        return moves._replace(replies=self._outwards(moves.replies)), transcript
