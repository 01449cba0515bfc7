"""Kuhn poker against its rule book and its known solution (Kuhn, 1950)."""

import jax
import numpy as np
import pytest

import jaxrl_games
from envs_jax.kuhn import BET, PASS, Kuhn, State
from eval.exploitability import GameTree
from jaxrl_games.policies.players import BotPlayer
from jaxrl_games.runtime.policy_names import BotPolicy

GAME = jaxrl_games.make("kuhn")
JACK, QUEEN, KING = range(3)


@pytest.fixture(scope="module")
def tree():
    return GameTree(Kuhn())


def after(cards, *moves):
    state, paid = State(np.int8(cards), np.int8([-1] * 3)), np.zeros(2)
    for move in moves:
        state, rewards = GAME.rules.step(state, np.array([move, move]), jax.random.key(0))
        paid += rewards
    return state, paid.tolist()


@pytest.mark.parametrize(
    ("moves", "won", "folded"),
    [([PASS, PASS], -1, None), ([BET, PASS], 1, 1), ([BET, BET], -2, None), ([PASS, BET, PASS], -1, 0),
     ([PASS, BET, BET], -2, None), ([BET, 7], 1, 1)],
)  # fmt: skip
def test_a_queen_against_a_king(moves, won, folded):
    state, paid = after([QUEEN, KING], *moves)
    assert paid == [won, -won] and GAME.rules.done(state)
    assert GAME.rules.outcome(state)["fold_rate"].tolist() == [folded == 0, folded == 1]


@pytest.mark.parametrize("alpha", [0, 0.1, 1 / 3])
def test_every_known_equilibrium_is_worth_minus_one_eighteenth_and_cannot_be_exploited(tree, alpha):
    table = np.array([[alpha, 0, 3 * alpha], [1 / 3, 0, 1], [0, 1 / 3, 1], [0, alpha + 1 / 3, 1]])
    strategy = table[jax.vmap(lambda view: view.situation)(tree.observations), tree.observations.card]
    assert len(strategy) == 12
    np.testing.assert_allclose(tree.values(strategy), [-1 / 18, 1 / 18], atol=1e-6)
    assert tree.exploitability(strategy) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("bot", "expected"), [("random", 11 / 24), ("nash", 0), ("bet", 1 / 3)])
def test_the_bots_exploitability(tree, bot, expected):
    """Against `bet`, fold the jack (-1), and play the queen (0) and the king (2): a third of a chip in either seat."""
    strategy = tree.strategy(GAME, BotPlayer(GAME, BotPolicy(f"bot:{bot}")))
    assert tree.exploitability(strategy) == pytest.approx(expected, abs=1e-6)


def test_the_other_card_changes_neither_prompt_nor_mask():
    """Pitfall 29."""
    states = [after([QUEEN, other], PASS, BET)[0] for other in (JACK, KING)]
    for state in states:
        assert GAME.messages(state, 0)[1]["content"] == "You hold the queen. You checked and they bet"
        assert GAME.legal(GAME.rules.observe(state, 0), {})["action"].tolist() == [False, False, True, True]
