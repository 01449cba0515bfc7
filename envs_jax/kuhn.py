"""Kuhn poker: three cards, an ante of 1 each, and at most one bet of 1."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from envs_jax.protocol import Bot, Rules

PASS, BET = 0, 1  # facing a bet, these are a fold and a call
NO_MOVE = -1
MOST_MOVES = 3
MOST_STAKE = 2  # the ante and a bet
DEALS = np.array(list(permutations(range(3), 2)), np.int8)

# The chance of BET with a jack, a queen and a king: at the opening, after a check, after a bet, and after both.
CHANCES = {
    "random": [[1 / 2] * 3] * 4,
    "bet": [[1] * 3] * 4,
    "honest": [[0, 0, 1]] * 4,
    # Kuhn's equilibria (1950) are a family. In this one, seat 0 bets a jack a sixth of the time.
    "nash": [[1 / 6, 0, 1 / 2], [1 / 3, 0, 1], [0, 1 / 3, 1], [0, 1 / 2, 1]],
}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class State:
    cards: Int[Array, "2"]
    moves: Int[Array, "3"]  # in turn from seat 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Observation:
    seat: Int[Array, ""]
    card: Int[Array, ""]
    moves: Int[Array, "3"]

    @property
    def situation(self) -> Int[Array, ""]:
        """The row of CHANCES."""
        first, second, _ = self.moves
        return jnp.select([first == NO_MOVE, first == BET, second == BET], [0, 2, 3], 1)


@dataclass(frozen=True)
class Kuhn(Rules):
    """An action is PASS or BET, and anything else counts as PASS. The reward is the chips won."""

    num_players = 2
    max_decisions = 2
    max_steps = 3
    default_bot = "nash"
    duplicate = True

    @property
    def result_bounds(self) -> Mapping[str, tuple[float, float]]:
        return {"reward": (-MOST_STAKE, MOST_STAKE)}

    @property
    def bots(self) -> Mapping[str, Bot]:
        return {name: partial(_draw, chance) for name, chance in self.strategies.items()}

    @property
    def strategies(self) -> Mapping[str, Callable[[Observation], Array]]:
        return {name: partial(_chance, np.array(table, np.float32)) for name, table in CHANCES.items()}

    def openings(self) -> State:
        return State(jnp.asarray(DEALS), jnp.full((len(DEALS), MOST_MOVES), NO_MOVE, jnp.int8))

    def init(self, key: PRNGKeyArray) -> State:
        deal = jax.random.randint(key, (), 0, len(DEALS))
        return jax.tree.map(lambda x: x[deal], self.openings())

    def step(self, state: State, actions: Array, key: PRNGKeyArray) -> tuple[State, Array]:
        turn = (state.moves != NO_MOVE).sum()
        made = (np.arange(MOST_MOVES) == turn) & ~self.done(state)
        after = State(state.cards, jnp.where(made, jnp.int8(jnp.asarray(actions)[turn % 2] == BET), state.moves))
        return after, self._winnings(after) - self._winnings(state)

    def observe(self, state: State, seat: Array | int) -> Observation:
        return Observation(jnp.int32(seat), jnp.asarray(state.cards)[seat], state.moves)

    def mover(self, state: State) -> Array:
        return (state.moves != NO_MOVE).sum() % 2

    def acting(self, state: State) -> Array:
        return (np.arange(2) == self.mover(state)) & ~self.done(state)

    def legal(self, observation: Observation) -> Array:
        return jnp.ones(2, bool)

    def done(self, state: State) -> Array:
        first, second, third = state.moves
        return jnp.where((first == PASS) & (second == BET), third, second) != NO_MOVE

    def outcome(self, state: State) -> dict[str, Array]:
        stakes = _stakes(state)
        return {"fold_rate": stakes < stakes[::-1]}

    def _winnings(self, state: State) -> Float[Array, "2"]:
        """The larger stake wins, or else the higher card. The winner takes what the loser put in."""
        stakes = _stakes(state)
        wins = jnp.where(stakes[0] == stakes[1], state.cards > state.cards[::-1], stakes > stakes[::-1])
        return jnp.float32(jnp.where(wins, 1, -1) * stakes.min() * self.done(state))


def _stakes(state: State) -> Int[Array, "2"]:
    first, second, third = state.moves == BET
    return 1 + jnp.stack([first | third, second])


def _chance(table: np.ndarray, observation: Observation) -> Float[Array, ""]:
    return jnp.asarray(table)[observation.situation, observation.card]


def _draw(chance: Callable[[Observation], Array], observation: Observation, key: PRNGKeyArray) -> Array:
    return jnp.int32(jax.random.bernoulli(key, chance(observation)))
