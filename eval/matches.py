"""Playing whole games. A game's chance depends on the seed and the number of its deal alone, whoever plays it."""

from collections.abc import Callable
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from eval.recordings import Recording, Step, first_rows
from jaxrl_games.games import gameplay
from jaxrl_games.games.gameplay import Match
from jaxrl_games.games.protocol import Forecast, TextGame
from jaxrl_games.policies.endpoints import EndpointError
from jaxrl_games.policies.players import Moves, Player, batch_size
from jaxrl_games.runtime import seeds
from jaxrl_games.text.forms import Reply

PLAYER = ""  # the name under which the player's own replies are judged


class Results(NamedTuple):
    seats: np.ndarray  # per game
    deals: np.ndarray
    scores: dict[str, np.ndarray]  # per game, for that seat: the reward and the game's outcomes
    judged: dict[str, dict[str, np.ndarray]]  # for PLAYER and each idle reply, by term: the mean over a game's turns
    valid: np.ndarray  # per decision
    readable: np.ndarray
    cut_off: np.ndarray
    forecasts: dict[str, Forecast]
    dealt: np.ndarray  # the deal in which each decision was made
    others_valid: np.ndarray  # per decision of the other seats
    recordings: list[Recording]  # of the first games, as many as were asked for
    failure: EndpointError | None = None  # what ended play early; then only the finished games are here


class Referee:
    def __init__(self, game: TextGame, opponent: Player | None, purpose: seeds.Purpose = "evaluation") -> None:
        """Without an opponent, the player takes every seat."""
        self.game, self.opponent, self.purpose = game, opponent, purpose
        # Where no words pass between seats, the others keep their replies apart, and may use another form.
        self._others_game = opponent.game if opponent and not game.relays else None
        self._begin, self._view = jax.jit(jax.vmap(self._beginning, (None, 0))), jax.jit(jax.vmap(self._look))
        self._step = jax.jit(jax.vmap(self._stepped))

    def play(
        self,
        player: Player,
        seats: np.ndarray,
        seed: int,
        deals: np.ndarray | None = None,
        on_progress: Callable[[float], None] = lambda games: None,
        record: int = 0,
    ) -> Results:
        """One game for each of `seats`, by default each on its own deal, in equal batches that compile once.

        The first `record` games are recorded. If an endpoint fails before any game has ended, its error is raised.
        """
        count, deals = len(seats), np.arange(len(seats)) if deals is None else deals
        size = batch_size(count, min(player.rows, (self.opponent or player).rows))
        batches: list[Results] = []
        for start in range(0, count, size):
            numbers, wanted = np.arange(start, start + size) % count, min(size, count - start)
            begun = self._begin(seeds.stream(seed, self.purpose), deals[numbers])
            recorded = min(max(record - start, 0), wanted)
            try:
                batch = self._play_batch(player, begun, seats[numbers], deals[numbers][:wanted], recorded, on_progress)
                failure = batch.failure
                batches.append(batch._replace(failure=None))
            except EndpointError as error:
                if not batches:
                    raise
                failure = error
            if failure:
                break
        recordings = [recording for batch in batches for recording in batch.recordings]
        joined = jax.tree.map(lambda *parts: np.concatenate(parts), *(each._replace(recordings=[]) for each in batches))
        scores = {name: joined.scores[name] for name in batches[0].scores}  # in the game's order
        return joined._replace(scores=scores, recordings=recordings, failure=failure)

    def _play_batch(
        self,
        player: Player,
        begun: tuple[Match, Reply | None, PRNGKeyArray],
        seats: np.ndarray,
        deals: np.ndarray,
        recorded: int,
        on_progress: Callable[[float], None],
    ) -> Results:
        wanted = len(deals)  # the other rows only fill the batch
        rules, kept, (matches, apart, keys) = self.game.rules, (np.arange(wanted), seats[:wanted]), begun
        first, steps = first_rows(matches.state, recorded) if recorded else None, list[Step]()
        moves: list[Any] = [None] * rules.num_players
        decisions, shown, failure, asked = [], 0.0, None, np.arange(len(seats)) < wanted
        while True:
            keys, for_chance, for_seats, on_device, outcome = self._view(matches, keys, seats)
            if not (acting := np.asarray(on_device)).any():
                break
            try:
                for offset, for_seat in enumerate(for_seats):
                    at, mover = (seats + offset) % len(moves), self.opponent if offset and self.opponent else player
                    if moves[offset] is None or acting[np.arange(len(at)), at].any():  # else its old moves are ignored
                        view = matches._replace(said=apart) if offset and apart is not None else matches
                        moves[offset], written = mover(view, at, for_seat, asked)
                        if not offset:
                            transcript = written
            except EndpointError as error:
                if acting[:wanted].any(-1).all():
                    raise
                failure = error
                break
            before, acted = matches, acting[kept]
            others = [
                (acting[kept[0], (kept[1] + offset) % len(moves)], moves[offset].valid[:wanted])
                for offset in range(1, len(moves))
            ]
            matches, apart, judged = self._step(matches, apart, seats, moves, for_chance)
            noted = *judged, moves[0].valid, moves[0].replies.readable, moves[0].cut_off
            decisions.append((acted, jax.tree.map(lambda x: np.asarray(x)[:wanted], noted), np.array(others)))
            if recorded:
                gained = (np.asarray(matches.earned) - np.asarray(before.earned))[kept]
                steps.append(Step(*first_rows((acted, moves[0].actions, gained, matches.state), recorded), transcript))  # type: ignore[call-arg]
            advance = min(acted.sum() / rules.max_decisions, wanted - shown)
            shown += advance
            on_progress(advance)
        on_progress(wanted - shown)
        scores = {name: np.asarray(values)[kept] for name, values in {"reward": matches.earned, **outcome}.items()}
        noted = jax.tree.map(lambda *steps: np.stack(steps), *decisions)
        recordings = [Recording(row, first, steps) for row in range(recorded)]
        return _gathered(kept[1], deals, scores, noted, recordings, ~acting[:wanted].any(-1))._replace(failure=failure)

    def _beginning(self, stream: PRNGKeyArray, number: Array) -> tuple[Match, Reply | None, PRNGKeyArray]:
        for_start, for_play = jax.random.split(jax.random.fold_in(stream, number))
        match = gameplay.new_match(self.game, for_start)
        return match, gameplay.at_state(self._others_game, match.state).said if self._others_game else None, for_play

    def _look(self, match: Match, key: PRNGKeyArray, seat: Array) -> tuple[Any, ...]:
        """The keys of the next step, listed from the player's seat onwards, and how the game stands."""
        rules, (key, for_chance, for_seats) = self.game.rules, jax.random.split(key, 3)
        by_seat = [jax.random.fold_in(for_seats, (seat + i) % rules.num_players) for i in range(rules.num_players)]
        return key, for_chance, by_seat, rules.acting(match.state), rules.outcome(match.state)

    def _stepped(
        self, match: Match, apart: Reply | None, seat: Array, moves: list[Moves], key: PRNGKeyArray
    ) -> tuple[Match, Reply | None, Any]:
        game = self.game
        acting, observation = game.rules.acting(match.state), game.rules.observe(match.state, seat)
        replies = {PLAYER: moves[0].replies} | game.idle_replies(observation)
        truth = game.truth(match.state, seat)
        judged = {name: game.judge_reply(observation, truth, reply) for name, reply in replies.items()}
        for offset, move in enumerate(moves):
            at = (seat + offset) % len(moves)
            if offset and apart is not None:
                apart = gameplay.heard(apart, at, move.replies, acting[at])
            else:
                match = match._replace(said=gameplay.heard(match.said, at, move.replies, acting[at]))
        actions = jax.tree.map(lambda *values: jnp.roll(jnp.stack(values), seat, 0), *(move.actions for move in moves))
        return gameplay.step(game.rules, match, actions, key), apart, (judged, game.forecasts(truth, moves[0].replies))


def _gathered(
    seats: np.ndarray, deals: np.ndarray, scores: dict[str, np.ndarray], noted: Any, recordings: list, ended: Any
) -> Results:
    """The games that have ended, from what was `noted` at each step."""
    acted, (judged, forecasts, *of_replies), others = noted
    acted, (others_acted, others_valid) = acted & ended, np.moveaxis(others, 2, 0)

    def mean(values: np.ndarray) -> np.ndarray:  # NaN for a game that asked the seat nothing
        asked = acted & ~np.isnan(values)
        return values.sum(0, where=asked) / np.where(asked.any(0), asked.sum(0), np.nan)

    by_game = jax.tree.map(lambda x: x[ended], (seats, deals, scores, jax.tree.map(mean, judged)))
    by_decision = jax.tree.map(lambda x: x[acted], (*of_replies, forecasts, np.broadcast_to(deals, acted.shape)))
    results = Results(*by_game, *by_decision, others_valid[others_acted & ended], list(compress(recordings, ended)))  # type: ignore[call-arg]
    return results._replace(scores={name: results.scores[name] for name in scores})
