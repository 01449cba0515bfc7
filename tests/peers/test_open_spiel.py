"""Whole Hanabi games, move by move, against OpenSpiel."""

import re

import jax
import numpy as np
import pyspiel
import pytest

from envs_jax.hanabi import Hanabi, cards
from envs_jax.hanabi.state import observe
from tests.hanabi import played

CARD = re.compile(r"^(\w\d) \|\| ..\|([RYGWB]+)(\d+)$", re.MULTILINE)


def mask(letters, members):
    return sum(1 << letters.index(member) for member in members)


@pytest.mark.parametrize("players", [2, 3, 4, 5])
@pytest.mark.parametrize(("bot", "count"), [("random", 250), ("piers", 250), ("survivor", 50)])
def test_legal_moves_beliefs_end_and_score_agree_at_every_move(players, bot, count):
    game, theirs = Hanabi(players), pyspiel.load_game("hanabi", {"players": players})
    states, moves, _ = played(players, bot, count)

    def described(state):
        by_seat = observe(state, 0).table.beliefs
        legal = game.legal(observe(state, game.acting(state).argmax()))
        return legal, cards.colours_in(by_seat), cards.ranks_in(by_seat), game.done(state), game.outcome(state)["score"]

    legal, colours, ranks, done, scores = jax.device_get(jax.jit(jax.vmap(jax.vmap(described)))(states))
    for n in range(count):
        other, deck = theirs.new_initial_state(), iter(states.deck[n, 0].tolist())
        for turn, move in enumerate(moves[n].tolist()):
            while other.is_chance_node():
                other.apply_action(next(deck))
            assert done[n, turn] == other.is_terminal()
            assert scores[n, turn].tolist() == other.returns()
            if other.is_terminal():
                break
            assert np.flatnonzero(legal[n, turn]).tolist() == other.legal_actions()
            known = [(mask("RYGWB", c), mask("12345", r)) for _, c, r in CARD.findall(str(other))]
            held = colours[n, turn] > 0
            assert list(zip(colours[n, turn][held], ranks[n, turn][held], strict=True)) == known
            other.apply_action(move)
        assert other.is_terminal()
