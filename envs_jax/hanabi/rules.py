"""One move of Hanabi.

Move ids are OpenSpiel's: a discard of each slot, a play of each slot, each colour to each teammate in turn order,
and then each rank to each teammate.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from envs_jax.hanabi import cards
from envs_jax.hanabi.cards import ANY, COLOURS, KINDS, NO_CARD, RANKS
from envs_jax.hanabi.state import (
    ILLEGAL,
    LIVES,
    TOKENS,
    TOLD_COLOUR,
    TOLD_RANK,
    Moves,
    Observation,
    State,
    Table,
    hand_size,
    movers_view,
)
from envs_jax.trees import either

DISCARD, PLAY, COLOUR_HINT, RANK_HINT = range(4)


class Move(NamedTuple):
    kind: int
    offset: int  # of the teammate who gets a hint, in turn order; else 0
    which: int  # the slot, colour or rank


def moves(players: int) -> list[Move]:
    """Every move, by id."""
    own = [Move(kind, 0, slot) for kind in (DISCARD, PLAY) for slot in range(hand_size(players))]
    kinds, teammates = (COLOUR_HINT, RANK_HINT), range(1, players)
    return own + [Move(kind, offset, which) for kind in kinds for offset in teammates for which in range(RANKS)]


def most_moves(players: int) -> int:
    """Every draw, the hints that the tokens and all but the last draw pay for, illegal moves and the final round."""
    draws = len(cards.DECK) - players * hand_size(players)
    return draws + (TOKENS + draws - 1) + (LIVES - 1) + players


def legal(observation: Observation) -> Bool[Array, "moves"]:
    table, values = observation.table, np.arange(RANKS)
    held = table.beliefs[0] > 0
    theirs = jnp.bitwise_or.reduce(1 << jnp.int32(observation.hands[1:]), axis=1)[:, None]
    hints = jnp.stack([theirs & cards.of_colour(values), theirs & cards.of_rank(values)]) > 0
    return jnp.concatenate([held & (table.tokens < TOKENS), held, hints.ravel() & (table.tokens > 0)])


def fireworks(table: Table) -> Int[Array, ""]:
    return table.fireworks.sum(dtype=jnp.int32)


def score(table: Table) -> Int[Array, ""]:
    return fireworks(table) * (table.lives > 0)


def is_over(table: Table) -> Bool[Array, ""]:
    return (table.lives == 0) | (fireworks(table) == KINDS) | (table.overtime == len(table.beliefs))


def attempt(state: State, move: Int[Array, ""]) -> State:
    """Make any move. An illegal one costs a life and the turn."""
    allowed = legal(movers_view(state))
    return make(state, jnp.where((allowed & (np.arange(len(allowed)) == move)).any(), move, ILLEGAL))


def make(state: State, move: Int[Array, ""]) -> State:
    """Make a legal move, or the move ILLEGAL, and pass the turn. A finished game stays as it is."""
    table, size = state.table, state.hands.shape[1]
    discards, plays, hints = (move >= 0) & (move < size), (size <= move) & (move < 2 * size), move >= 2 * size
    slot = jnp.where(discards | plays, move % size, size)
    card = jnp.where(np.arange(size) == slot, state.hands[0], NO_CARD).min()
    fits = plays & cards.holds(cards.playable(table.fireworks), card)
    refund = discards | (fits & (card % RANKS == RANKS - 1) & (table.tokens < TOKENS))

    after, touched = _hint(_replace_card(state, slot), move - 2 * size)
    played = replace(
        after.table,
        fireworks=table.fireworks + (fits & (np.arange(COLOURS) == card // RANKS)),
        discards=table.discards + (~fits & (np.arange(KINDS) == card)),
        tokens=table.tokens + refund - hints,
        lives=table.lives - ((plays & ~fits) | (move == ILLEGAL)),
        overtime=table.overtime + (table.undrawn == 0),
    )
    after = _pass_turn(replace(after, table=played), Moves(move, card, plays & ~fits, touched), table.beliefs)
    return replace(either(is_over(table), state, after), deck=state.deck)


def _replace_card(state: State, slot: Array) -> State:
    """Close the gap at the mover's `slot`, and draw if there is a card left. A slot past the hand changes nothing."""
    table, size = state.table, state.hands.shape[1]
    draws = (slot < size) & (table.undrawn > 0)

    def closed(rows: Array, new: Array | int) -> Array:
        moved = jnp.append(rows[0, 1:], jnp.asarray(new, rows.dtype))
        return jnp.concatenate([jnp.where(np.arange(size) >= slot, moved, rows[0])[None], rows[1:]])

    top = jnp.where(draws, state.deck.at[len(state.deck) - table.undrawn].get(mode="clip"), NO_CARD)
    beliefs, told = closed(table.beliefs, ANY * draws), closed(table.told, 0)
    table = replace(table, beliefs=beliefs, told=told, undrawn=table.undrawn - draws)
    return replace(state, table=table, hands=closed(state.hands, top))


def _hint(state: State, hint: Array) -> tuple[State, Array]:
    """Give the hint with this number among the hints, if it is not negative. Also returns the slots touched."""
    table, (players, size) = state.table, state.hands.shape
    by_rank, offset, value = hint // RANKS >= players - 1, hint // RANKS % (players - 1) + 1, hint % RANKS
    named = jnp.where(by_rank, cards.of_rank(value), cards.of_colour(value))
    hearer = (hint >= 0) & (np.arange(players)[:, None] == offset)
    touched = hearer & cards.holds(named, state.hands)
    beliefs = table.beliefs & jnp.where(touched, named, jnp.where(hearer, ~named, ANY))
    told = table.told | (touched * jnp.where(by_rank, TOLD_RANK, TOLD_COLOUR)).astype(jnp.int8)
    return replace(state, table=replace(table, beliefs=beliefs, told=told)), (touched << np.arange(size)).sum()


def _pass_turn(state: State, made: Moves, beliefs_before: Array) -> State:
    """Send the mover's row to the back."""

    def behind(rows: Array, last: Array) -> Array:
        return jnp.concatenate([rows[1:], jnp.asarray(last, rows.dtype)[None]])

    table = state.table
    hands, beliefs, told = (behind(rows, rows[0]) for rows in (state.hands, table.beliefs, table.told))
    recent = jax.tree.map(behind, table.recent, made)
    table = replace(table, turn=table.turn + 1, beliefs=beliefs, told=told, recent=recent)
    return State(table, hands, state.deck, behind(state.recalled, beliefs_before))
