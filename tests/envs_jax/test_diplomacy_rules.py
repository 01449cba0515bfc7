"""Diplomacy's rules and bots, on positions that were worked out from the rule book."""

import jax
import numpy as np
import pytest

import envs_jax
from envs_jax.diplomacy import bots, orders, rules, scoring
from envs_jax.diplomacy import state as kinds
from envs_jax.diplomacy.board import CENTRE, PLACES, POWERS, PROVINCES, SEA
from envs_jax.diplomacy.state import FALL_MOVES, WINTER, observe
from jaxrl_games.games.diplomacy import notation
from tests.diplomacy import after, board, centres, legal_orders, names, sets, stepped


def phase(state):
    return notation.phase_name(state.year, state.phase)


def everyone(units):
    return set().union(*names(units).values())


def test_the_map_and_the_opening():
    state = jax.device_get(envs_jax.make("diplomacy").init(jax.random.key(0)))
    assert (len(PROVINCES), len(PLACES), CENTRE.sum(), SEA.sum()) == (75, 81, 34, 19)
    assert names(state.units)["RUSSIA"] == {"A MOS", "A WAR", "F SEV", "F STP/SC"} and len(everyone(state.units)) == 22
    assert centres(state)["ENGLAND"] == {"EDI", "LON", "LVP"}


# France's orders, Germany's, the units that stand afterwards, and the dislodged.
MOVEMENTS = {
    "equals bounce": ("A PAR - BUR", "A MUN - BUR", "A PAR, A MUN", ""),
    "no swap over land": ("A BUR - MUN", "A MUN - BUR", "A BUR, A MUN", ""),
    "a support wins": ("A PAR - BUR, A MAR S A PAR - BUR", "A BUR H", "A BUR, A MAR", "A BUR"),
    "a supported hold": ("A PAR - BUR, A MAR S A PAR - BUR", "A BUR H, A MUN S A BUR",
                         "A PAR, A MAR, A BUR, A MUN", ""),
    "a mover takes no support to hold": (
        "A PAR - BUR, A MAR S A PAR - BUR, A BEL H", "A BUR - BEL, A MUN S A BUR",
        "A BUR, A MAR, A BEL, A MUN", "A BUR"),
    "an attack cuts": ("A PAR - BUR, A MAR S A PAR - BUR", "A BUR H, A PIE - MAR", "A PAR, A MAR, A BUR, A PIE", ""),
    "but not from the target": ("A PAR - BUR, A MAR S A PAR - BUR", "A BUR - MAR", "A BUR, A MAR", "A BUR"),
    "no power dislodges itself": ("A PAR - BUR, A MAR S A PAR - BUR, A BUR H", "", "A PAR, A MAR, A BUR", ""),
    "nor helps another to": ("A BUR H, A MAR S A MUN - BUR", "A MUN - BUR", "A BUR, A MAR, A MUN", ""),
    "nor a convoyed army": (
        "A BEL H, A PIC S A LON - BEL", "A LON - BEL VIA, F ENG C A LON - BEL", "A BEL, A PIC, A LON, F ENG", ""),
    "a beleaguered garrison stays": (
        "A PAR - BUR, A MAR S A PAR - BUR", "A MUN - BUR, A RUH S A MUN - BUR", "A PAR, A MAR, A MUN, A RUH", ""),
    "a circle moves": ("F BRE - PIC, A PIC - PAR", "A PAR - BRE", "F PIC, A PAR, A BRE", ""),
    "two fleets convoy": ("A LON - POR VIA, F ENG C A LON - POR", "F MAO C A LON - POR", "A POR, F ENG, F MAO", ""),
    "a dislodged fleet carries nobody": (
        "A LON - BEL VIA, F ENG C A LON - BEL", "F MAO - ENG, F IRI S F MAO - ENG", "A LON, F ENG, F IRI", "F ENG"),
    "a second route is enough": (
        "A LON - BEL VIA, F ENG C A LON - BEL, F NTH C A LON - BEL", "F MAO - ENG, F IRI S F MAO - ENG",
        "A BEL, F NTH, F ENG, F IRI", "F ENG"),
    "a swap by convoy": ("A PIC - BEL, F ENG C A PIC - BEL", "F BEL - PIC", "A BEL, F ENG, F PIC", ""),
    "a paradox stops the convoy": (
        "A BRE - LON VIA, F ENG C A BRE - LON", "F LON S F WAL - ENG, F WAL - ENG", "A BRE, F LON, F ENG", "F ENG"),
    "a fleet keeps to its coast": ("F GAS - SPA/SC, F POR - SPA/NC", "F BUL/EC - GRE", "F GAS, F SPA/NC, F BUL/EC", ""),
    "two coasts are one province": ("F GAS - SPA/NC", "F WES - SPA/SC", "F GAS, F WES", ""),
    "illegal orders hold": ("A PAR - MUN, F BRE - PAR, A MAR - LYO", "", "A PAR, F BRE, A MAR", ""),
}  # fmt: skip


@pytest.mark.parametrize("case", MOVEMENTS)
def test_a_movement(case):
    france, germany, standing, dislodged = MOVEMENTS[case]
    given = {"FRANCE": france, "GERMANY": germany}
    state = after(board(given), given)
    assert everyone(state.units) == set(standing.split(", ")) and everyone(state.dislodged) == {dislodged} - {""}
    assert phase(state) == ("S1901R" if dislodged else "F1901M")


def test_with_explicit_via_an_army_next_door_marches_unless_it_says_so():
    for via, standing in (("", {"A PIC", "F ENG", "F BEL"}), (" VIA", {"A BEL", "F ENG", "F PIC"})):
        given = {"FRANCE": f"A PIC - BEL{via}, F ENG C A PIC - BEL", "GERMANY": "F BEL - PIC"}
        assert everyone(after(board(given), given, explicit_via=True).units) == standing


def test_legal_orders():
    state = board({"FRANCE": "A PIC, F ENG", "GERMANY": "A BUR"})
    coasts = ["BEL", "BRE", "LON", "WAL"]
    assert legal_orders(state, "GERMANY") == {
        "A BUR H", "A BUR S A PIC", "A BUR S A PIC - BEL", "A BUR S A PIC - PAR", "A BUR S F ENG - BEL",
        "A BUR S F ENG - PIC", *(f"A BUR - {to}" for to in ["BEL", "GAS", "MAR", "MUN", "PAR", "PIC", "RUH"]),
    }  # fmt: skip
    assert {order for order in legal_orders(state, "FRANCE") if "VIA" in order or " C " in order} == {
        *(f"A PIC - {to} VIA" for to in coasts), *(f"F ENG C A PIC - {to}" for to in coasts)
    }  # fmt: skip


def test_a_retreat_avoids_units_standoffs_and_the_attackers_province_and_two_to_one_place_disband():
    given = {"FRANCE": "A PAR - BUR, A MAR S A PAR - BUR, A BRE - PIC, A KIE - HOL, F NTH S A KIE - HOL",
             "GERMANY": "A BUR H, F ENG - PIC, A HOL H"}  # fmt: skip
    state = after(board(given), given)
    assert legal_orders(state, "GERMANY") == {
        "A BUR D", "A HOL D", "A HOL R BEL", "A HOL R RUH", *(f"A BUR R {to}" for to in ("BEL", "GAS", "MUN", "RUH"))
    }  # fmt: skip
    for retreats, kept in (("A BUR R BEL, A HOL R RUH", {"A BEL", "A RUH"}), ("A BUR R BEL, A HOL R BEL", set()),
                           ("A BUR R PAR", set())):  # fmt: skip
        assert names(after(state, {"GERMANY": retreats}).units)["GERMANY"] == {"F ENG", *kept}


def test_a_retreat_may_be_written_as_a_move():
    given = {"FRANCE": "A PAR - BUR, A MAR S A PAR - BUR", "GERMANY": "A BUR H"}
    state, order = after(board(given), given), [kinds.MOVE, 0, PLACES.index("MUN")]
    action = kinds.Action(*np.outer(order, np.array(PROVINCES) == "BUR").astype(np.int32))
    assert names(stepped(state, action).units)["GERMANY"] == {"A MUN"}


def test_a_unit_with_nowhere_to_go_is_disbanded_at_once():
    given = {"FRANCE": "A SPA - POR, F MAO S A SPA - POR", "GERMANY": "A POR H"}
    state = after(board(given), given)
    assert phase(state) == "F1901M" and names(state.units) == sets({"FRANCE": "A POR, F MAO"})


def test_centres_change_hands_after_the_fall_alone_and_builds_need_an_empty_home_centre():
    given, owned = {"FRANCE": "A MAR - SPA, A BUR - MUN, A PAR H"}, {"FRANCE": "PAR, MAR, BRE", "GERMANY": "MUN"}
    assert centres(after(board(given, centres=owned), given)) == sets(owned)
    state = after(board(given, FALL_MOVES, owned), given)
    assert phase(state) == "W1901A" and centres(state) == sets({"FRANCE": "PAR, MAR, BRE, SPA, MUN"})
    assert legal_orders(state, "FRANCE") == {"A MAR B", "F MAR B", "A BRE B", "F BRE B"}
    built = after(state, {"FRANCE": "A PAR B, F BRE B, A MAR B"})
    assert phase(built) == "S1902M" and everyone(built.units) == {"A SPA", "A MUN", "A PAR", "F BRE", "A MAR"}


@pytest.mark.parametrize(
    ("units", "ordered", "kept"),
    [("A PIC, A MUN", "A PIC D", "A MUN"), ("A PIC, A MUN", "", "A PIC"), ("A BUR, F PIC", "", "A BUR"),
     ("A BUR, A PIC", "", "A PIC")],
)  # fmt: skip
def test_an_owed_disband_takes_the_unit_named_or_the_furthest_then_a_fleet_then_the_first_by_name(units, ordered, kept):
    assert everyone(after(board({"FRANCE": units}, WINTER, {"FRANCE": "PAR"}), {"FRANCE": ordered}).units) == {kept}


def test_eighteen_centres_win_and_otherwise_squares_share():
    owned = {"FRANCE": [name for name in np.array(PROVINCES)[CENTRE] if name != "SPA"][:17]}
    for order, over in (("A MAR H", False), ("A MAR - SPA", True)):
        assert after(board({"FRANCE": "A MAR"}, FALL_MOVES, owned), {"FRANCE": order}).over == over
    assert scoring.shares(np.array([18, 16, 0, 0, 0, 0, 0])).tolist() == [1, 0, 0, 0, 0, 0, 0]
    np.testing.assert_allclose(scoring.shares(np.array([3, 4, 0, 0, 0, 0, 0]))[:2], [9 / 25, 16 / 25])


def test_standing_pays_the_first_two_and_fines_the_last_two_and_an_elimination():
    paid = scoring.standing(np.ones(7), np.array([9, 6, 6, 5, 4, 3, 0]))
    np.testing.assert_allclose(paid, [0.3, 0.15, 0.15, 0, 0, -0.2, -2.2], atol=1e-6)


@pytest.mark.parametrize(
    ("france", "germany", "italy", "paid"),
    [("A PAR - BUR", "A MUN S A PAR - BUR", "A BUR H", 1), ("A LON - BEL VIA", "F ENG C A LON - BEL", "", 1),
     ("A BUR H", "A MUN S A BUR", "A MAR - BUR", 1), ("A BUR H", "A MUN S A BUR", "", 0),
     ("A PAR - BUR", "A MUN S A PAR - BUR", "A TYR - MUN", 0), ("A BUR H", "A MUN S A BUR, A RUH - BUR", "", 0)],
)  # fmt: skip
def test_coalition_counts_help_between_powers_that_worked(france, germany, italy, paid):
    given = {"FRANCE": france, "GERMANY": germany, "ITALY": italy}
    assert after(board(given), given).coalition.tolist() == [paid * (name in ("FRANCE", "GERMANY")) for name in POWERS]


def test_press_changes_nothing_on_the_board():
    given = {"FRANCE": "A PAR - BUR"}
    state = after(board(given, kinds.SPRING_PRESS), given, press=True)
    assert state.phase == kinds.SPRING_MOVES and everyone(state.units) == {"A PAR"}
    assert after(state, given, press=True).phase == kinds.FALL_PRESS


def test_greedy_takes_centres_and_supports_itself():
    owned = {"FRANCE": "PAR, MAR, BRE, BEL, HOL", "GERMANY": "MUN"}
    state = board({"FRANCE": "A MAR, A BUR, A RUH", "GERMANY": "A MUN, A KIE"}, FALL_MOVES, owned)
    view = observe(state, POWERS.index("FRANCE"))
    played = notation.write(view, bots.greedy(view, jax.random.key(0)))
    assert played[1] == "A MAR - SPA" and played[::2] == ["A BUR - MUN", "A RUH S A BUR - MUN"]


def test_random_draws_each_legal_order_evenly():
    state = board({"FRANCE": "F ENG", "GERMANY": "A PIC, A WAL, F NTH"})
    view, legal = observe(state, POWERS.index("FRANCE")), legal_orders(state, "FRANCE")
    drawn = jax.vmap(bots.random, (None, 0))(view, jax.random.split(jax.random.key(0), 100 * len(legal)))
    different, counts = np.unique(np.stack(drawn, 1), axis=0, return_counts=True)
    assert {notation.write(view, kinds.Action(*action))[0] for action in different} == legal
    assert len(counts) == len(legal) and counts.min() > 60 and counts.max() < 140


def test_in_long_games_bots_give_only_legal_orders_and_no_power_outgrows_its_centres():
    state, seen = jax.device_get(kinds.opening(12, False)), set()
    act = [jax.jit(jax.vmap(lambda seat, key, state, bot=bot: bot(observe(state, seat), key), (0, 0, None)))
           for bot in (bots.random, bots.greedy)]  # fmt: skip
    merged, sanitised = jax.jit(orders.merged), jax.jit(orders.sanitised)
    for key in jax.random.split(jax.random.key(0), (60, 7)):
        both = [bot(np.arange(7), key, state) for bot in act]
        action = merged(state, jax.tree.map(lambda x, y: np.where(np.arange(7)[:, None] % 2, x, y), *both))
        assert state.over or np.array_equal(sanitised(state, action), action)
        state = rules.step(state, action, False, False)
        seen.add(int(state.phase))
        if state.phase == kinds.SPRING_MOVES:
            assert (kinds.counted(state.units.power) <= kinds.counted(state.owner)).all()
    assert state.over and seen >= {kinds.FALL_RETREATS, WINTER}
