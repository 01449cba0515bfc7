"""The bots, and the rules as a whole, against figures from two independent implementations."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxrl_games
from envs_jax.boardroom.state import opening
from eval.matches import Referee
from jaxrl_games.policies.players import BotPlayer
from jaxrl_games.runtime.policy_names import BotPolicy

GAMES = 20_000
# Reward, its deviation, win rate and survival of seat 0 against six heuristics, over 20,000 games each.
REFERENCE = {
    "bot:heuristic": (4.31, 2.12, 0.531, 0.998),
    "bot:hold": (4.56, 1.63, 0.645, 1.0),
    "bot:earnings": (8.27, 1.23, 0.936, 1.0),
    "bot:promoter": (12.15, 1.36, 0.981, 1.0),
}
GAME = jaxrl_games.make("boardroom")


@pytest.fixture(scope="module")
def referee():
    return Referee(GAME, BotPlayer(GAME, BotPolicy("bot:heuristic")))


@pytest.mark.slow
@pytest.mark.parametrize("bot", REFERENCE)
def test_reference_rows_within_four_combined_standard_errors(referee, bot):
    scores = referee.play(BotPlayer(GAME, BotPolicy(bot)), np.zeros(GAMES, np.int32), seed=0).scores
    reward, deviation, win_rate, survival = REFERENCE[bot]
    expected = {
        "reward": (reward, deviation**2),
        "win_rate": (win_rate, win_rate * (1 - win_rate)),
        "survival": (survival, survival * (1 - survival)),
    }
    for name, (mean, variance) in expected.items():
        assert abs(scores[name].mean() - mean) <= 4 * np.sqrt((variance + scores[name].var()) / GAMES), name


@pytest.mark.parametrize(("bot", "odds"), [("heuristic", [0.48, 0.15, 0.2, 0.1, 0.07]), ("random", [0.2] * 5)])
def test_chance_bots_keep_their_odds_and_aim_at_a_uniform_living_rival(bot, odds):
    state = replace(opening(), alive=np.array([0, 1, 1, 0, 1, 1, 1], bool))
    observation = GAME.rules.observe(state, 2)
    actions = jax.vmap(GAME.rules.bots[bot], (None, 0))(observation, jax.random.split(jax.random.key(0), GAMES))
    assert GAME.rules.legal(observation)[actions.kind, actions.target].all()
    np.testing.assert_allclose(np.bincount(actions.kind) / GAMES, odds, atol=0.015)
    aimed = np.bincount(actions.target)[:7]
    np.testing.assert_allclose(aimed / aimed.sum(), [0, 0.25, 0, 0, 0.25, 0.25, 0.25], atol=0.02)
