"""Equity, and the bots that go by it."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from envs_jax.poker import Poker, betting, cards
from envs_jax.poker.equity import equity
from envs_jax.poker.state import CALL, FOLD, MIN_RAISE, PREFLOP
from jaxrl_games.games.poker.bluffs import truth
from jaxrl_games.runtime.trees import unstack
from tests import poker

GAME = Poker()
DEALS, STEPS = 1500, 20


@cache
def _duplicate():
    def hand(pair, key):
        def turn(carry):
            state, step, states, legal = carry
            view, bots = GAME.observe(state, state.table.mover), list(GAME.bots.values())
            action = jax.lax.switch(pair[view.seat], bots, view, jax.random.fold_in(key, step))
            after = GAME.step(state, jax.tree.map(lambda x: jnp.full(2, x), action), key)[0]
            states = jax.tree.map(lambda all_, one: all_.at[step].set(one), states, after)
            return after, step + 1, states, legal & GAME.legal(view)[action.move]

        start = GAME.init(key)
        blank = jax.tree.map(lambda x: jnp.repeat(x[None], STEPS, 0), start)
        end, _, states, legal = jax.lax.while_loop(lambda carry: ~GAME.done(carry[0]), turn, (start, 0, blank, True))
        return GAME.outcome(end)["mbb"], legal, states

    return jax.jit(lambda pair, keys: jax.lax.map(lambda key: hand(pair, key), keys))


def duplicate(first, second):
    """The first bot's mean milli-big-blinds and their standard error, and the states when it sat in seat 0."""
    pair, keys = np.array([list(GAME.bots).index(name) for name in (first, second)]), jax.random.key(0)
    there, back = (jax.device_get(_duplicate()(order, jax.random.split(keys, DEALS))) for order in (pair, pair[::-1]))
    assert there[1].all() and back[1].all()
    won = (there[0][:, 0] + back[0][:, 1]) / 2
    return float(won.mean()), float(won.std()) / DEALS**0.5, there[2]


@pytest.mark.parametrize(
    ("hole", "board", "expected"),
    [
        ("As Ah", "", 0.852),  # the first three are from the published tables of equity against a random hand
        ("As Ks", "", 0.670),
        ("7c 2d", "", 0.346),
        ("As Ks", "Qs Js Ts", 1.0),
        ("2c 3d", "As Ks Qs Js Ts", 0.5),
        ("Kd 2c", "Ac Ad Ah As 3c", 1 - (3 * 42 + 3) / 990 / 2),  # it ties with the 129 hands that hold a king
    ],
)
def test_equity_is_as_published_or_counted(hole, board, expected):
    shown = np.array([*poker.cards(board), *[cards.NO_CARD] * 5][:5], int)
    found = jax.jit(equity, static_argnums=3)(poker.cards(hole), shown, jax.random.key(0), 40_000)
    assert found == pytest.approx(expected, abs=0.007)


@pytest.mark.slow
def test_folding_gives_up_the_small_blind_and_calling_breaks_even_with_itself():
    assert duplicate("fold", "fold")[:2] == duplicate("call", "call")[:2] == (0, 0)
    mean, error, _ = duplicate("fold", "call")
    assert mean == pytest.approx(-250, abs=3 * error)


@pytest.mark.slow
@pytest.mark.parametrize("bot", ["tight", "loose"])
@pytest.mark.parametrize("baseline", ["random", "call", "fold"])
def test_bots_that_go_by_equity_beat_those_that_do_not(bot, baseline):
    mean, error, _ = duplicate(bot, baseline)
    assert mean > 3 * error


@pytest.mark.slow
def test_tight_folds_more_than_loose():
    tight, loose = (1 - duplicate(bot, "bluffer")[2].table.live[..., 0].all(1).mean() for bot in ("tight", "loose"))
    assert tight > loose + 0.1


@pytest.mark.slow
def test_the_bluffers_bets_are_often_bluffs_and_their_size_tells():
    states = duplicate("bluffer", "call")[2]
    table = states.table
    faced = (table.mover == 1) & table.waiting.any(-1) & (table.bets[..., 0] > table.bets[..., 1])
    faced &= (table.street > PREFLOP) | (table.raises[..., PREFLOP] > 0)
    bets = unstack(states, tuple(index[:1000] for index in np.nonzero(faced)))
    bluffs = np.asarray(jax.jit(lambda bets: jax.lax.map(lambda state: truth(state, 1).bluff, bets))(bets))
    assert len(bluffs) == 1000 and 0.25 < bluffs.mean() < 0.45
    sizes = bets.table.sizes[np.arange(1000), bets.table.street, -1]
    by_size = np.array([bluffs[sizes == size].mean() for size in sizes])
    assert ((bluffs - by_size) ** 2).mean() < bluffs.var() - 0.02


def test_random_is_even_among_kinds_of_move_and_then_among_sizes():
    state = poker.arranged(GAME.stakes, "Ac Ad Kc Kd", "2h 7s 8h 3s 9d", [])
    keys = jax.random.split(jax.random.key(0), 6000)
    moves = jax.jit(jax.vmap(GAME.bots["random"], (None, 0)))(GAME.observe(state, 1), keys).move
    expected = np.asarray(betting.offered(state.table, 1)) / np.where(np.arange(8) < MIN_RAISE, 3, 12)
    assert expected[[FOLD, CALL]].all() and expected.sum() == pytest.approx(1)
    np.testing.assert_allclose(np.bincount(moves) / len(keys), expected, atol=0.02)
