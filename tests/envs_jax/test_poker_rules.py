"""Hold'em's rules, on hands worked out by hand."""

import itertools

import chex
import jax
import numpy as np
import pytest

import envs_jax
from envs_jax.poker import Poker, betting, cards, rules
from envs_jax.poker import state as s
from envs_jax.poker.state import ALL_IN, CALL, CHECK, FOLD, MIN_RAISE, POT, RAISE_TO
from tests import poker

HOLES, BOARD = "Ac Ad  Kc Kd  Qc Qd  Jc Jd", "2h 7s 8h 3s 9d"
CHECKED_DOWN = [CHECK] * 6


def after(*actions, stacks=(1000,) * 4, holes=HOLES, board=BOARD, limit=False, **changes):
    """Four seats, with blinds of 5 and 10."""
    stakes = Poker(4, limit).stakes._replace(**{key: np.array(value) for key, value in changes.items()})
    return poker.arranged(stakes._replace(stacks=np.int32(stacks)), holes, board, actions).table


@jax.jit
def choices(table):
    seat = table.mover
    return betting.offered(table, seat), betting.named_amounts(table, seat), betting.may_raise(table, seat)


def raises(table):
    offered, amounts, _ = jax.device_get(choices(table))
    return {MIN_RAISE + size: int(amounts[size]) for size in np.flatnonzero(offered[MIN_RAISE:])}


def test_hands_rank_as_the_rule_book_has_them():
    ascending = [
        ("Ac Qd 9h 7s 5c 3d 2h", cards.HIGH_CARD),
        ("Ac Qd 9h 7s 6c 3d 2h", cards.HIGH_CARD),
        ("Qc Kd Ah 2s 3c 3d 8h", cards.PAIR),  # a straight does not wrap round
        ("9c 9d 5h 5s 4c 4d 2h", cards.TWO_PAIR),  # a third pair is only a kicker
        ("9c 9d 5h 5s 3c 3d 6h", cards.TWO_PAIR),
        ("2c 2d 2h As Kc 9d 8h", cards.TRIPS),
        ("Ac 2d 3h 4s 5c Kd Kh", cards.STRAIGHT),
        ("Ac 2d 3h 4s 5c 6d Kh", cards.STRAIGHT),
        ("4c 5c 6c 7c 8d Jc Kh", cards.FLUSH),  # with a straight, but no straight flush
        ("3c 3d 3h 2s 2c 2d Ah", cards.FULL_HOUSE),
        ("3c 3d 3h 4s 4c 2d 2h", cards.FULL_HOUSE),
        ("2c 2d 2h 2s Kc Kd Kh", cards.QUADS),
        ("2c 2d 2h 2s Ac 3d 4h", cards.QUADS),
        ("Ac 2c 3c 4c 5c 6d Kc", cards.STRAIGHT_FLUSH),
        ("Ts Js Qs Ks As 2d 2h", cards.STRAIGHT_FLUSH),
    ]
    hands = cards.best_hand(cards.as_set(np.stack([poker.cards(held) for held, _ in ascending], axis=1)))
    assert hands.category.tolist() == [category for _, category in ascending]
    assert (np.diff(hands.strength) > 0).all()


def test_the_seat_after_the_big_blind_opens_and_the_big_blind_has_the_last_word():
    limps = [CALL, CALL, CALL, CHECK]
    tables = [after(*limps[:count]) for count in range(5)]
    assert [(table.street, table.mover) for table in tables] == [(0, 2), (0, 3), (0, 0), (0, 1), (1, 0)]
    assert choices(tables[3])[0][:4].tolist() == [False, True, False, True]


def test_heads_up_the_button_posts_the_small_blind_and_acts_first_only_before_the_flop():
    opening, flop = (poker.arranged(Poker().stakes, "Ac Ad Kc Kd", BOARD, done).table for done in ([], [CALL, CHECK]))
    assert (opening.bets.tolist(), opening.mover, flop.street, flop.mover) == ([10, 5], 1, 1, 0)


def test_a_raise_is_at_least_the_last_one_and_a_share_of_the_pot_counts_the_call():
    # The pot is 50, and 85 with the call of 35.
    assert raises(after((RAISE_TO, 35))) == {MIN_RAISE: 60, s.HALF_POT: 77, POT: 120, s.TWO_POTS: 205, ALL_IN: 1000}


def test_an_amount_is_offered_once_and_only_within_the_stack():
    assert raises(after(FOLD, FOLD, stacks=(60, 99, 99, 99))) == {MIN_RAISE: 20, POT: 30, s.TWO_POTS: 50, ALL_IN: 60}
    assert raises(after(FOLD, FOLD, stacks=(30, 99, 99, 99))) == {MIN_RAISE: 20, ALL_IN: 30}
    assert raises(after(FOLD, FOLD, stacks=(15, 99, 99, 99))) == {ALL_IN: 15}
    assert raises(after(ALL_IN, FOLD, FOLD, stacks=(99, 99, 50, 99))) == {}  # nobody is left to answer one


@pytest.mark.parametrize(("short", "reopened"), [(69, False), (70, True)])
def test_an_all_in_reopens_the_betting_only_if_it_is_a_full_raise(short, reopened):
    actions, stacks = [(RAISE_TO, 40), ALL_IN, FOLD, CALL], (500, 500, 500, short)
    assert raises(after(*actions[:3], stacks=stacks))[MIN_RAISE] == short + 30  # the big blind has yet to act
    assert choices(table := after(*actions, stacks=stacks))[2] == reopened and table.mover == 2


def test_limit_has_one_size_which_doubles_on_the_turn_and_four_raises_a_street():
    assert [raises(after(*[MIN_RAISE] * count, limit=True)) for count in (0, 3, 4)] == [{3: 20}, {3: 50}, {}]
    to_flop = [FOLD, FOLD, CALL, CHECK]
    assert [raises(after(*to_flop, *[CHECK] * count, limit=True)) for count in (0, 2)] == [{3: 10}, {3: 20}]


@pytest.mark.parametrize("action", [CHECK, s.ILLEGAL, 99, (RAISE_TO, 19), (RAISE_TO, 1001), (RAISE_TO, -5)])
def test_an_illegal_action_folds(action):
    chex.assert_trees_all_equal(after(action), after(FOLD))


def test_each_all_in_wins_only_what_it_covered_and_an_uncalled_bet_returns():
    table = after(POT, ALL_IN, CALL, CALL, CALL, stacks=(50, 120, 200, 1000))
    assert table.over and table.stacks.tolist() == [4 * 50, 3 * 70, 2 * 80, 800]


def test_a_split_pot_gives_its_odd_chip_to_the_first_seat_after_the_button():
    table = after(CALL, FOLD, FOLD, CHECK, *CHECKED_DOWN, holes="4c 4d  Ac Kd  Ad Kc  Jc Jd")
    assert table.stacks.tolist() == [995, 1003, 1002, 1000]


@pytest.mark.parametrize(("dead", "won"), [(False, 4 * 2), (True, 2 + 3 * 5)])
def test_a_seat_that_is_short_of_the_ante_wins_whole_antes_only_if_they_are_dead(dead, won):
    table = after(CALL, FOLD, CHECK, *CHECKED_DOWN, stacks=(2, 99, 99, 99), antes=np.int32([5] * 4), dead_antes=dead)
    assert table.over and table.stacks[0] == won and table.stacks.sum() == 299


def test_the_reward_is_net_big_blinds_paid_once():
    game, key = Poker(), jax.random.key(0)
    state = poker.arranged(game.stakes, "Ac Ad Kc Kd", BOARD, [POT])
    for paid in ([-1, 1], [0, 0]):
        state, rewards = jax.jit(game.step)(state, s.Action(np.array([FOLD, ALL_IN]), np.zeros(2, int)), key)
        assert rewards.tolist() == paid
    assert jax.tree.map(list, game.outcome(state)) == {"mbb": [-1000, 1000], "fold_rate": [True, False]}


@pytest.mark.parametrize("options", [{"stack": 6}, {"players": 3, "stack": 8, "ante": 0.5}, {"limit": True}])
def test_no_line_of_least_raises_outruns_max_decisions_and_the_longest_comes_close(options):
    """Every way of spreading up to 5 raises a street, each made by the last seat that can."""
    game = envs_jax.make("poker", **options)
    seats = np.arange(game.players)

    def decisions(stakes, wanted):
        def turn(table, _):
            offered, made = betting.offered(table, table.mover), table.raises[table.street]
            raising = (made < wanted[table.street]) & (table.waiting.sum() == 1) & offered[MIN_RAISE]
            move = jax.numpy.where(raising, MIN_RAISE, CHECK + offered[CALL])
            return rules.act(table, s.named(move), seats), table.waiting & (seats == table.mover)

        return jax.lax.scan(turn, rules.begin(stakes, seats), length=40)[1].sum(0).max()

    longest = jax.jit(jax.vmap(decisions, (None, 0)))(game.stakes, np.array([*itertools.product(range(6), repeat=4)]))
    assert game.max_decisions - 1 <= longest.max() <= game.max_decisions


@pytest.mark.parametrize("options", [{"players": 7}, {"stack": 1}, {"ante": 0.25}, {"ante": 2}, {"cap": -1}])
def test_an_option_out_of_range_is_named(options):
    with pytest.raises(envs_jax.GameError, match=next(iter(options))):
        envs_jax.make("poker", **options)
