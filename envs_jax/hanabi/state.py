"""Hanabi's state, and what one seat sees of it.

Players are listed in turn order from the one to move, and in an observation from the observer. So the mover is
always row 0, and a move needs no lookup by seat. Slot 0 holds the oldest card.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from envs_jax.hanabi import cards
from envs_jax.hanabi.cards import ANY, COLOURS, KINDS, NO_CARD
from envs_jax.trees import at

TOKENS, LIVES = 8, 3
TOLD_COLOUR, TOLD_RANK = 1, 2
NO_MOVE, ILLEGAL = -1, -2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Moves:
    """Each player's latest move."""

    move: Int[Array, "P"]  # its id, NO_MOVE or ILLEGAL
    card: Int[Array, "P"]  # that was played or discarded
    misplayed: Bool[Array, "P"]
    touched: Int[Array, "P"]  # by a hint, a bit per slot


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Table:
    """What everyone knows."""

    turn: Int[Array, ""]  # moves made
    fireworks: Int[Array, "5"]
    discards: Int[Array, "25"]  # copies of each card, misplays included
    tokens: Int[Array, ""]
    lives: Int[Array, ""]
    undrawn: Int[Array, ""]
    overtime: Int[Array, ""]  # moves made since the last draw
    beliefs: Int[Array, "P H"]  # the cards that the hints allow in each slot; 0 for an empty one
    told: Int[Array, "P H"]  # TOLD_COLOUR and TOLD_RANK, for hints that touched the card
    recent: Moves


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class State:
    table: Table
    hands: Int[Array, "P H"]
    deck: Int[Array, "50"]  # top first; the last `undrawn` are still to come
    recalled: Int[Array, "P P H"]  # the beliefs as each player's latest turn began, listed from that player


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Observation:
    seat: Int[Array, ""]
    table: Table  # `recent` runs from the observer's own latest move up to now
    hands: Int[Array, "P H"]  # the observer's are NO_CARD
    recalled: Int[Array, "P H"]  # the beliefs as the observer's previous turn began


def hand_size(players: int) -> int:
    return 5 if players < 4 else 4


def deal(deck: Int[Array, "50"], players: int) -> State:
    """Hands come off the top in blocks, seat 0 first."""
    deck, shape, zero = jnp.asarray(deck, jnp.int8), (players, hand_size(players)), jnp.int8(0)
    dealt, unknown, each = shape[0] * shape[1], jnp.full(shape, ANY, jnp.int32), jnp.zeros(players, jnp.int8)
    table = Table(
        turn=zero,
        fireworks=jnp.zeros(COLOURS, jnp.int8),
        discards=jnp.zeros(KINDS, jnp.int8),
        tokens=jnp.int8(TOKENS),
        lives=jnp.int8(LIVES),
        undrawn=jnp.int8(len(deck) - dealt),
        overtime=zero,
        beliefs=unknown,
        told=jnp.zeros(shape, jnp.int8),
        recent=Moves(each + NO_MOVE, each + NO_CARD, each > 0, each),
    )
    return State(table, deck[:dealt].reshape(shape), deck, jnp.stack([unknown] * players))


def mover(state: State) -> Int[Array, ""]:
    return jnp.int32(state.table.turn) % len(state.hands)


def movers_view(state: State) -> Observation:
    return Observation(mover(state), state.table, state.hands.at[0].set(NO_CARD), state.recalled[0])


def observe(state: State, seat: Array | int) -> Observation:
    players, table = len(state.hands), state.table
    rows = (seat - mover(state)) % players + np.arange(players)
    by_player = (state.hands, table.beliefs, table.told, table.recent, state.recalled)
    hands, beliefs, told, recent, recalled = at(by_player, rows % players)
    recent = replace(recent, move=jnp.where(rows < players, recent.move, NO_MOVE))
    table = replace(table, beliefs=beliefs, told=told, recent=recent)
    return Observation(jnp.int32(seat), table, hands.at[0].set(NO_CARD), recalled[0])


def unseen(observation: Observation) -> Int[Array, "25"]:
    """The copies of each card that are in the deck or in the observer's own hand."""
    table = observation.table
    played = (np.arange(cards.RANKS) < table.fireworks[:, None]).ravel()
    return jnp.asarray(cards.COPIES) - played - table.discards - cards.counted(observation.hands[1:])
