"""Scoring replies to single positions by the game's own reward terms."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, PyTree

from eval import bounds, statistics
from eval.bounds import TOTAL
from eval.schema import Metrics
from jaxrl_games.data.feeds import Feed
from jaxrl_games.data.reading import Split
from jaxrl_games.games import gameplay, positions
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.policies.players import ModelPlayer, Moves, Player, batch_size
from jaxrl_games.records.protocol import Position
from jaxrl_games.runtime import seeds
from jaxrl_games.runtime.errors import UsageError

PLAYOUTS = 256  # for each move of a position whose source does not rate it
VALUE_PLAYOUTS = 32  # fewer will do, since their noise does not bias a mean value
Scores = dict[str, np.ndarray]
"""By term, a value for each position."""


def check(game: TextGame) -> None:
    if not game.reply_terms + game.move_terms:
        raise UsageError("This game has no rewards that judge a single reply, so positions cannot be scored. Give 0.")


class PositionScorer:
    """The same positions, appraised once, for every player."""

    def __init__(self, game: TextGame, feed: Feed, split: Split, count: int) -> None:
        check(game)
        self.game, self.count, self.size = game, count, batch_size(count, ModelPlayer.rows)
        appraise = jax.jit(lambda batch, keys: positions.appraised(game, batch, keys, PLAYOUTS))
        value = jax.jit(lambda at, keys: positions.move_values(game, at.state, at.seat, keys, VALUE_PLAYOUTS))
        self.games = feed.games(split, count)  # which game each position is from
        self.batches = []
        for index in range(-(-count // self.size)):
            keys = seeds.keys(feed.key(split, index), 3, self.size)
            batch = appraise(feed.batch(split, index, self.size), keys[0])
            self.batches.append((batch, value(batch, keys[0]), keys[1:]))
        self._seat = jax.jit(jax.vmap(partial(gameplay.joined, game)))
        self._remember = jax.jit(jax.vmap(self._remembering))
        self._judge = jax.jit(jax.vmap(self._judged))

    def score(self, player: Player, on_progress: Callable[[float], None] = lambda count: None) -> Scores:
        """A model that goes by its own memory first answers the seat's previous turn, given the engine's."""
        writes, scores = player.codec is not None, []
        for index, (batch, values, (for_before, for_now)) in enumerate(self.batches):
            matches, asked = self._seat(batch.state, batch.seat), index * self.size + np.arange(self.size) < self.count
            if getattr(player, "own_memory", False) and self.game.remembers:
                before, _ = player(self._seat(batch.earlier, batch.seat), batch.seat, for_before, asked)
                matches = self._remember(matches, batch, before)
            scores.append(self._judge(batch, values, player(matches, batch.seat, for_now, asked)[0]))
            on_progress(min(self.size, self.count - index * self.size))
        joined = self._joined(scores)
        if not writes:
            return {term: joined[term] for term in self.game.move_terms + self.game.value_terms}
        shares = [each for term, each in joined.items() if term not in self.game.value_terms]
        return joined | ({TOTAL: np.sum(shares, 0)} if len(shares) > 1 else {})

    def baselines(self) -> dict[str, Scores]:
        """Replies that take no thought, reference points for moves, and the moves that the source made."""
        game = self.game

        def measured(at: Position, values: PyTree[Array]) -> dict[str, dict[str, Array]]:
            known = game.rules.observe(at.state, at.seat), game.truth(at.state, at.seat)
            idle = {name: game.judge_reply(*known, reply) for name, reply in game.idle_replies(known[0]).items()}
            found = idle | game.move_baselines(at.appraisal)
            for name, terms in game.value_baselines(known[0], values).items():
                found[name] = found.get(name, {}) | terms
            as_played = game.judge_move(at.appraisal, at.action) | game.judge_value(values, at.action)
            return found | {"as played": as_played}

        measure = jax.jit(jax.vmap(measured))
        joined = self._joined([measure(at, values) for at, values, _ in self.batches])
        return {name: scores for name, scores in joined.items() if scores}

    def estimates(self, scores: Scores) -> Metrics:
        """Positions of one recorded game are not independent, so the intervals count games."""
        return statistics.estimates(scores, self.games, bounds.of_game(self.game), len(np.unique(self.games)))

    def _joined(self, batches: list) -> dict:
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: self.count], *batches)

    def _remembering(self, match: gameplay.Match, at: Position, before: Moves) -> gameplay.Match:
        return match._replace(said=gameplay.heard(match.said, at.seat, before.replies, at.has_earlier))

    def _judged(self, at: Position, values: PyTree[Array], moves: Moves) -> dict[str, Array]:
        known = self.game.rules.observe(at.state, at.seat), self.game.truth(at.state, at.seat)
        said = self.game.judge_reply(*known, moves.replies)
        return said | self.game.judge_move(at.appraisal, moves.actions) | self.game.judge_value(values, moves.actions)
