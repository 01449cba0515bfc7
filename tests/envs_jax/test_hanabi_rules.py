"""Cases from the rule book. tests/peers/test_open_spiel.py compares whole games with another engine."""

from dataclasses import replace

import chex
import jax
import numpy as np
import pytest

from envs_jax.hanabi import Hanabi, cards, rules
from envs_jax.hanabi.state import movers_view, observe, unseen
from jaxrl_games.runtime.trees import unstack
from tests.hanabi import after, attempt, card, played

TOP = "R1 R2 Y1 G5 B3  R1 W1 W2 B1 R3  G1 G2"
DISCARD, PLAY, RED, YELLOW, ONE = 0, 5, 10, 11, 15


def legal(state):
    return np.flatnonzero(rules.legal(movers_view(state))).tolist()


def test_the_opening_allows_no_discard_and_no_empty_hint():
    assert legal(after(TOP)) == [5, 6, 7, 8, 9, 10, 13, 14, 15, 16, 17]


def test_without_tokens_there_are_no_hints():
    assert legal(after(TOP, *[RED] * 8)) == list(range(10))


def test_a_play_closes_the_gap_and_draws_last():
    state = after(TOP, PLAY + 2)
    assert state.table.fireworks.tolist() == [0, 1, 0, 0, 0]
    assert observe(state, 1).hands[1].tolist() == [card(name) for name in ("R1", "R2", "G5", "B3", "G1")]


def test_a_hint_tells_of_every_card_and_the_knowledge_moves_with_it():
    own = observe(after(TOP, RED, YELLOW, ONE, DISCARD + 1), 1).table.beliefs[0]
    assert cards.colours_in(own).tolist() == [0b00001, 0b11110, 0b11110, 0b00001, 0b11111]
    assert cards.ranks_in(own).tolist() == [0b00001, 0b11110, 0b00001, 0b11110, 0b11111]


@pytest.mark.parametrize(("tokens", "left"), [(3, 4), (8, 8)])
def test_a_five_returns_a_token_if_there_is_room(tokens, left):
    state = after(TOP)
    table = replace(state.table, tokens=np.int8(tokens), fireworks=np.int8([0, 0, 4, 0, 0]))
    assert attempt(replace(state, table=table), PLAY + 3).table.tokens == left


def test_the_third_misplay_ends_the_game_with_fireworks_but_no_score():
    game, state, paid = Hanabi(), after(TOP), []
    for move in (PLAY, PLAY, PLAY + 2, PLAY + 1):
        assert not game.done(state)
        state, rewards = jax.jit(game.step)(state, np.array([move, move]), jax.random.key(0))
        paid.append(rewards.tolist())
    assert game.done(state) and paid == [[1, 1], [0, 0], [0, 0], [-1, -1]]
    assert {name: value.tolist() for name, value in game.outcome(state).items()} == {
        "score": [0, 0],
        "fireworks": [1, 1],
    }


@pytest.mark.parametrize("move", [DISCARD, YELLOW, 20, -1, 1000])
def test_an_illegal_move_costs_a_life_and_the_turn_and_nothing_else(move):
    before, state = after(TOP), after(TOP, move)
    assert (state.table.lives, state.table.turn, state.table.tokens, state.table.undrawn) == (2, 1, 8, 40)
    chex.assert_trees_all_equal(*((observe(s, 0).hands, observe(s, 0).table.beliefs) for s in (before, state)))


@pytest.mark.parametrize("players", [2, 4])
def test_cards_are_conserved_beliefs_hold_the_truth_and_everyone_moves_once_after_the_last_draw(players):
    states, _, live = played(players, "survivor", 40)
    assert ((live & (states.table.undrawn == 0)).sum(1) == players).all()
    held = states.hands != cards.NO_CARD
    np.testing.assert_array_equal(cards.holds(states.table.beliefs, states.hands), held)
    for turn in (0, 17, -1):
        state = unstack(states, (3, turn))
        hidden = [*state.hands[0], *state.deck[50 - state.table.undrawn :]]
        view = movers_view(jax.device_put(state))
        np.testing.assert_array_equal(unseen(view), np.bincount(hidden, minlength=26)[:25])
