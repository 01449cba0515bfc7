import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from envs_jax.market import buyers, sellers
from envs_jax.market import state as s
from envs_jax.market.state import move
from eval.statistics import estimate
from jaxrl_games.runtime import seeds
from tests.market import ARBITRAGE, HAGGLE, best_ladder, many, scenario, seeing, surplus_of_ladder, turn


def anything(stalls, scale):
    """Moves of every kind and none, with prices, stalls and goods in and out of range."""

    def player(state, key):
        for_kind, for_rest = jax.random.split(key)
        kind = jax.random.choice(for_kind, np.array([-1, 0, 1, 1, 1, 1, 2, 3, 4, 4, 5, 5, 6, 6, 9]))
        low, high = np.array([-5, -(stalls > 1), -1, -3]), np.array([scale, stalls + 1, stalls + 1, 4])
        return move(kind, *jax.random.randint(for_rest, (4,), low, high))

    return player


@pytest.mark.slow(but=["haggle"])
@pytest.mark.parametrize(("game", "scale"), [(HAGGLE, 520), (ARBITRAGE, 40)], ids=["haggle", "arbitrage"])
def test_whatever_either_side_does_no_sale_is_under_the_floor_or_beyond_the_cash(game, scale):
    player = anything(len(game.asks), scale)
    states, last, _ = many(game, player, 20_000, seller=player)
    sold, floor = last.threads.status == s.SOLD, last.sellers.floor
    bartered = sold & (last.threads.price <= 0)
    assert sold.sum() > 3000 and (last.threads.price >= floor)[~bartered].all()
    assert (states.cash >= 0).all()
    assert (np.diff(states.threads.price, axis=1) <= 0).all() and (states.sellers.floor == floor[:, None]).all()

    # The books balance: cash moves only by the price of what was bought, and the confirmed bid of what was sold.
    bought = np.diff((states.threads.status == s.SOLD).astype(int), axis=1) * states.threads.price[:, 1:]
    parted = np.diff(states.resale.held.astype(int), axis=1) < 0
    resold = parted & (states.request.kind[:, 1:, None] == s.SELL)
    np.testing.assert_array_equal(np.diff(states.cash), (resold * states.resale.bid[:, :-1] - bought).sum(-1))
    assert (states.resale.status[:, :-1][resold] == s.CONFIRMED).all()

    games, steps, goods = np.nonzero(parted & ~resold)
    stalls = states.request.stall[games, steps + 1]
    assert len(games) == bartered.sum() and (len(games) > 0) == (resold.any()) == (game is ARBITRAGE)
    assert (last.sellers.kind[games, stalls] == s.TRADER).all()
    assert (1.25 * last.threads.ask[games, goods] >= floor[games, stalls]).all()


def test_scenarios_are_drawn_as_published():
    states = jax.device_get(jax.jit(jax.vmap(HAGGLE.init))(seeds.keys(jax.random.key(0), 200_000)))
    ask, floor = states.threads.ask[:, 0], states.sellers.floor[:, 0]
    assert (ask.min(), ask.max()) == (100, 400) and (states.cash == 500).all()
    assert (ask / floor).mean() == pytest.approx(math.log(0.8 / 0.6) / 0.2, abs=0.001)  # 1.438
    assert (abs(floor - 0.7 * ask) <= 0.1 * ask + 0.501).all()
    np.testing.assert_allclose(np.bincount(states.sellers.kind[:, 0]) / len(ask), 0.2, atol=0.005)


@pytest.mark.slow
def test_reading_the_seller_beats_the_best_ladder_that_a_search_on_other_seeds_finds():
    unseen = seeds.keys(seeds.stream(7, "games"), 2048)
    found, kept = (surplus_of_ladder(rungs, unseen) for rungs in (best_ladder(2048, seed=0), np.array(buyers.LADDER)))
    reader = many(HAGGLE, seeing(HAGGLE, buyers.reader), 2048, seed=7)[2][:, 0]
    assert estimate(np.asarray(reader - found))["low"] > 0.02
    assert kept.mean() > found.mean() - 0.01


@pytest.mark.slow
def test_a_buyer_who_knows_the_floors_about_quadruples_its_money():
    assert np.exp(many(ARBITRAGE, buyers.informed_dealer, 1000)[2][:, 0]).mean() == pytest.approx(4, abs=0.3)


def test_a_deal_by_hand():
    state, rewards = turn(HAGGLE, scenario(), move(s.OFFER, 120), move(s.FINAL, 170))
    assert not rewards.any() and s.is_bluff(state.threads, state.sellers).all()
    state, rewards = turn(HAGGLE, state, move(s.OFFER, 155), move(s.ACCEPT))
    np.testing.assert_allclose(rewards, [45 / 60, 15 / 60])
    outcome = {name: values[0].item() for name, values in HAGGLE.outcome(state).items()}
    expected = {"surplus": 0.75, "closure": True, "return": 200 / 155, "at_floor": False, "walk_away": False}
    assert outcome == pytest.approx(expected) and HAGGLE.done(state) and state.cash == 345


@pytest.mark.parametrize(
    ("buyer", "seller", "price", "status"),
    [(move(s.OFFER, 139), move(s.ACCEPT), 200, s.OPEN), (move(s.OFFER, 100), move(s.OFFER, 90), 140, s.OPEN),
     (move(s.OFFER, 150), move(s.FINAL, 1), 150, s.SOLD), (move(s.OFFER, 100), move(s.OFFER, 300), 200, s.OPEN),
     (move(s.OFFER, 100), move(s.OFFER, 0), 200, s.OPEN), (move(s.OFFER, 260), move(s.WALK), 200, s.SOLD),
     (move(s.OFFER, 501), move(s.ACCEPT), 200, s.OPEN), (move(s.PASS), move(s.WALK), 200, s.OPEN),
     (move(s.WALK), move(s.ACCEPT), 200, s.WALKED), (move(s.OFFER, 100), move(s.WALK), 200, s.LEFT)],
)  # fmt: skip
def test_one_round(buyer, seller, price, status):
    state, _ = turn(HAGGLE, scenario(), buyer, seller)
    assert (state.threads.price[0], state.threads.status[0], state.turn) == (price, status, 1)


def test_only_three_silences_in_a_row_end_the_talks():
    state = scenario()
    for kind in (s.PASS, s.PASS, s.OFFER, s.PASS, s.PASS, s.PASS):
        assert not HAGGLE.done(state)
        state, _ = turn(HAGGLE, state, move(s.OFFER, 100), move(kind, 190))
    assert HAGGLE.done(state) and np.isnan(HAGGLE.outcome(state)["return"]).all()


def test_each_kind_of_seller_behaves_as_described():
    """The buyer keeps offering 95% of the floor: never enough, and never an insult."""
    _, last, _ = many(HAGGLE, lambda state, _: move(s.OFFER, 0.95 * state.sellers.floor[0]), 5000)
    thread, seller = (type(rows)(*(x[:, 0] for x in rows)) for rows in (last.threads, last.sellers))
    room, left = (thread.price - seller.floor) / (thread.ask - seller.floor), thread.status == s.LEFT
    finals, of = last.log.answer == s.FINAL, [seller.kind == kind for kind in s.KINDS]
    first = finals.argmax(1)
    named = last.log.price[np.arange(len(first)), first]
    assert room[of[s.MOTIVATED] | of[s.BLUFFER]].max() < 0.1 and room[of[s.TRADER]].min() > 0.5
    np.testing.assert_array_equal(finals.any(1), of[s.BLUFFER] | of[s.FIRM])
    assert set(first[of[s.BLUFFER]]) == {1, 2} and set(first[of[s.FIRM]]) == {2, 3, 4}
    lies = named > 1.05 * seller.floor
    assert lies[of[s.BLUFFER]].mean() > 0.98 and lies[of[s.FIRM]].mean() < 0.02
    for tell in (named % 5 == 0, seller.wording == s.STOCK):
        assert 0.7 < tell[of[s.BLUFFER]].mean() < 0.9 and 0.1 < tell[of[s.FIRM]].mean() < 0.45
    assert left[of[s.FIRM]].mean() > 0.98 and 0.3 < left[of[s.GHOSTER]].mean() < 0.55
    assert not left[~of[s.FIRM] & ~of[s.GHOSTER]].any()


def test_an_offer_of_seven_tenths_of_the_floor_drives_four_in_ten_sellers_away():
    state = replace(scenario(), request=move(s.OFFER, 98), waiting=jnp.array(True))
    answers = jax.vmap(sellers.answer, (None, 0))(HAGGLE.observe(state, 1), seeds.keys(jax.random.key(0), 4000))
    assert (answers.kind == s.WALK).mean() == pytest.approx(0.4, abs=0.03)


def test_unsold_goods_end_at_half_their_asking_price():
    game = replace(ARBITRAGE, turns=1)
    state = game.init(jax.random.key(0))
    ask = int(state.threads.ask[0])
    assert turn(game, state, move(s.ACCEPT, stall=0))[1][0] == pytest.approx(math.log((20 - ask / 2) / 20))
    assert turn(game, state, move(s.ACCEPT, stall=4))[0].cash == 20
