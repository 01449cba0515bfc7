"""Forks and episodes, with a script in place of the model, against the bots' reference figures."""

import jax
import numpy as np
import pytest

import jaxrl_games
from jaxrl_games.rollouts import episodes, forks
from tests.scripts import Script, fork, rollouts

GAME = jaxrl_games.make("boardroom")
PROMOTE = {"action_type": "EARNINGS_CALL", "press_release": {"claim": "Vermillion Capital", "marked_truthful": True}}


def test_a_forks_value_is_the_expected_game_reward_with_luck_shared_in_the_group():
    hold = {"action_type": "HOLD"}
    made = rollouts(Script(GAME, PROMOTE, PROMOTE, hold, {}), groups=1, size=4, playouts=4000, own="promoter")
    batch, games = jax.jit(lambda key: fork(made, forks.first_games(made, key), key))(jax.random.key(0))
    promote, again, held, unreadable = batch.terms["game"][0, 0]
    assert promote == pytest.approx(12.15, abs=0.1) and again == promote
    assert held < promote - 0.35 and held - unreadable == pytest.approx(0.3, abs=1e-4)
    assert batch.terms["format"][0, 0].tolist() == [0, 0, 0, -1]
    assert games.match.state.turn[0] == 1 and games.match.said.texts["press_release.claim"].filled[0, 0]


@pytest.mark.slow
def test_a_finished_game_is_replaced_and_seats_are_drawn():
    made = rollouts(Script(GAME, PROMOTE), groups=60, size=2, seat=None)

    @jax.jit
    def advance(key):
        games = forks.first_games(made, key)
        return games, fork(made, games, key)[1]

    before, after = advance(jax.random.key(0))
    assert set(before.match.state.turn.tolist()) >= set(range(12)) and set(before.seat.tolist()) == set(range(7))
    assert jax.vmap(lambda state, seat: GAME.rules.acting(state)[seat])(after.match.state, after.seat).all()
    assert not after.match.state.turn[before.match.state.turn == 11].any()


def test_an_episodes_replies_earn_their_return_to_go():
    made = rollouts(Script(GAME, PROMOTE), groups=1000, size=2)
    batch = jax.jit(lambda key: episodes.play(made, None, None, key))(jax.random.key(0))
    returns = np.asarray(batch.terms["game"])
    assert returns[0].mean() == pytest.approx(12.15, abs=0.2)
    np.testing.assert_array_equal(returns[..., 0], returns[..., 1])
    # The first turn pays 0.2 for the release, 0.15 for the call and about 0.11 from the economy.
    assert np.median(returns[0] - returns[1]) == pytest.approx(0.46, abs=0.02)
