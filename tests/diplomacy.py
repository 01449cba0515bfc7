"""Diplomacy positions and orders from text. Units are written as in `{"FRANCE": "A PAR, F BRE"}`, and so are orders."""

import os
from pathlib import Path

import jax
import numpy as np
import pytest

from envs_jax.diplomacy import orders, rules
from envs_jax.diplomacy import state as kinds
from envs_jax.diplomacy.board import HOME, NOBODY, PLACES, POWERS, PROVINCES
from envs_jax.diplomacy.state import SPRING_MOVES, Observation, Table, placed
from jaxrl_games.games.diplomacy import notation, replay

DATA = Path(os.environ.get("JAXRL_TEST_DATA", ""))
needs_data = pytest.mark.skipif(
    "JAXRL_TEST_DATA" not in os.environ, reason="JAXRL_TEST_DATA names no folder of records"
)


def by_seat(table):
    lists = [table.get(power) or [] for power in POWERS]
    return [items.split(", ") if isinstance(items, str) else list(items) for items in lists]


def board(units, phase=SPRING_MOVES, centres=None, year=1901):
    """`units` may be orders, which start with their units. Without `centres`, powers own their homes."""
    listed = [(seat, unit[0] == "F", PLACES.index(unit.split()[1])) for seat, own in enumerate(by_seat(units))
              for unit in own]  # fmt: skip
    owner = HOME.copy() if centres is None else np.full(len(PROVINCES), NOBODY, np.int8)
    for seat, own in enumerate(by_seat(centres or {})):
        owner[[PROVINCES.index(name) for name in own]] = seat
    return replay.state_at((year, phase), placed(listed), owner)


def stepped(state, action, explicit_via=False, press=False):
    return jax.device_get(rules.step(state, action, press, explicit_via))


def after(state, written, exact=False, **options):
    return stepped(state, replay.given(state, by_seat(written), exact), **options)


def names(units):
    return {power: set(own) for seat, power in enumerate(POWERS) if (own := notation.unit_names(units, seat))}


def sets(table):
    return {power: set(own) for power, own in zip(POWERS, by_seat(table), strict=True) if own}


def centres(state):
    owned = ({PROVINCES[at] for at in np.flatnonzero(state.owner == seat)} for seat in range(len(POWERS)))
    return {power: own for power, own in zip(POWERS, owned, strict=True) if own}


def legal(state, power):
    view = Observation(**{name: getattr(state, name) for name in Table.__dataclass_fields__}, seat=np.int32(power))
    return jax.device_get(orders.legal(view))


def legal_orders(state, power):
    """Every order that the masks allow, spelt out."""
    masks, moves = legal(state, POWERS.index(power)), kinds.is_movement(state.phase)
    units = state.dislodged if kinds.is_retreat(state.phase) else state.units
    unit = [notation.unit_name(fleet, place) for fleet, place in zip(units.fleet, units.place, strict=True)]
    own = [unit[at] for at in masks.province if at >= 0]

    def where(mask):
        return zip(*np.unravel_index(np.flatnonzero(mask), mask.shape), strict=True)

    return {
        *(f"{name} {'H' if moves else 'D'}" for name in own),
        *(f"{own[slot]} - {PLACES[to]}" for slot, to in where(masks.move)),
        *(f"{own[slot]} - {PLACES[to]} VIA" for slot, to in where(masks.via)),
        *(f"{own[slot]} S {unit[at]}" + f" - {PLACES[to]}" * int(at != to) for slot, at, to in where(masks.support)),
        *(f"{own[slot]} C {unit[at]} - {PLACES[to]}" for slot, at, to in where(masks.convoy)),
        *(f"{own[slot]} R {PLACES[to]}" for slot, to in where(masks.retreat)),
        *(f"{notation.unit_name(fleet, place)} B" for fleet, place in where(masks.build)),
    }
