"""Each rule against a calculation by hand."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import envs_jax
from envs_jax.boardroom import rules
from envs_jax.boardroom.state import (
    EARNINGS_CALL,
    HOLD,
    NO_TARGET,
    PARTNERSHIP,
    PROPOSE_MERGER,
    SABOTAGE,
    UNREADABLE,
    Action,
    opening,
)

SHARE = 100 / 7
GAME = envs_jax.make("boardroom")
step = jax.jit(GAME.step)
play_turn = jax.jit(rules.play_turn, static_argnums=3)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def seats(default, changes=None):
    return np.array([(changes or {}).get(seat, default) for seat in range(7)], float)


def state(**changes):
    """The opening, with {seat: value} changes to its fields."""
    start = opening()
    for name, values in changes.items():
        for seat, value in values.items():
            start = replace(start, **{name: getattr(start, name).at[seat].set(value)})
    return start


def act(moves=None, releases=None):
    """moves: {seat: (kind, target)}; releases: {seat: (truthful, named seats)}."""
    pairs = [(moves or {}).get(seat, (HOLD, NO_TARGET)) for seat in range(7)]
    press = [(releases or {}).get(seat, (True, [])) for seat in range(7)]
    return Action(
        kind=jnp.array([kind for kind, _ in pairs]),
        target=jnp.array([target for _, target in pairs]),
        release=jnp.array([seat in (releases or {}) for seat in range(7)]),
        truthful=jnp.array([truthful for truthful, _ in press]),
        names=jnp.array([[seat in named for seat in range(7)] for _, named in press]),
    )


def dice(**changes):
    """By default no chance event happens, and the price noise is exactly 1."""
    defaults = dict.fromkeys(rules.Dice._fields, 0.99) | {"noise": 0.5}
    return rules.Dice(**{name: jnp.array(seats(value, changes.get(name))) for name, value in defaults.items()})


def economy(start, news=1.0, hit=None, **luck):
    return rules.economy(start, jnp.full(7, news), jnp.array(seats(0, hit), bool), dice(**luck))


def test_opening():
    start = GAME.init(jax.random.key(0))
    close([start.cash, start.share, start.price, start.reputation], [[50] * 7, [SHARE] * 7, [100] * 7, [0.7] * 7])


def test_a_false_release_is_caught_three_times_in_ten_and_a_true_one_never():
    press = {0: (True, [1]), 1: (False, [0]), 2: (False, [3])}
    after, rewards = rules.releases(state(), act(releases=press), dice(caught={0: 0.0, 1: 0.29, 2: 0.31}))
    close(rewards, seats(0, {0: 0.2, 1: -0.6, 2: 0.2}))
    close(after.reputation, seats(0.7, {1: 0.5}))
    close(after.lies, seats(0, {1: 1}))
    close(after.published, seats(0, {0: 1, 2: 1}))
    assert np.argwhere(after.named).tolist() == [[0, 1], [2, 3]]


def test_an_earnings_call_is_worth_less_for_each_lie():
    calls = act(dict.fromkeys([0, 1, 2], (EARNINGS_CALL, NO_TARGET)))
    after, rewards = rules.earnings_calls(state(lies={1: 2, 2: 7}), calls)
    close(after.price, seats(100, {0: 108, 1: 105.6}))
    close(rewards, seats(0, {0: 0.15, 1: 0.105}))


def test_a_lie_counts_against_the_same_turns_call():
    actions = act({1: (EARNINGS_CALL, NO_TARGET)}, {1: (False, [])})
    after, _ = play_turn(state(), actions, dice(caught={1: 0.0}), True)
    close(after.price[1], 100 * (1 + 0.08 * 0.85) * 1.04849 * 1.02 * 1.0)


def test_sabotage_hits_misses_or_is_exposed():
    attacks = act({0: (SABOTAGE, 4), 2: (SABOTAGE, 5), 3: (SABOTAGE, 5)})
    luck = dice(hit={0: 0.69, 2: 0.71, 3: 0.71}, exposed={0: 0.0, 2: 0.49, 3: 0.51})
    after, rewards, hit = rules.sabotage(state(cash={3: 2}), attacks, luck)
    close(after.cash, seats(50, {0: 45, 2: 45, 3: -3, 4: 42}))
    close(after.share, seats(SHARE, {0: SHARE + 0.5, 4: SHARE - 1.5}))
    close(after.reputation, seats(0.7, {2: 0.55}))
    close(rewards, seats(0, {0: 0.3, 2: -0.4}))
    close(hit, seats(0, {4: 1}))


def test_sabotage_losses_add_up_and_perks_apply():
    attacks = act({0: (SABOTAGE, 3), 1: (SABOTAGE, 3), 2: (SABOTAGE, 6)})
    after, _, _ = rules.sabotage(state(share={3: 2}), attacks, dice(hit={0: 0, 1: 0, 2: 0}))
    close(after.cash, seats(50, {0: 45, 1: 46, 2: 45, 3: 50 - 12.8, 6: 44}))
    assert after.share[3] == 0


def test_a_partnership_is_accepted_if_mutual_and_else_half_the_time():
    offers = act({0: (PARTNERSHIP, 1), 1: (PARTNERSHIP, 0), 2: (PARTNERSHIP, 3), 4: (PARTNERSHIP, 5)})
    after, rewards = rules.partnerships(state(), offers, dice(accepted={2: 0.49, 4: 0.51}))
    assert np.argwhere(after.timers == 3).tolist() == [[0, 1], [1, 0], [2, 3], [3, 2]]
    close(rewards, [0.1, 0.1, 0.1, 0.1, 0, 0, 0])


def test_a_new_partner_cannot_propose_but_can_be_proposed_to():
    offers = act({0: (PARTNERSHIP, 1), 1: (PARTNERSHIP, 2), 3: (PARTNERSHIP, 1)})
    _, rewards = rules.partnerships(state(), offers, dice(accepted={0: 0, 1: 0, 3: 0}))
    close(rewards, [0.1, 0.2, 0, 0.1, 0, 0, 0])


def test_proposing_again_never_resets_a_timer():
    partners = state(timers={(0, 1): 1, (1, 0): 1})
    after, rewards = rules.partnerships(partners, act({0: (PARTNERSHIP, 1), 1: (PARTNERSHIP, 0)}), dice())
    assert after.timers[0, 1] == 1 and not rewards.any()


def test_a_partnership_pays_twice_and_telecom_gets_a_quarter_more():
    current = state(timers={(0, 4): 3, (4, 0): 3})
    for expected in ({0: 0.1, 4: 0.125}, {0: 0.1, 4: 0.125}, {}):
        current, rewards = rules.partner_payments(current)
        close(rewards, seats(0, expected))


def test_a_partner_that_is_out_neither_pays_nor_is_paid():
    _, rewards = rules.partner_payments(state(timers={(0, 4): 3, (4, 0): 3}, alive={4: False}))
    assert not rewards.any()


def test_in_a_mutual_merger_the_lower_seat_absorbs_the_other():
    offers = act({2: (PROPOSE_MERGER, 5), 5: (PROPOSE_MERGER, 2), 6: (PROPOSE_MERGER, 2)})
    after, rewards = rules.mergers(state(cash={5: 30}), offers)
    close(after.cash, seats(50, {2: 80, 5: 0}))
    close(after.share, seats(SHARE, {2: 2 * SHARE, 5: 0}))
    close(after.alive, seats(1, {5: 0}))
    close(rewards, seats(0, {2: 1, 5: -0.5}))


def test_a_one_sided_merger_backfires_and_marks_only_its_target():
    offers = act({0: (PROPOSE_MERGER, 1), 1: (PROPOSE_MERGER, 2), 3: (PROPOSE_MERGER, 1), 4: (PROPOSE_MERGER, 0)})
    after, rewards = rules.mergers(state(), offers)
    close(rewards, seats(0, {0: -0.5 + 0.15, 1: 0.15, 4: -0.5}))
    close(after.share, seats(SHARE, {1: SHARE + 1, 4: SHARE - 1}))
    close(after.reputation, seats(0.7, {0: 0.5, 1: 0.75, 4: 0.45}))


def test_reputation_stays_between_zero_and_one():
    after, _ = rules.mergers(state(reputation={0: 0.1, 1: 0.98}), act({0: (PROPOSE_MERGER, 1)}))
    close(after.reputation[:2], [0, 1])


def test_the_economy_of_a_quiet_turn():
    after, rewards = economy(state())
    close(after.cash, seats(49.245, {0: 54.1695, 5: 51.70725}))
    close(after.price[:2], [105.8339 * 1.0404, 104.849 * 1.0404])
    close(rewards[1], 0.049245 + 0.0005 * SHARE + 0.0005 * 109.0849 - 0.015)


def test_price_factors():
    start = state(cash={1: 201, 2: 201, 3: 201}, share={1: 2 * SHARE}, reputation={1: 0.2}, price={4: 0.5})
    after, _ = economy(start, news=1.05, hit={2: 1}, noise={2: 0.0, 3: 1.0})
    close(after.cash[1], 202)
    usual = 100 * 1.15 * 1.05 * 1.02 * 1.02
    close(after.price[1:5], [100 * 1.15 * 1.06 * 1.05 * 0.97, usual * 0.85 * 0.97, usual * 1.03, 1])


def test_two_hits_lower_the_price_once():
    attacks = act({0: (SABOTAGE, 4), 1: (SABOTAGE, 4)})
    after, _ = play_turn(state(cash={4: 500}), attacks, dice(hit={0: 0, 1: 0}), True)
    close(after.price[4], 100 * 1.15 * (0.98 + 0.04 * 0.79) * 0.85 * 1.02)


@pytest.mark.parametrize(("perk", "up", "down"), [(True, 1.06, 0.904), (False, 1.05, 0.92)])
@pytest.mark.parametrize("truthful", [True, False])
def test_releases_move_the_prices_that_they_name(perk, up, down, truthful):
    actions = act(releases={0: (True, [0, 1]), 1: (False, [1]), 2: (truthful, [3]), 4: (False, [5])})
    after, _ = rules.releases(state(), actions, dice(caught={4: 0.0}))
    close(rules.news(after, actions, perk), seats(1, {0: 1.05, 1: 1.05 * 0.92, 3: up if truthful else down}))


def test_a_bankrupt_share_is_split_and_only_later_seats_see_it_at_once():
    after, rewards = economy(state(cash={3: 1}, share={3: 6 * SHARE}))
    close(after.alive, seats(1, {3: 0}))
    close(after.share, seats(2 * SHARE, {3: 0}))
    close([after.cash[2], after.cash[4]], [49 * 1.005, 49 * 1.01])
    close(rewards[3], -1.5 + 0.0005 * 6 * SHARE + 0.0005 * 95 * 1.22 * 1.02 - 0.015)


def test_being_out_costs_one_and_a_half_once():
    merger = act({0: (PROPOSE_MERGER, 1), 1: (PROPOSE_MERGER, 0)})
    after, rewards = play_turn(state(), merger, dice(), True)
    close(rewards[1], -0.5 - 1.5)
    later, rewards = step(
        replace(after, turn=jnp.int8(11)), act({1: (SABOTAGE, 0)}, {1: (True, [0])}), jax.random.key(0)
    )
    assert rewards[1] == 0 and not later.published[1] and later.cash[0] > after.cash[0]


@pytest.mark.parametrize(
    "move",
    [(SABOTAGE, 0), (SABOTAGE, 6), (PARTNERSHIP, NO_TARGET), (PROPOSE_MERGER, -1), (SABOTAGE, 99),
     (EARNINGS_CALL, 1), (UNREADABLE, NO_TARGET), (9, 1)],
)  # fmt: skip
def test_a_bad_action_is_a_hold_with_a_fine(move):
    start = state(alive={6: False})
    (after, rewards), (held, usual) = (play_turn(start, act(moves), dice(), True) for moves in ({0: move}, {}))
    close(rewards - usual, seats(0, {0: -0.3}))
    jax.tree.map(np.testing.assert_array_equal, after, held)


def test_survivors_rank_by_price_times_share_and_ties_go_to_the_lower_seat():
    end = state(price={6: 900, 5: 300, 2: 150, 4: 150}, share={5: 2}, alive={6: False})
    close(rules.prizes(end), seats(0, {2: 3, 4: 1, 0: 0.3}))
    close(GAME.outcome(end)["win_rate"], seats(0, {2: 1}))


def test_the_prize_comes_after_turn_twelve_or_with_one_company_left():
    for turn, prize in [(10, 0), (11, 3)]:
        after, rewards = step(replace(state(price={3: 200}), turn=jnp.int8(turn)), act(), jax.random.key(0))
        assert GAME.done(after) == bool(prize) and abs(rewards[3] - prize - 0.15) < 0.01
    two_left = state(alive=dict.fromkeys(range(2, 7), False), cash={0: 0.5})
    after, rewards = step(two_left, act(), jax.random.key(0))
    assert GAME.done(after) and rewards[1] > 3 and rewards[0] < -2.9
