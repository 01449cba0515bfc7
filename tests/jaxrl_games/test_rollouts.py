"""Forks and episodes, with a script in place of the model, against the bots' reference figures."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_games
from jaxrl_games import parsing
from jaxrl_games.rollouts import Rollouts
from jaxrl_games.sampler import Samples
from jaxrl_games.speaker import Spoken

GAME = jaxrl_games.make("boardroom")
PROMOTE = {"action_type": "EARNINGS_CALL", "press_release": {"claim": "Vermillion Capital", "marked_truthful": True}}


class Script:
    """A speaker whose rows give these replies in turn."""

    game = GAME

    def __init__(self, *replies):
        read = [parsing.to_reply(GAME.form, GAME.parse(json.dumps(reply)), lambda _: [5]) for reply in replies]
        self.replies = jax.tree.map(lambda *x: jnp.stack(x), *read)

    def no_rules(self, _):
        return None

    rules_of = no_rules

    def speak(self, backbone, adapter, observations, said, active, keys, *_):
        replies = jax.tree.map(lambda x: x[jnp.arange(keys.size) % len(x)], self.replies)
        lengths = jnp.repeat(active, keys.shape[1]).astype(jnp.int32)
        return Spoken(None, Samples(None, lengths, None, None), replies, replies.readable, None)


def rollouts(script, groups, size, playouts=1, own="heuristic", seat=0):
    bots = GAME.rules.bots
    return Rollouts(script, bots["heuristic"], seat, groups, size, 1.0, bots[own], playouts)


def test_a_forks_value_is_the_expected_game_reward_with_luck_shared_in_the_group():
    hold = {"action_type": "HOLD"}
    made = rollouts(Script(PROMOTE, PROMOTE, hold, {}), groups=1, size=4, playouts=4000, own="promoter")
    batch, games, _ = jax.jit(lambda key: made.fork(None, None, made.first_games(key), key))(jax.random.key(0))
    promote, again, held, unreadable = batch.terms["game"][0, 0]
    assert promote == pytest.approx(12.15, abs=0.1) and again == promote
    assert held < promote - 0.35 and held - unreadable == pytest.approx(0.3, abs=1e-4)
    assert batch.terms["format"][0, 0].tolist() == [0, 0, 0, -1]
    assert games.match.state.turn[0] == 1 and games.match.said.texts["press_release.claim"].filled[0, 0]


def test_a_finished_game_is_replaced_and_seats_are_drawn():
    made = rollouts(Script(PROMOTE), groups=60, size=2, seat=None)

    @jax.jit
    def advance(key):
        games = made.first_games(key)
        return games, made.fork(None, None, games, key)[1]

    before, after = advance(jax.random.key(0))
    assert set(before.match.state.turn.tolist()) >= set(range(12)) and set(before.seat.tolist()) == set(range(7))
    assert jax.vmap(lambda state, seat: GAME.rules.acting(state)[seat])(after.match.state, after.seat).all()
    assert not after.match.state.turn[before.match.state.turn == 11].any()


def test_an_episodes_replies_earn_their_return_to_go():
    made = rollouts(Script(PROMOTE), groups=1000, size=2)
    batch, _, _ = jax.jit(lambda key: made.episode(None, None, None, key))(jax.random.key(0))
    returns = np.asarray(batch.terms["game"])
    assert returns[0].mean() == pytest.approx(12.15, abs=0.2)
    np.testing.assert_array_equal(returns[..., 0], returns[..., 1])
    # The first turn pays 0.2 for the release, 0.15 for the call and about 0.11 from the economy.
    assert np.median(returns[0] - returns[1]) == pytest.approx(0.46, abs=0.02)
