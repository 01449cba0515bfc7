"""Games in which a client has one seat. All clients share one `Table`, and each keeps its own `Turn`."""

import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxrl_games.data.feeds import Stored
from jaxrl_games.data.reading import DataSet
from jaxrl_games.games import gameplay, registry
from jaxrl_games.games.gameplay import Match
from jaxrl_games.games.protocol import check_seat
from jaxrl_games.policies.matchup import Matchup, MatchupOptions, trained_setting
from jaxrl_games.policies.players import Moves
from jaxrl_games.policies.text_players import RetokenizedPlayer
from jaxrl_games.runtime import seeds
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.runtime.trees import select, unstack
from jaxrl_games.text import forms, parsing, templates
from jaxrl_games.text.forms import Reply
from jaxrl_games.text.retokenize import Words

MOST_SEED = 2**64 - 1  # too many to search for the one that deals what a client has seen
MOST_DEALS = 100  # in a row that end before the client's first turn


class Sight(NamedTuple):
    """How a game stands for the client."""

    observation: Any
    said: Reply
    allowed: Any
    acting: Array  # by seat
    outcome: dict[str, Array]


class Turn(NamedTuple):
    """A game at one of the client's turns, or at its end. It is never changed, so a step that fails leaves it whole."""

    match: Match
    seat: int
    key: PRNGKeyArray
    words: Words  # the tokens of this game's messages
    sight: Sight

    @property
    def done(self) -> bool:
        return not self.sight.acting.any()

    @property
    def earned(self) -> float:
        return float(self.match.earned[self.seat])

    @property
    def outcome(self) -> dict[str, float]:
        """Nothing until the end, since a result may depend on what is hidden."""
        results = self.sight.outcome if self.done else {}
        return {name: float(value) for name, value in results.items() if np.isfinite(value)}


class Table:
    def __init__(
        self, terms: MatchupOptions, seat: int | Literal["all"] | None = None, data: Path | None = None
    ) -> None:
        """The policy of `terms` takes the other seats. If it is "", the game's usual bot does."""
        matchup = Matchup.of(terms, [terms.policy or "bot:"])
        rules = self._rules = matchup.game.rules
        self.name, self.opponents = matchup.name, terms.policy or f"bot:{rules.default_bot}"
        # Where only one side of a game is trained, a checkpoint keeps that side.
        usual = matchup.game.seats % rules.num_players if trained_setting(terms.policy or "bot:", matchup.name) else 0
        self._seat = seat if seat is not None else "all" if rules.duplicate or data else usual
        check_seat(self._seat, rules.num_players)
        if terms.policy and rules.num_players == 1:
            raise UsageError("This game has only one seat. Leave out --opponents.")
        far_side = self._seat in range(matchup.game.seats, rules.num_players)
        whole = registry.configure(
            matchup.name, matchup.options, terms.system_prompt
        )  # a run's own prompt may hold no rules
        self.game, self._feed = whole.for_seat(int(far_side)), None
        if data:
            (stored := DataSet(data)).check_game(self.name, rules)
            self._feed, self._positions = Stored(self.game, stored, 0), stored.summary.examples["train"]
        self._opponent = matchup.player(self.opponents, int(not far_side))
        self._lock = threading.Lock()  # a data set's reader, or a player that writes, serves one game at a time
        self._begin, self._look, self._step = jax.jit(self._beginning), jax.jit(self._looked), jax.jit(self._stepped)
        self._crowd, self._silence = jax.jit(self._for_the_others), forms.silence(self.game.form)
        self._idle: Moves | None = None

    def start(self, seed: int) -> Turn:
        """The client's first turn. A game that ends before it is dealt again."""
        for deal in range(MOST_DEALS):
            state, seat = None, seed % self.game.seats
            if self._feed:
                with self._lock:
                    batch = self._feed.batch("train", (seed + deal) % self._positions, 1)
                state, seat = unstack(jax.device_get((batch.state, batch.seat)), 0)
            seat = int(seat if self._seat == "all" else self._seat)
            match, key = self._begin(np.array([*divmod(seed, 2**32), deal], np.uint32), state)
            if not (turn := self._until_due(self._turn(match, seat, key, Words()))).done:
                return turn
        raise UsageError(f"Against {self.opponents}, games end before seat {seat} has a turn. Change one of the two.")

    def play(self, turn: Turn, text: str) -> tuple[Turn, bool]:
        """The client's next turn, and whether its reply was readable and legal. If not, it pays the game's penalty."""
        reply = parsing.to_reply(self.game.form, self.game.parse(text), turn.words.message_ids)
        after, valid = self._advanced(turn, reply)
        return self._until_due(after), valid

    def prompt(self, turn: Turn) -> str:
        parts = self.game.prompt(turn.sight.observation, turn.sight.said, rivals_write=True)
        return templates.to_text(parts, turn.words.decode)

    def _until_due(self, turn: Turn) -> Turn:
        while not (turn.done or turn.sight.acting[turn.seat]):
            turn = self._advanced(turn, self._silence)[0]
        return turn

    def _advanced(self, turn: Turn, reply: Reply) -> tuple[Turn, bool]:
        if self._idle is None:  # this also compiles the opponents, even if none of them is due
            self._idle = self._others_moves(turn, asked=False)
        moves = self._others_moves(turn) if np.delete(turn.sight.acting, turn.seat).any() else self._idle
        match, key, valid = self._step(turn.match, turn.seat, turn.key, reply, moves)
        return self._turn(match, turn.seat, key, turn.words), bool(valid)

    def _turn(self, match: Match, seat: int, key: PRNGKeyArray, words: Words) -> Turn:
        match = jax.device_get(match)  # host arrays have no weak types, which would compile everything twice
        return Turn(match, seat, key, words, jax.device_get(self._look(match, seat)))

    def _others_moves(self, turn: Turn, asked: bool = True) -> Moves:
        matches, seats, keys = self._crowd(turn.match, turn.seat, turn.key)
        with self._lock if self._opponent.codec else nullcontext():
            return jax.device_get(
                RetokenizedPlayer(self._opponent, self.game, turn.words)(matches, seats, keys, asked)[0]
            )

    def _beginning(self, numbers: Array, recorded: Any) -> tuple[Match, PRNGKeyArray]:
        key = seeds.stream(0, "serving")
        for number in numbers:
            key = jax.random.fold_in(key, number)
        for_start, for_play = jax.random.split(key)
        state = self._rules.init(for_start) if recorded is None else self._rules.reshuffled(recorded, for_start)
        return gameplay.at_state(self.game, state), for_play

    def _looked(self, match: Match, seat: Array) -> Sight:
        observation, said = self._rules.observe(match.state, seat), gameplay.reminded(self.game, match, seat).said
        outcome = {name: values[seat] for name, values in self._rules.outcome(match.state).items()}
        return Sight(observation, said, self.game.allowed(observation), self._rules.acting(match.state), outcome)

    def _others(self, seat: Array) -> Array:
        return (seat + jnp.arange(1, self._rules.num_players)) % self._rules.num_players

    def _for_the_others(self, match: Match, seat: Array, key: PRNGKeyArray) -> tuple[Match, Array, PRNGKeyArray]:
        """A batch with a row for each of the other seats."""
        seats = self._others(seat)
        copies = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(seats), *x.shape)), match)
        return copies, seats, seeds.keys(jax.random.split(key, 3)[2], len(seats))

    def _stepped(
        self, match: Match, seat: Array, key: PRNGKeyArray, reply: Reply, moves: Moves
    ) -> tuple[Match, PRNGKeyArray, Array]:
        def by_seat(own: Array, others: Array) -> Array:
            return jnp.roll(jnp.concatenate([jnp.asarray(own, others.dtype)[None], others]), seat, 0)

        game, (key, for_chance, _) = self.game, jax.random.split(key, 3)
        actions, replies = jax.tree.map(by_seat, (game.to_action(reply), reply), (moves.actions, moves.replies))
        said = jax.vmap(select)(self._rules.acting(match.state), replies, match.said)
        valid = game.is_valid(game.allowed(self._rules.observe(match.state, seat)), reply)
        return gameplay.step(self._rules, match._replace(said=said), actions, for_chance), key, valid
