"""Diplomacy against the `diplomacy` package, which is run as a black box: random boards, and orders from its lists."""

import random
from collections import Counter, defaultdict

import numpy as np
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


def their_result(state):
    return state["name"], ours.sets(state["units"]), ours.sets(state["centers"])


def our_result(state):
    units, dislodged = ours.names(state.units), ours.names(state.dislodged)
    for power, own in dislodged.items():
        units[power] = units.get(power, set()) | {f"*{unit}" for unit in own}
    won = state.over
    return "COMPLETED" if won else notation.phase_name(state.year, state.phase), units, ours.centres(state)


def turned(orders, unit, order):
    return {power: [order if each.startswith(unit) else each for each in own] for power, own in orders.items()}


def neighbourly_convoys(orders):
    """Each army's order to a province next door, with its power and the fleets that offer to convoy it."""
    for power, own in orders.items():
        for order in (order for order in own if order[0] == "A" and order[6] == "-"):
            fleets = {(other, each[2:5]) for other in orders for each in orders[other] if each[6:] == f"C {order[:11]}"}
            if BORDERS[0, PLACES.index(order[2:5]), PLACES.index(order[8:11])]:
                yield power, order, fleets


def has_route(order, fleets):
    reached, seas = {PROVINCES.index(order[2:5])}, {PROVINCES.index(sea) for _, sea in fleets}
    for _ in seas:
        reached |= {sea for sea in seas if NEXT_TO[sea, list(reached)].any()}
    return NEXT_TO[list(reached & seas), PROVINCES.index(order[8:11])].any()


def without_fallback(orders):
    """The same orders, such that the package cannot send a convoyed army over land, or else None.

    It follows version 2 of the DATC, where an army next door marches if its convoy is not there or is disrupted. Version
    3 ended that (6.G.8, 6.G.11 and 6.G.20). Saying VIA stops it when the convoy is there.
    """
    for power, order, fleets in neighbourly_convoys(orders):
        if not order.endswith("VIA") and has_route(order, fleets) and any(owner == power for owner, _ in fleets):
            orders = turned(orders, order, f"{order} VIA")
    return orders


def test_explore():
    rng, seen = random.Random(0), Counter()
    while seen["phases"] < 5000:
        units, owned = crowded_board(rng)
        phase = rng.choice([SPRING_MOVES, FALL_MOVES, FALL_MOVES])
        state, game = ours.board(units, phase, owned), their_game(units, owned, notation.phase_name(1901, phase))
        theirs = game.get_state()
        while True:
            offers = offered(game)
            for power, own in offers.items():
                if not own or (theirs["name"][-1] == "M" and seen["phases"] > 300):
                    continue
                a = {without_coast(o) for os in own.values() for o in os}
                b = ours.legal_orders(state, power)
                if a != b:
                    seen["legal" + theirs["name"][-1]] += 1
                    if seen["legal" + theirs["name"][-1]] < 6:
                        print(
                            "LEGAL",
                            theirs["name"],
                            "theirs",
                            sorted(a - b)[:6],
                            "ours",
                            sorted(b - a)[:6],
                            ours.sets(theirs["units"]),
                        )
            orders = movement_orders(rng, offers) if theirs["name"][-1] == "M" else other_orders(rng, offers, theirs)
            for power, order, fleets in list(neighbourly_convoys(orders)):
                if order.endswith("VIA") and not has_route(order, fleets):
                    orders = turned(orders, order, order[:11])
                    seen["unoffered"] += 1
            seen["phases"] += 1
            seen[theirs["name"][-1]] += 1
            theirs = processed(game, without_fallback(orders))
            state = ours.after(state, orders)
            a, b = their_result(theirs), our_result(state)
            if a != b:
                seen["diff"] += 1
                f = lambda r: {(p[0], u) for p, us in r[1].items() for u in us}
                d = {u.lstrip("*")[2:5] for _, u in f(a) ^ f(b)}
                if seen["diff"] < 50:
                    print(
                        "DIFF",
                        a[0],
                        b[0],
                        f(a) - f(b),
                        f(b) - f(a),
                        {u: v for r in theirs["retreats"].values() for u, v in r.items() if u[2:5] in d},
                        [p[:1] + ":" + o for p, os in orders.items() for o in os if any(x in o for x in d)],
                    )
                break
            if theirs["name"][-1] in "MD":
                break
    print(seen)
