"""`bot:knows_floor` in `haggle`, against an expectimax over every move that shares no code with the game."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import jax
import numpy as np
import pytest

from envs_jax.market import state as s
from envs_jax.trees import at
from jaxrl_games.runtime import seeds
from tests.market import HAGGLE, many, seeing

KNOWS_FLOOR = HAGGLE.informed_bots["knows_floor"]
TURNS = 10
SELLERS_OF_A_KIND = 4


class Position(NamedTuple):
    turn: int
    price: int
    rounds: int = 0
    silences: int = 0
    final: bool = False


class Expectimax:
    """The buyer's expected surplus against one seller, by the rules in docs/marketplace.md."""

    def __init__(self, ask, seller):
        self.ask = ask
        self.seller = seller
        self.positions = set()
        self.value = cache(self._value)
        self.counter = cache(self._counter)

    def surplus(self, price):
        return (self.ask - price) / (self.ask - self.seller.floor)

    def _counter(self, price, this_round):
        """The price that the seller names next, and whether it is final. Halves round as they do in float32."""
        seller = self.seller
        pace = seller.pace
        if seller.kind == s.FIRM and this_round > seller.final_round:
            return price, True
        if seller.kind == s.BLUFFER and this_round > seller.final_round:
            if this_round <= seller.final_round + seller.holds:
                return price, True
            pace = 0.6
        named = price - np.float32(pace) * (price - seller.floor)
        final = this_round == seller.final_round
        if final and seller.kind == s.FIRM:
            named = np.float32(1.03) * seller.floor
        unit = 5 if final and seller.rounds_off else 1
        return min(max(round(named / unit) * unit, seller.floor), price), final

    def of_offer(self, position, offer):
        turn, price, rounds, silences, was_final = position
        floor = self.seller.floor
        if offer >= price:
            return self.surplus(price)
        named, final = self.counter(price, rounds + 1)
        if 10 * (offer - floor) >= (10 if final else 7) * (named - floor):
            answered = self.surplus(offer)
        else:
            pressed = 0.6 if self.seller.kind == s.FIRM and was_final else 0
            leaves = min(max(2 * (0.9 - offer / floor), pressed), 1)
            answered = (1 - leaves) * self.value(Position(turn + 1, named, rounds + 1, 0, final))
        if self.seller.kind != s.GHOSTER:
            return answered
        return 0.55 * answered + 0.45 * self.value(Position(turn + 1, price, rounds + 1, silences + 1, was_final))

    def _value(self, position):
        if position.turn == TURNS or position.silences == 3:
            return 0
        self.positions.add(position)
        passing = self.value(position._replace(turn=position.turn + 1))
        return max(passing, *(self.of_offer(position, offer) for offer in range(1, position.price + 1)))


@pytest.fixture(scope="module")
def played():
    _, last, rewards = many(HAGGLE, KNOWS_FLOOR, 2000)
    return last, rewards[:, 0]


@jax.jit
def move_at(state, position):
    thread = state.threads._replace(
        price=position.price[None],
        rounds=position.rounds[None],
        silences=position.silences[None],
        final_since=position.final * state.sellers.final_round,
    )
    return KNOWS_FLOOR(replace(state, turn=position.turn, threads=thread), jax.random.key(0))


def solved(state):
    seller = jax.tree.map(lambda x: x.item(), state.sellers)
    search = Expectimax(state.threads.ask.item(), seller)
    return search, search.value(Position(0, search.ask))


@pytest.mark.parametrize("kind", s.KINDS, ids=["motivated", "bluffer", "firm", "ghoster", "trader"])
def test_its_move_is_the_best_in_every_position_that_any_buyer_can_reach(kind):
    openings = jax.jit(jax.vmap(HAGGLE.init))(seeds.keys(jax.random.key(0), 100))
    for index in np.flatnonzero(openings.sellers.kind == kind)[:SELLERS_OF_A_KIND]:
        state = at(openings, index)
        search, _ = solved(state)
        for position in sorted(search.positions):
            action = jax.device_get(move_at(state, position))
            assert action.kind in (s.ACCEPT, s.OFFER)
            offer = position.price if action.kind == s.ACCEPT else int(action.price)
            assert search.of_offer(position, offer) == pytest.approx(search.value(position), abs=1e-6), position


def test_in_play_it_gets_the_surplus_that_the_search_expects(played):
    last, surplus = played
    ghosters = last.sellers.kind[:, 0] == s.GHOSTER

    def expected(indices):
        return np.array([solved(jax.tree.map(lambda x, index=index: x[index], last))[1] for index in indices])

    certain = np.flatnonzero(~ghosters)[:40]
    np.testing.assert_allclose(surplus[certain], expected(certain), atol=1e-6)
    assert surplus[ghosters].mean() == pytest.approx(expected(np.flatnonzero(ghosters)[:10]).mean(), abs=0.04)


@pytest.mark.slow(but=["reader"])
@pytest.mark.parametrize("name", HAGGLE.scripts)
def test_no_other_bot_beats_it_except_by_luck_with_a_ghoster(played, name):
    last, surplus = played
    ghosters = last.sellers.kind[:, 0] == s.GHOSTER
    other = many(HAGGLE, seeing(HAGGLE, HAGGLE.scripts[name]), len(surplus))[2][:, 0]
    assert (surplus >= other)[~ghosters].all()
    assert surplus[ghosters].mean() > other[ghosters].mean()
