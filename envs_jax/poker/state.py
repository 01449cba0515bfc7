"""Hold'em's stakes, state, observation and action. Amounts are whole chips.

Seat 0 is to the left of the button, and the last seat has it. There are P seats.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from envs_jax.poker.cards import BOARD, NO_CARD

STREETS = 4
PREFLOP, FLOP, TURN, RIVER = range(STREETS)
BOARD_CARDS = np.array([0, 3, 4, 5])  # by street
REMEMBERED = 2  # bets and raises of each street
NO_CAP = 2**30

# The moves on offer, and then a raise to any amount.
FOLD, CHECK, CALL, MIN_RAISE, HALF_POT, POT, TWO_POTS, ALL_IN, RAISE_TO = range(9)
MOVES = RAISE_TO
ILLEGAL = -1


class Action(NamedTuple):
    move: Int[Array, "*seats"]
    amount: Int[Array, "*seats"]  # for RAISE_TO: the seat's whole bet in this street


class Stakes(NamedTuple):
    """All that a hand's rules depend on. A seat without chips is empty."""

    stacks: Int[Array, "P"]
    blinds: Int[Array, "P"]  # and straddles; a negative one is a newcomer's post, which does not change who opens
    antes: Int[Array, "P"]
    dead_antes: Bool[Array, ""]  # whether a seat that paid less ante than others can still win all of theirs
    bet_sizes: Int[Array, "4"]  # by street: the least bet, and in limit the only one
    limit: Bool[Array, ""]
    cap: Int[Array, ""]  # the most bets and raises in a street; a blind is neither

    @classmethod
    def of(cls, **values: int | list[int]) -> "Stakes":
        """From Python's numbers, truth values and lists."""
        arrays: dict[str, Any] = {
            name: np.asarray(value, bool if isinstance(value, bool) else np.int32) for name, value in values.items()
        }
        return cls(**arrays)

    @property
    def big_blind(self) -> Array:
        return self.bet_sizes[PREFLOP]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Table:
    """What everyone sees."""

    stakes: Stakes
    street: Int[Array, ""]
    mover: Int[Array, ""]
    stacks: Int[Array, "P"]  # behind; once the hand is over, with the winnings
    bets: Int[Array, "P"]  # in this street
    paid: Int[Array, "P"]  # in all streets, without dead antes
    dead: Int[Array, ""]
    live: Bool[Array, "P"]
    waiting: Bool[Array, "P"]  # yet to act in this street; nobody, once the hand is over
    largest_raise: Int[Array, ""]  # in this street, over the bet before it
    raises: Int[Array, "4"]  # bets and raises, by street
    raisers: Int[Array, "4 2"]  # who made the last of them, the latest last
    sizes: Int[Array, "4 2"]  # and the moves on offer that were nearest to them

    @property
    def pot(self) -> Array:
        return self.paid.sum() + self.dead

    @property
    def over(self) -> Array:
        return ~self.waiting.any()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class State:
    table: Table
    holes: Int[Array, "P 2"]
    board: Int[Array, "5"]  # dealt in advance
    strengths: Int[Array, "P"]  # at a showdown; kept here so that no step evaluates a hand
    known: Bool[Array, "P"]  # false where a record lacked the cards, and they were made up


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Observation:
    seat: Int[Array, ""]
    table: Table
    hole: Int[Array, "2"]  # the higher card first
    board: Int[Array, "5"]  # NO_CARD for those to come


def observe(state: State, seat: Array | int) -> Observation:
    hole = jnp.asarray(state.holes)[seat]
    return Observation(jnp.int32(seat), state.table, jnp.stack([hole.max(), hole.min()]), open_board(state))


def open_board(state: State) -> Int[Array, "5"]:
    return jnp.where(np.arange(BOARD) < jnp.asarray(BOARD_CARDS)[state.table.street], state.board, NO_CARD)


def named(move: Array | int) -> Action:
    return Action(jnp.int32(move), jnp.int32(0))
