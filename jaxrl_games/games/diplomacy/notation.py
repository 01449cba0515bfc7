"""Orders as players spell them, such as `A MAR S A PAR - BUR`, to and from the engine's arrays. On the host."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple, SupportsInt

import numpy as np

from envs_jax.diplomacy import state as kinds
from envs_jax.diplomacy.board import (
    BORDERS,
    FLEET,
    HOME,
    NOBODY,
    PLACES,
    POWERS,
    PROVINCE_OF,
    PROVINCES,
    STANDS,
    WITHIN,
)
from envs_jax.diplomacy.state import Action, Table, Units

PHASES = ("S{}M", "S{}M", "S{}R", "F{}M", "F{}M", "F{}R", "W{}A")  # press has the name of the moves that follow it
ALIASES = {
    alias: name
    for name, aliases in {
        **{"BOT": "GOB", "EAS": "EME EMS", "ENG": "ECH", "LVN": "LVA", "LVP": "LPL", "LYO": "GOL", "MAO": "MID MAT"},
        **{"NAO": "NAT", "NTH": "NTS", "NWG": "NRG NWS", "NWY": "NOR", "TYR": "TRL", "TYS": "TYN", "WES": "WME WMS"},
        **{"A": "ARMY", "F": "FLEET", "H": "HOLD HOLDS STANDS", "S": "SUPPORT SUPPORTS", "C": "CONVOY CONVOYS"},
        **{"-": "TO", "R": "RETREAT RETREATS", "D": "DISBAND DISBANDS REMOVE", "B": "BUILD BUILDS"},
    }.items()
    for alias in aliases.split()
}
_COAST = re.compile(r"(?<=[A-Z]{3}) ?(?:[/_( ] ?([NSE])C\b|[/_(] ?([NSE])\b)(?: ?\))?")
_UNIT = r"[A-Z]{3}(?:/[NSE]C)?"
_ORDER = re.compile(
    rf"(?P<unit>[AF]) (?P<place>{_UNIT}) (?:(?P<simple>[HDB])"
    rf"|(?:R -|(?P<dash>-)|R) (?P<to>{_UNIT})(?P<via> VIA(?: C)?| BY C)?"
    rf"|(?P<help>[SC]) (?P<other>[AF]) (?P<source>{_UNIT})(?: H| - (?P<target>{_UNIT})(?: VIA(?: C)?)?)?)"
)


class Order(NamedTuple):
    """An order without a board. `source` and `target` are places, as they were written."""

    kind: int
    fleet: bool
    place: int
    target: int = 0
    source: int = 0
    source_fleet: bool = False


def phase_name(year: SupportsInt, phase: SupportsInt) -> str:
    return PHASES[int(phase)].format(int(year))


def unit_name(fleet: bool, place: int) -> str:
    return f"{'F' if fleet else 'A'} {PLACES[int(place)]}"


def unit_names(units: Units, power: int) -> list[str]:
    owner, fleet, place = map(np.asarray, units)
    return [unit_name(fleet[at], place[at]) for at in np.flatnonzero(owner == power)]


def parse(order: str) -> Order | None:
    text = re.sub("-+ ?>?|=>|[\u2013\u2014\u2192]", " - ", order.upper())
    text = _COAST.sub(lambda coast: f"/{coast[1] or coast[2]}C ", " ".join(text.split()).rstrip("."))
    words = [ALIASES.get(word, word) for word in text.split()]
    if words[:1] in (["B"], ["D"]):  # "build A PAR"
        words = words[1:] + words[:1]
    found = _ORDER.fullmatch(" ".join(words))
    if not found or any(found[part] not in (None, *PLACES) for part in ("place", "to", "source", "target")):
        return None
    fleet, place = found["unit"] == "F", PLACES.index(found["place"])
    if found["simple"] == "B":
        return Order(kinds.BUILD_FLEET if fleet else kinds.BUILD_ARMY, fleet, place, place)
    if found["simple"]:
        return Order(kinds.HOLD if found["simple"] == "H" else kinds.DISBAND, fleet, place)
    if found["to"]:
        kind = kinds.RETREAT if not found["dash"] else kinds.MOVE_VIA if found["via"] else kinds.MOVE
        return Order(kind, fleet, place, PLACES.index(found["to"]))
    if found["source"][:3] == (found["target"] or "")[:3] or (found["help"] == "C" and not found["target"]):
        return None
    target, source = PLACES.index(found["target"] or found["source"]), PLACES.index(found["source"])
    return Order(kinds.SUPPORT if found["help"] == "S" else kinds.CONVOY, fleet, place, target, source,
                 found["other"] == "F")  # fmt: skip


def spell(order: str) -> str | None:
    """The canonical spelling, or None if it is not an order."""
    parsed = parse(order)
    return parsed and _spelt(parsed)


def write(table: Table | kinds.Movement, action: Action) -> list[str]:
    """In province order, without orders for units that do not exist. `table` may also be a state's `last`."""
    retreating = isinstance(table, Table) and kinds.is_retreat(np.asarray(table.phase))  # type: ignore[arg-type]
    power, fleet, place = map(np.asarray, table.dislodged if retreating else table.units)  # type: ignore[union-attr]
    kind, source, target = map(np.asarray, action)
    orders = []
    for at in np.flatnonzero((kind > kinds.NO_ORDER) & (kind <= kinds.BUILD_FLEET)):
        other, to = source[at], target[at]
        if not (0 <= other < len(PROVINCES) and 0 <= to < len(PLACES)):
            continue
        if kind[at] in (kinds.BUILD_ARMY, kinds.BUILD_FLEET):
            orders.append(Order(kind[at], kind[at] == kinds.BUILD_FLEET, to))
        elif power[at] != NOBODY:
            orders.append(Order(kind[at], fleet[at], place[at], to, place[other], fleet[other]))
    return [_spelt(order) for order in orders]


def read(table: Table, power: int | str, orders: Iterable[str], exact: bool = False) -> Action:
    """The orders that are for `power`'s units, or are builds. Whether they are legal is for the engine to say.

    Unless `exact`, the board decides which coast a unit is on, a missing coast is supplied where only one can be
    reached, and an army's is dropped. A support keeps a coast that it names as its target. Of two orders for a unit the
    later counts; but builds and disbands count from the first, until there are enough.
    """
    seat, phase = POWERS.index(power) if isinstance(power, str) else int(power), int(table.phase)
    retreating = phase in (kinds.SPRING_RETREATS, kinds.FALL_RETREATS)
    units = Units(*map(np.asarray, table.dislodged if retreating else table.units))  # type: ignore[arg-type]
    action: Any = np.zeros((3, len(PROVINCES)), np.int8)
    parsed = [order for order in map(parse, orders) if order]
    for order in _adjustments(table, seat, parsed) if phase == kinds.WINTER else parsed:
        at = PROVINCE_OF[order.place]
        if order.kind in (kinds.BUILD_ARMY, kinds.BUILD_FLEET):
            action[:, at] = order.kind, 0, order.target
        elif units.power[at] == seat and units.fleet[at] == order.fleet:
            kind, source, target = _on_board(order, units, retreating)
            corrected = units.place[at] != order.place or (kind == kinds.MOVE and target != order.target)
            action[:, at] = (kinds.HOLD, 0, 0) if exact and corrected else (kind, source, target)
    return Action(*action)


def _on_board(order: Order, units: Units, retreating: bool) -> tuple[int, int, int]:
    source, province = PROVINCE_OF[order.source], PROVINCE_OF[order.target]
    if order.kind in (kinds.SUPPORT, kinds.CONVOY):
        target = order.target if order.source_fleet and source != province else province
        return (order.kind, source, target) if units.fleet[source] == order.source_fleet else (kinds.HOLD, 0, 0)
    kind = kinds.RETREAT if retreating and order.kind == kinds.MOVE else order.kind
    if kind not in (kinds.MOVE, kinds.RETREAT) or not order.fleet:
        return kind, 0, province
    coasts = np.flatnonzero(BORDERS[FLEET, units.place[PROVINCE_OF[order.place]]] & WITHIN[:, province])
    return kind, 0, coasts[0] if len(coasts) == 1 and order.target == province else order.target


def _adjustments(table: Table, seat: int, orders: list[Order]) -> list[Order]:
    """The first that are possible. An action cannot say which came first, so the surplus is dropped here."""
    power, fleet, owner = np.asarray(table.units.power), np.asarray(table.units.fleet), np.asarray(table.owner)
    change = int((owner == seat).sum() - (power == seat).sum())
    kept: dict[int, Order] = {}
    for order in orders:
        at = int(PROVINCE_OF[order.place])
        if order.kind == kinds.DISBAND and change < 0 and power[at] == seat and fleet[at] == order.fleet:
            kept.setdefault(at, order)
        elif order.kind in (kinds.BUILD_ARMY, kinds.BUILD_FLEET) and change > 0:
            order = order if order.fleet else order._replace(target=at)
            if HOME[at] == owner[at] == seat and power[at] == NOBODY and STANDS[int(order.fleet), order.target]:
                kept.setdefault(at, order)
    return list(kept.values())[: abs(change)]


def _spelt(order: Order) -> str:
    def unit(fleet: bool, place: int) -> str:
        return unit_name(fleet, place if fleet else PROVINCE_OF[place])

    province = PROVINCES[PROVINCE_OF[order.target]]
    place, other = PLACES[order.target] if order.fleet else province, unit(order.source_fleet, order.source)
    stays = PROVINCE_OF[order.source] == PROVINCE_OF[order.target]
    endings = {
        kinds.HOLD: "H",
        kinds.MOVE: f"- {place}",
        kinds.MOVE_VIA: f"- {province} VIA",
        kinds.SUPPORT: f"S {other}" if stays else f"S {other} - {province}",
        kinds.CONVOY: f"C {other} - {province}",
        kinds.RETREAT: f"R {place}",
        kinds.DISBAND: "D",
    }
    return f"{unit(order.fleet, order.place)} {endings.get(int(order.kind), 'B')}"
