"""Playing whole games. A game's chance depends on the seed and its number alone, whoever plays it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from eval.players import Moves, Player
from jaxrl_games import matchplay, seeds
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.matchplay import Match


class Results(NamedTuple):
    seats: np.ndarray  # per game
    scores: dict[str, np.ndarray]  # per game, for that seat: the reward and the game's outcomes
    valid: np.ndarray  # per decision
    cut_off: np.ndarray
    turns: list[list[dict[str, Any]]]  # per game, if it was recorded


class Referee:
    def __init__(self, game: TextGame, opponent: Player) -> None:
        self.game, self.opponent = game, opponent
        self._begin, self._view = jax.jit(jax.vmap(self._beginning, (None, 0))), jax.jit(jax.vmap(self._look))
        self._step = jax.jit(jax.vmap(self._stepped))

    def play(
        self,
        player: Player,
        seats: np.ndarray,
        seed: int,
        record: bool = False,
        on_progress: Callable[[float], None] = lambda games: None,
    ) -> Results:
        """One game for each of `seats`, in equal batches so that everything compiles once."""
        count = len(seats)
        size = math.ceil(count / math.ceil(count / min(player.rows, self.opponent.rows)))
        batches = []
        for start in range(0, count, size):
            numbers, wanted = np.arange(start, start + size), min(size, count - start)
            matches, keys = self._begin(seeds.stream(seed, "evaluation"), numbers)
            batches.append(self._play_batch(player, matches, keys, seats[numbers % count], wanted, record, on_progress))
        scores = {name: np.concatenate([batch.scores[name] for batch in batches]) for name in batches[0].scores}
        valid = np.concatenate([batch.valid for batch in batches])
        cut_off = np.concatenate([batch.cut_off for batch in batches])
        return Results(seats, scores, valid, cut_off, [turns for batch in batches for turns in batch.turns])

    def _play_batch(
        self,
        player: Player,
        matches: Match,
        keys: PRNGKeyArray,
        seats: np.ndarray,
        wanted: int,
        record: bool,
        on_progress: Callable[[float], None],
    ) -> Results:
        rules, kept = self.game.rules, (np.arange(wanted), seats[:wanted])
        turns: list[list[dict[str, Any]]] = [[] for _ in range(wanted)]
        valid, cut_off, shown = [], [], 0.0
        while True:
            keys, for_chance, for_seats, acting, outcome = self._view(matches, keys, seats)
            if not np.asarray(acting).any():
                break
            own, transcript = player(matches, seats, for_seats[0])
            others = [
                self.opponent(matches, (seats + offset) % rules.num_players, for_seats[offset])[0]
                for offset in range(1, rules.num_players)
            ]
            before, matches = matches, self._step(matches, seats, [own, *others], for_chance)
            acted = np.asarray(acting)[kept]
            valid.append(np.asarray(own.valid)[:wanted][acted])
            cut_off.append(np.asarray(own.cut_off)[:wanted][acted])
            if record:
                gained = (np.asarray(matches.earned) - np.asarray(before.earned))[kept]
                actions = jax.device_get(own.actions)
                for row in np.flatnonzero(acted).tolist():
                    action = self.game.describe(matchplay.unstack(actions, row))
                    turns[row].append({**transcript(row), "action": action, "reward": float(gained[row])})
            advance = min(acted.sum() / rules.max_decisions, wanted - shown)
            shown += advance
            on_progress(advance)
        on_progress(wanted - shown)
        scores = {name: np.asarray(values)[kept] for name, values in {"reward": matches.earned, **outcome}.items()}
        return Results(kept[1], scores, np.concatenate(valid), np.concatenate(cut_off), turns)

    def _beginning(self, stream: PRNGKeyArray, number: Array) -> tuple[Match, PRNGKeyArray]:
        for_start, for_play = jax.random.split(jax.random.fold_in(stream, number))
        return matchplay.new_match(self.game, for_start), for_play

    def _look(self, match: Match, key: PRNGKeyArray, seat: Array) -> tuple[Any, ...]:
        """The keys of the next step, listed from the player's seat onwards, and how the game stands."""
        rules, (key, for_chance, for_seats) = self.game.rules, jax.random.split(key, 3)
        by_seat = [jax.random.fold_in(for_seats, (seat + i) % rules.num_players) for i in range(rules.num_players)]
        return key, for_chance, by_seat, rules.acting(match.state), rules.outcome(match.state)

    def _stepped(self, match: Match, seat: Array, moves: list[Moves], key: PRNGKeyArray) -> Match:
        by_seat = jax.tree.map(lambda *values: jnp.roll(jnp.stack(values), seat, axis=0), *moves)
        acting = self.game.rules.acting(match.state)
        said = jax.vmap(matchplay.select)(acting, by_seat.replies, match.said)
        return matchplay.step(self.game.rules, match._replace(said=said), by_seat.actions, key)
