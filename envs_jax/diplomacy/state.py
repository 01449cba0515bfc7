"""Diplomacy's state, which everyone sees, and its orders. Nearly every array is indexed by province.

Shapes: 75 provinces, 81 places, 7 powers, 17 slots for one power's units.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from envs_jax import bitsets
from envs_jax.diplomacy.board import (
    HOME,
    NOBODY,
    OPENING,
    PLACES,
    POWERS,
    PROVINCE_OF,
    PROVINCE_SETS,
    PROVINCES,
    WINNING_CENTRES,
)
from envs_jax.thrift import once

SPRING_PRESS, SPRING_MOVES, SPRING_RETREATS, FALL_PRESS, FALL_MOVES, FALL_RETREATS, WINTER = range(7)
NO_ORDER, HOLD, MOVE, MOVE_VIA, SUPPORT, CONVOY, RETREAT, DISBAND, BUILD_ARMY, BUILD_FLEET = range(10)
FIRST_YEAR = 1901
MOST_UNITS = WINNING_CENTRES - 1
EVERYWHERE = np.arange(len(PROVINCES), dtype=np.int8)
SEATS = np.arange(len(POWERS), dtype=np.int8)


class Units(NamedTuple):
    power: Int[Array, "75"]  # NOBODY where there is no unit
    fleet: Bool[Array, "75"]
    place: Int[Array, "75"]  # the province itself, unless a fleet is on one coast of it


class Action(NamedTuple):
    """An order for the unit in each province, or to build there. Fields that a kind does not use are 0."""

    kind: Int[Array, "75"]
    source: Int[Array, "75"]  # the province of the unit that is supported or convoyed
    target: Int[Array, "75"]  # a place for MOVE, RETREAT and builds, else a province: `source` to support a hold


class Movement(NamedTuple):
    """A movement phase as it began, and everyone's orders. Illegal and missing ones have become holds."""

    units: Units
    orders: Action


class Legal(NamedTuple):
    """One power's choices. A unit in a slot may also hold in a movement phase, and disband in any other."""

    province: Int[Array, "17"]  # of the units to be ordered, ascending, then -1
    move: Bool[Array, "17 81"]
    via: Bool[Array, "17 75"]
    support: Bool[Array, "17 75 75"]  # [slot, source, target], with supports to hold on the diagonal
    convoy: Bool[Array, "17 75 75"]
    retreat: Bool[Array, "17 81"]
    build: Bool[Array, "2 81"]
    adjustment: Int[Array, ""]  # builds that it can make, or minus the disbands that it owes


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Table:
    """What everyone knows."""

    year: Int[Array, ""]
    last_year: Int[Array, ""]
    phase: Int[Array, ""]
    units: Units
    dislodged: Units  # by the province that they were driven from
    barred: Int[Array, "75"]  # where a dislodged unit's attacker came from, unless by convoy; else -1
    contested: Bool[Array, "75"]  # left empty by a standoff, so closed to retreats
    owner: Int[Array, "75"]  # NOBODY for a neutral centre, and for a province that is no centre
    last: Movement


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class State(Table):
    over: Bool[Array, ""]
    standing: Float[Array, "7"]  # a running total of what `scoring.standing` pays
    coalition: Int[Array, "7"]  # a running count of the help that mattered, to and from other powers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Observation(Table):
    seat: Int[Array, ""]


def no_orders() -> Action:
    return Action(*[jnp.zeros(len(PROVINCES), jnp.int8)] * 3)


def units_of(power: Shaped[Array, "75"], fleet: Shaped[Array, "75"], place: Shaped[Array, "75"]) -> Units:
    """With the same values in every empty province, so that equal boards are equal arrays."""
    there = power != NOBODY
    return Units(jnp.int8(power), there & jnp.bool_(fleet), jnp.int8(jnp.where(there, place, EVERYWHERE)))


def only(units: Units, kept: Bool[Array, "75"] | bool) -> Units:
    return units_of(jnp.where(kept, units.power, NOBODY), units.fleet, units.place)


def placed(listed: list[tuple[int, bool, int]]) -> Units:
    """Units from each one's power, whether it is a fleet, and place. On the host."""
    arrays: list = [np.full(len(PROVINCES), NOBODY, np.int8), np.zeros(len(PROVINCES), bool), EVERYWHERE.copy()]
    for unit in listed:
        for array, value in zip(arrays, unit, strict=True):
            array[PROVINCE_OF[unit[2]]] = value
    return Units(*arrays)


def position(year: Array | int, phase: Array | int, units: Units, owner: Array | np.ndarray, years: int) -> State:
    """A game that starts here, with nothing dislodged, and lasts for `years` counts of the centres."""
    nobody, totals = only(units, False), jnp.zeros(len(POWERS), jnp.int32)
    return State(
        year=jnp.int32(year),
        last_year=jnp.int32(year + years - (phase != WINTER)),
        phase=jnp.int32(phase),
        units=units_of(*units),
        dislodged=nobody,
        barred=jnp.full(len(PROVINCES), -1, jnp.int8),
        contested=jnp.zeros(len(PROVINCES), bool),
        owner=jnp.asarray(owner, jnp.int8),
        last=Movement(nobody, no_orders()),
        over=jnp.bool_(False),
        standing=jnp.float32(totals),
        coalition=totals,
    )


def opening(years: int, press: bool) -> State:
    listed = [(seat, unit[0] == "F", PLACES.index(unit[2:]))
              for seat, units in enumerate(OPENING.values()) for unit in units.split(", ")]  # fmt: skip
    return position(FIRST_YEAR, SPRING_PRESS if press else SPRING_MOVES, placed(listed), HOME, years)


def observe(state: State, seat: Array | int) -> Observation:
    return Observation(**{name: getattr(state, name) for name in Table.__dataclass_fields__}, seat=jnp.int32(seat))


def counted(power: Int[Array, "75"]) -> Int[Array, "7"]:
    """How many provinces each power has in `power`."""
    return bitsets.count(PROVINCE_SETS.of(power[:, None] == SEATS))


def listed(chosen: Bool[Array, "75"], size: int) -> Int[Array, "size"]:
    """The first `size` chosen provinces, then -1."""
    members, order = PROVINCE_SETS.of(chosen), jnp.arange(size)
    return once(jnp.where(order < bitsets.count(members), PROVINCE_SETS.nth(members, order), -1))


def arrived(staying: Units, movers: Units, arrives: Bool[Array, "75"], place: Int[Array, "75"]) -> Units:
    """`staying`, and each of `movers` that `arrives` at its `place`."""
    to = jnp.where(arrives, jnp.asarray(PROVINCE_OF)[place], len(PROVINCES))
    origin = jnp.full(len(PROVINCES), -1, jnp.int8).at[to].set(EVERYWHERE, mode="drop")
    pairs = zip((movers.power, movers.fleet, jnp.int8(place)), staying, strict=True)
    return Units(*(jnp.where(origin >= 0, new[origin], old) for new, old in pairs))


def is_press(phase: Array) -> Bool[Array, ""]:
    return (phase == SPRING_PRESS) | (phase == FALL_PRESS)


def is_movement(phase: Array) -> Bool[Array, ""]:
    return (phase == SPRING_MOVES) | (phase == FALL_MOVES)


def is_retreat(phase: Array) -> Bool[Array, ""]:
    return (phase == SPRING_RETREATS) | (phase == FALL_RETREATS)


def first_of(conditions: Sequence[Array], choices: Sequence[Array | int], otherwise: Array | int) -> Array:
    """As `jnp.select`, which stacks its choices and searches them."""
    chosen = jnp.asarray(otherwise)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        chosen = jnp.where(condition, choice, chosen)
    return chosen
