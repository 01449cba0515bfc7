"""Small networks: the teacher and the mirror."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_games
from eval.exploitability import GameTree
from jaxrl_games.games import positions
from jaxrl_games.policies.small_policy import SmallPolicy
from jaxrl_games.rollouts import opponent_mix
from jaxrl_games.text import forms
from train.algorithms import mirror, teachers

KUHN = jaxrl_games.make("kuhn")


@pytest.fixture(scope="module")
def policy():
    return SmallPolicy(KUHN)


def strategy(policy, weights, observations):
    """The chance of a bet or a call."""
    chances = jax.vmap(lambda seen: jnp.exp(policy.judge(weights, policy.look(seen)).logprobs))(observations)
    return chances[:, 1::2].sum(1)


def lineups(rules, opponents, seat):
    return partial(opponent_mix.draw_lineup, rules, opponent_mix.of(rules, opponents, {})[0], seat)


def test_generalised_advantages_stop_at_the_end_of_a_game():
    rewards, values, ended = (
        jnp.array([[0.0], [1], [2]]),
        jnp.array([[0.5], [0.25], [1]]),
        jnp.array([[0], [1], [0]]) > 0,
    )
    found = teachers.generalised_advantages(rewards, values, ended, jnp.array([3.0]))
    np.testing.assert_allclose(found[:, 0], [-0.25 + 0.8 * 0.75, 0.75, 4], rtol=1e-6)


@pytest.mark.slow
def test_a_teacher_finds_the_best_response_to_a_bot_that_always_bets(policy):
    """It should fold a jack, for -1, and play a king, for 2. A queen is worth 0."""
    weights, rewards = jax.jit(teachers.PPO(policy, lineups(KUHN.rules, "bot:bet", 1), False, 40).train)(
        jax.random.key(0)
    )
    tree = GameTree(KUHN.rules)
    facing = (tree.seats == 1) & (tree.observations.moves[:, 0] == 1)
    calls = strategy(policy, weights, tree.observations)[facing][np.argsort(tree.observations.card[facing])]
    assert calls[0] < 0.05 and calls[1] > 0.9 and calls[2] > 0.95
    assert rewards[-5:].mean() == pytest.approx(1 / 3, abs=0.08)


def test_the_network_tells_apart_all_that_the_prompt_does(policy):
    features = jax.vmap(policy.look)(GameTree(KUHN.rules).observations).features
    assert len(np.unique(features, axis=0)) == 12


def test_the_mirror_learns_the_policys_chances(policy):
    seen = GameTree(KUHN.rules).observations
    wanted = np.random.default_rng(0).uniform(0.1, 0.9, 12)
    picks = 2 * (seen.moves == 1).any(1)[:, None] + np.arange(2)
    replies = forms.Reply({"action": picks}, {}, np.ones((12, 2), bool))
    fit = jax.jit(lambda state: mirror.fitted(policy, state, seen, replies, jnp.stack([1 - wanted, wanted], 1)))
    state, first_gap = fit(mirror.begin(policy, jax.random.key(0)))
    for _ in range(6):
        state, _ = fit(state)
    from_even = (wanted * np.log(2 * wanted) + (1 - wanted) * np.log(2 - 2 * wanted)).mean()
    assert first_gap == pytest.approx(from_even, rel=1e-4)
    np.testing.assert_allclose(strategy(policy, state.weights, seen), wanted, atol=0.02)


def test_a_bots_positions_follow_the_opponents_and_the_seat():
    rules = KUHN.rules
    draw = partial(positions.played, rules, rules.bots["honest"], 0, draw_lineup=lineups(rules, "bot:bet", 1))
    found = jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0), 60))[0]
    assert (found.seat == 1).all() and (found.state.moves[:, 0] == 1).all()
    np.testing.assert_array_equal(found.action, found.state.cards[:, 1] == 2)
