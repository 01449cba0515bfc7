"""Hidden state that is drawn again, against posteriors worked out by hand."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_games
from envs_jax.kuhn import BET, NO_MOVE
from jaxrl_games.rollouts import forks
from tests.scripts import Script, fork, rollouts

KUHN = jaxrl_games.make("kuhn")
QUEEN = 1


def values(seat, replies, steps):
    """The games against `nash` after so many steps, and the value of each reply in them."""
    made = replace(rollouts(Script(KUHN, *replies), 96, 2, playouts=400, seat=seat), redraws=4000)

    @jax.jit
    def play(key):
        games = forks.first_games(made, key)
        for step in range(steps):
            games = fork(made, games, jax.random.fold_in(key, step))[1]
        return games, fork(made, games, key)[0].terms["game"][0]

    games, found = play(jax.random.key(0))
    return games.match.state, np.asarray(found)


def test_a_rivals_bet_says_something_of_its_card():
    """It opens with a sixth of its jacks and half its kings, so a queen that calls wins 2 a quarter of the time.

    A blind redraw would make that a half, and without a redraw the value is 2 or -2.
    """
    state, found = values(1, [{"action": "call"}, {"action": "fold"}], steps=0)
    there = found[(state.cards[:, 1] == QUEEN) & (state.moves[:, 0] == BET)]
    assert len(there) > 4 and (there[:, 1] == -1).all()
    assert there[:, 0].mean() == pytest.approx(2 / 4 - 2 * 3 / 4, abs=0.15) and np.ptp(there[:, 0]) < 1


@pytest.mark.slow
def test_the_seats_own_earlier_moves_are_replayed():
    """After a check it bets a third of its jacks and all its kings."""
    state, found = values(0, [{"action": "check"}, {"action": "call"}], steps=1)
    there = found[(state.cards[:, 0] == QUEEN) & (state.moves[:, 1] == BET) & (state.moves[:, 2] == NO_MOVE)]
    assert len(there) > 4 and there[:, 1].mean() == pytest.approx(-1, abs=0.15) and np.ptp(there[:, 1]) < 1


def test_a_redealt_poker_hand_keeps_what_the_seat_will_see_and_draws_the_rest_evenly():
    rules = jaxrl_games.make("poker").rules
    opening = rules.init(jax.random.key(0))
    again = jax.jit(jax.vmap(lambda key: rules.redealt(opening, 1, key)))(jax.random.split(jax.random.key(1), 4500))
    assert (again.holes[:, 1] == opening.holes[1]).all() and (again.board == opening.board).all()
    counts = np.bincount(np.ravel(again.holes[:, 0]), minlength=52)
    unseen = np.setdiff1d(np.arange(52), jnp.append(opening.holes[1], opening.board))
    assert counts.sum() == counts[unseen].sum() and np.abs(counts[unseen] - 200).max() < 60
    assert (again.holes[:, 0, 0] != again.holes[:, 0, 1]).all()
