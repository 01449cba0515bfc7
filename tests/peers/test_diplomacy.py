"""Diplomacy against the `diplomacy` package, which is run as a black box: random boards, and orders from its lists."""

import random
from collections import Counter, defaultdict
from functools import reduce
from itertools import combinations

import numpy as np
import pytest
from diplomacy import Game

from envs_jax.diplomacy.board import BORDERS, CENTRE, HOME, PLACES, POWERS, PROVINCES, REACHES, SEA, STANDS, WITHIN
from envs_jax.diplomacy.state import FALL_MOVES, SPRING_MOVES
from jaxrl_games.games.diplomacy import notation
from tests import diplomacy as ours

PHASES = 5_000
NEXT_TO = WITHIN.T @ REACHES.any(0)


def crowded_board(rng):
    """A few powers, packed into one part of the map so that their orders meet."""
    region, size = [rng.randrange(len(PROVINCES))], rng.choice([8, 12, 16, 20, 26, 34])
    while len(region) < size:
        near = np.setdiff1d(np.flatnonzero(NEXT_TO[region].any(0)), region)
        region += rng.choices(near.tolist(), NEXT_TO[region].sum(0)[near] * (1 + 2 * SEA[near]))
    powers, units, owned = rng.sample(POWERS, rng.choice([2, 3, 3, 4, 7])), defaultdict(list), defaultdict(list)
    for at in (at for at in region if rng.random() < 0.85):
        fleet = SEA[at] or (STANDS[1, WITHIN[:, at]].any() and rng.random() < 0.3)
        place = rng.choice(np.flatnonzero(STANDS[int(fleet)] & WITHIN[:, at]).tolist())
        units[rng.choice([power for power in powers if len(units[power]) < 17])].append(
            notation.unit_name(fleet, place)
        )
    for at in (at for at in np.flatnonzero(CENTRE) if rng.random() < 0.2 + size / 50):
        power = POWERS[HOME[at]] if HOME[at] >= 0 and POWERS[HOME[at]] in powers else rng.choice(powers)
        owned[power] += [PROVINCES[at]] * (len(owned[power]) < 17)
    return units, owned


def their_game(units, owned, phase):
    game = Game()
    game.clear_units()
    game.clear_centers()
    game.set_current_phase(phase)
    for power in POWERS:
        game.set_units(power, units.get(power, []))
        game.set_centers(power, owned.get(power, []))
    return game


def offered(game):
    """For each power, the orders on offer in each province."""
    possible = game.get_all_possible_orders()
    return {power: {at: sorted(set(possible[at]) - {"WAIVE"}) for at in sorted(provinces)}
            for power, provinces in game.get_orderable_locations().items()}  # fmt: skip


def without_coast(order):
    return order[:-3] if " S " in order and " - " in order and order[-3] == "/" else order


def movement_orders(rng, offers):
    """Some units move, often by convoy. Most of the others support or convoy what was in fact ordered."""
    choices = {at: orders for own in offers.values() for at, orders in own.items()}
    chosen, moving = {}, rng.choice([0.3, 0.45, 0.7])
    for at, orders in choices.items():
        moves = [order for order in orders if order.split()[2] == "-"]
        by_sea = [order for order in moves if order.endswith("VIA")]
        if rng.random() < moving:
            moves = by_sea if by_sea and rng.random() < 0.5 else moves
            chosen[at] = rng.choices(moves, [1 + 2 * (order.split()[3][:3] in choices) for order in moves])[0]
    real = {order.removesuffix(" VIA") for order in chosen.values()}
    real |= {order[:-3] for order in real if order[-3] == "/"}
    real |= {" ".join(orders[0].split()[:2]) for at, orders in choices.items() if at not in chosen}
    for at, orders in choices.items():
        helps = [order for order in orders if " ".join(order.split()[3:]) in real and order.split()[2] != "-"]
        weights = [1 + 3 * (" - " in order) + 16 * (" C " in order) for order in helps]
        chosen.setdefault(at, rng.choices(helps, weights)[0] if helps and rng.random() < 0.9 else rng.choice(orders))
    return {power: [chosen[at] for at in own] for power, own in offers.items()}


def other_orders(rng, offers, state):
    """Disbands are always ordered in full, since the package's civil disorder is that of an older edition."""
    chosen = {}
    for power, own in offers.items():
        due = state["builds"][power]["count"] if state["name"][0] == "W" else len(own)
        provinces = rng.sample(sorted(own), min(len(own), abs(due)))
        chosen[power] = [rng.choice(own[at]) for at in provinces if due < 0 or rng.random() < 0.95]
    return chosen


def processed(game, orders):
    for power, own in orders.items():
        game.set_orders(power, own)
    game.process()
    return game.get_state()


def their_result(game):
    """The package's second fault, listing occupied provinces as retreats, may keep a unit that has nowhere to go."""
    state, trapped = game.get_state(), set()
    if state["name"].endswith("R"):
        units = {f"*{orders[0][:-2]}": orders for own in offered(game).values() for orders in own.values()}
        trapped = {unit for unit, orders in units.items() if len(orders) == 1}
        if trapped == units.keys():
            state = processed(game, {})
    kept = {power: set(own) - trapped for power, own in state["units"].items()}
    return (state["name"], ours.sets(kept), ours.sets(state["centers"])), bool(trapped)


def our_result(state):
    units, dislodged = ours.names(state.units), ours.names(state.dislodged)
    for power, own in dislodged.items():
        units[power] = units.get(power, set()) | {f"*{unit}" for unit in own}
    return "COMPLETED" if state.over else notation.phase_name(state.year, state.phase), units, ours.centres(state)


def turned(orders, changes):
    return {power: [changes.get(order, order) for order in own] for power, own in orders.items()}


def has_route(order, fleets):
    reached = {PROVINCES.index(order[2:5])}
    seas = {PROVINCES.index(sea) for sea in fleets}
    for _ in seas:
        reached |= {sea for sea in seas if NEXT_TO[sea, list(reached)].any()}
    return NEXT_TO[list(reached & seas), PROVINCES.index(order[8:11])].any()


def by_sea(orders):
    """Each army that says VIA, or is offered a whole convoy with a fleet of its own; and if it has a route."""
    for power, own in orders.items():
        for order in (order for order in own if order[0] == "A" and order[6] == "-"):
            fleets = {each[2:5]: other for other in orders for each in orders[other] if each[6:] == f"C {order[:11]}"}
            routed = has_route(order, fleets)
            if order.endswith("VIA") or (routed and power in fleets.values()):
                yield order, routed


def next_door(order):
    return BORDERS[0, PLACES.index(order[2:5]), PLACES.index(order[8:11])]


def older_edition(orders):
    """In version 2 of the DATC, an army marches next door if its convoy fails, unless it said VIA and had a route."""
    return {
        order: f"{order[:11]} VIA" if routed else order[:11] for order, routed in by_sea(orders) if next_door(order)
    }


def against_own(orders, attacks):
    """Holds in place of each support for one of `attacks` on a unit of the supporter's own power."""
    return {order: f"{order.split(' S ')[0]} H" for own in orders.values() for order in own
            if " S " in order and " - " in order and any(each[2:5] == order.split()[-1][:3] for each in own)
            and (order.split()[4][:3], order.split()[-1][:3]) in attacks}  # fmt: skip


def convoyed_self_dislodgement(orders):
    return against_own(orders, {(order[2:5], order[8:11]) for order, _ in by_sea(orders)})


def moves_in(orders):
    return {(words[1][:3], words[3][:3]) for own in orders.values() for words in map(str.split, own) if words[2] == "-"}


def head_to_head_self_dislodgement(orders):
    moves = moves_in(orders)
    return against_own(orders, {move for move in moves if move[::-1] in moves})


def self_disruption(orders):
    fleets = {order[2:5] for own in orders.values() for order in own if " C " in order}
    return against_own(orders, {move for move in moves_in(orders) if move[1] in fleets})


# Where the package is known to differ. Each gives the orders to change, so that both sides avoid the matter.
DIFFERENCES = older_edition, convoyed_self_dislodgement, head_to_head_self_dislodgement, self_disruption


def moved(units, owned, phase, orders):
    game = their_game(units, owned, notation.phase_name(1901, phase))
    processed(game, orders)
    return game, ours.after(ours.board(units, phase, owned), orders)


@pytest.mark.slow
def test_random_phases_agree_in_results_and_legal_orders():
    rng, seen, unexplained = random.Random(0), Counter(), []

    def offers_agreed(game, state):
        offers = offered(game)
        if game.get_current_phase().endswith("R"):  # a trapped unit is already gone from our board
            offers = {power: {at: each for at, each in own.items() if len(each) > 1} for power, own in offers.items()}
        for power in (power for power in POWERS if offers[power] or power in ours.names(state.units)):
            theirs = {without_coast(order) for orders in offers[power].values() for order in orders}
            assert theirs == ours.legal_orders(state, power), game.get_state()
        seen.update(["phases", game.get_current_phase()[-1]])
        return offers

    def agree(game, state):
        result, trapped = their_result(game)
        seen["occupied retreats"] += trapped
        return result == our_result(state)

    while seen["phases"] < PHASES:
        (units, owned), phase = crowded_board(rng), rng.choice([SPRING_MOVES, FALL_MOVES, FALL_MOVES])
        start = their_game(units, owned, notation.phase_name(1901, phase)), ours.board(units, phase, owned)
        orders = movement_orders(rng, offers_agreed(*start))
        orders = turned(
            orders, {order: order[:11] for order, routed in by_sea(orders) if next_door(order) and not routed}
        )
        seen.update(order.split()[2] for own in orders.values() for order in own)
        game, state = moved(units, owned, phase, orders)
        if not agree(game, state):
            known = [each for each in DIFFERENCES if turned(orders, each(orders)) != orders]
            for avoided in (some for size in (1, 2, 3) for some in combinations(known, size)):
                changed = reduce(lambda orders, each: turned(orders, each(orders)), avoided, orders)
                if agree(*(both := moved(units, owned, phase, changed))):
                    seen.update(each.__name__ for each in avoided)
                    game, state = both
                    break
            else:
                unexplained.append((orders, their_result(game), our_result(state)))
                continue
        while game.get_current_phase()[-1] in "RA":
            orders = other_orders(rng, offers_agreed(game, state), game.get_state())
            processed(game, orders)
            state = ours.after(state, orders)
            assert agree(game, state), orders
    print(seen, *unexplained, sep="\n")
    assert not unexplained
    assert min(seen["M"], seen["R"], seen["A"]) > PHASES / 10 and min(seen["S"], seen["C"]) > PHASES / 2
    assert sum(seen[each.__name__] for each in DIFFERENCES) < PHASES / 100


def both_boards(**written):
    orders = {power: own.split(", ") for power, own in written.items()}
    units = {power: [order[:5] for order in own] for power, own in orders.items()}
    game, state = moved(units, {}, SPRING_MOVES, orders)
    return ours.sets(game.get_state()["units"]), ours.names(state.units)


def test_the_package_dislodges_in_a_head_to_head_battle_of_equal_strengths():
    """Turkey's support cannot count against its own army, so the attack is 2. The defence is 2, whoever supports it."""
    theirs, mine = both_boards(
        ENGLAND="A BUD - SER, A TRI S A BUD - SER, A VIE S A SER - BUD", TURKEY="A SER - BUD, A RUM S A BUD - SER"
    )
    assert "*A SER" in theirs["TURKEY"] and "A SER" in mine["TURKEY"]


def test_the_package_disrupts_a_convoy_whose_fleets_it_does_not_dislodge():
    theirs, mine = both_boards(
        FRANCE="A CON - APU VIA, F AEG C A CON - APU, F EAS - ION", TURKEY="F ION C A CON - APU, F TYS S F EAS - ION"
    )
    assert theirs["TURKEY"] == mine["TURKEY"] == {"F ION", "F TYS"}
    assert "A CON" in theirs["FRANCE"] and "A APU" in mine["FRANCE"]
