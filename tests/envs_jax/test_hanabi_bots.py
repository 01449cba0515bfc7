"""Piers against its published scores, and the move rater."""

from collections import Counter
from dataclasses import replace
from itertools import permutations

import chex
import jax
import numpy as np
import pytest

from envs_jax.hanabi import bots, cards, rating
from envs_jax.hanabi.state import movers_view
from jaxrl_games.runtime.trees import unstack
from tests.hanabi import after, card, played

TOP = "R2 R4 Y1 G5 B3  R3 W1 W2 B1 R3"
PLAY, RED, WHITE, ONE = 5, 10, 13, 15
ratings = jax.jit(rating.ratings, static_argnums=2)


@pytest.mark.slow(but=["2-"])
@pytest.mark.parametrize(("players", "reference"), [(2, 17.2), (3, 16.8), (4, 16.3), (5, 15.7)])
def test_piers_scores_as_the_reference_does(players, reference):
    states, _, _ = played(players, "piers", 2000)
    assert states.table.fireworks[:, -1].sum(-1).mean() == pytest.approx(reference, abs=0.7)


def test_piers_hints_the_rank_of_a_playable_card_and_plays_a_certain_one():
    assert bots.piers_with(movers_view(after(TOP)), 0.5) == ONE
    assert bots.piers_with(movers_view(after(TOP, ONE)), 0.5) == PLAY + 1


def test_chances_count_the_unseen_copies():
    """Seat 1 holds a white card. It sees no white, and 3 of the 10 are playable; of the red 10, it sees 2."""
    view = movers_view(after(TOP, WHITE, ONE, RED))
    chances = bots.chances(view, cards.playable(view.table.fireworks))
    np.testing.assert_allclose(chances[:2], [3 / 8, 3 / 10])


def test_a_redrawn_state_looks_the_same_to_the_mover_and_holds_every_card():
    states, _, live = played(2, "piers", 2000)
    turns = np.arange(200) * live[:200].sum(1) // 200
    views = jax.vmap(movers_view)(unstack(states, (np.arange(200), turns)))
    redrawn = jax.jit(jax.vmap(rating.redraw))(views, jax.random.split(jax.random.key(0), 200))
    chex.assert_trees_all_equal(jax.vmap(movers_view)(redrawn), views)
    np.testing.assert_array_equal(cards.holds(redrawn.table.beliefs, redrawn.hands), views.table.beliefs > 0)
    for state, true in ((unstack(redrawn, n), unstack(states, (n, turns[n]))) for n in range(0, 200, 9)):
        hidden = [sorted([*s.hands[0].tolist(), *s.deck[50 - s.table.undrawn :].tolist()]) for s in (state, true)]
        assert hidden[0] == hidden[1]


def test_hands_are_redrawn_as_often_as_counting_them_says():
    """Two slots compete for the same cards, which is where dealing one after the other goes wrong."""
    view = movers_view(after("R1 R1 Y1 G5 B3  R3 W1 W2 B1 R3"))
    allowed = [["R1", "R2"], ["R2"], ["Y5"], ["G5"], ["B5"]]
    beliefs = view.table.beliefs.at[0].set(np.array([sum(1 << card(name) for name in slot) for slot in allowed]))
    view = replace(view, table=replace(view.table, beliefs=beliefs))
    keys = jax.random.split(jax.random.key(0), 4000)
    firsts = jax.jit(jax.vmap(rating.redraw, (None, 0)))(view, keys).hands[:, 0, 0]
    ways = Counter(a for a, b in permutations(["R1"] * 3 + ["R2"] * 2, 2) if b == "R2")
    assert (firsts == card("R1")).mean() == pytest.approx(ways["R1"] / ways.total(), abs=0.025)


def test_on_the_last_life_a_certain_play_is_rated_above_a_certain_misplay():
    view = movers_view(after(TOP, ONE))
    rated = ratings(replace(view, table=replace(view.table, lives=np.int8(1))), jax.random.key(0), 64)
    assert rated[PLAY] == -1 and rated[PLAY + 1] > 0 and np.nanmax(rated) == 1
    assert np.flatnonzero(np.isnan(rated)).tolist() == [13]  # seat 0 holds no white
