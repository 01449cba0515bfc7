"""Which orders are legal, and what becomes of those that are not."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from envs_jax.diplomacy import adjustments, retreats, routes
from envs_jax.diplomacy.board import BORDERS, NOBODY, PLACE_SETS, PLACES, PROVINCE_OF, PROVINCES, REACHES
from envs_jax.diplomacy.state import (
    CONVOY,
    DISBAND,
    EVERYWHERE,
    HOLD,
    MOST_UNITS,
    MOVE,
    MOVE_VIA,
    NO_ORDER,
    RETREAT,
    SEATS,
    SUPPORT,
    WINTER,
    Action,
    Legal,
    Observation,
    Table,
    Units,
    first_of,
    is_movement,
    is_retreat,
    listed,
)
from envs_jax.thrift import once


class Journeys(NamedTuple):
    """How the unit in a source province could get to a target province."""

    direct: Bool[Array, "..."]  # without a convoy; or it is there already
    useful: Int[Array, "..."]  # the seas whose fleets could convoy it
    needed: Int[Array, "..."]  # the seas whose fleets it cannot do without

    def allow_support(self, sea: Int[Array, "..."]) -> Bool[Array, "..."]:
        """A fleet cannot both convoy a move and support it (DATC 6.D.31)."""
        return self.direct | ((self.useful != 0) & (self.needed & sea == 0))


def journeys(units: Units) -> Journeys:
    """As [source, target]."""
    direct = neighbours(units) | np.eye(len(PROVINCES), dtype=bool)
    return _journeys(units, EVERYWHERE[:, None], direct, jnp.asarray(routes.ROUTES))


def neighbours(units: Units) -> Bool[Array, "75 75"]:
    """The provinces that each unit borders, and so can support into."""
    return jnp.asarray(REACHES)[jnp.int32(units.fleet), units.place]


def steps(units: Units, at: Int[Array, "..."]) -> Bool[Array, "... 81"]:
    """The places that the units in the provinces `at` can move to without a convoy."""
    return jnp.asarray(BORDERS)[jnp.int32(units.fleet[at]), units.place[at]]


def commander(table: Table) -> Int[Array, "75"]:
    """The power whose order counts in each province."""
    power, phase = table.units.power, table.phase
    in_winter = jnp.where(power == NOBODY, table.owner, power)
    phases = [is_movement(phase), is_retreat(phase), phase == WINTER]
    return first_of(phases, [power, table.dislodged.power, in_winter], jnp.int8(NOBODY))


def merged(table: Table, actions: Action) -> Action:
    """One action from the seven powers' actions. An order for another power's unit is ignored."""
    counts = commander(table) == SEATS[:, None]
    return Action(*(jnp.where(counts, field, 0).sum(0, dtype=jnp.int32) for field in actions))


def own(table: Table, seat: Array | int, action: Action) -> Action:
    return Action(*(jnp.int8(jnp.where(commander(table) == seat, field, 0)) for field in action))


def slots(observation: Observation) -> Int[Array, "17"]:
    """The provinces of the units that the observer is to order, then -1."""
    owes = (adjustments.due(observation)[observation.seat] < 0) & (observation.units.power != NOBODY)
    return listed((commander(observation) == observation.seat) & ((observation.phase != WINTER) | owes), MOST_UNITS)


@jax.jit
def legal(observation: Observation) -> Legal:
    units, at, seat = observation.units, slots(observation), observation.seat
    moves = ((at >= 0) & is_movement(observation.phase))[:, None]
    ways, sea = journeys(units), jnp.asarray(routes.BIT)[at, None, None]
    others = (at[:, None] != EVERYWHERE) & moves
    adjustment = adjustments.due(observation)[seat]
    return Legal(
        province=at,
        move=steps(units, at) & moves,
        via=(ways.useful[at] != 0) & moves,
        support=ways.allow_support(sea) & others[:, :, None] & neighbours(units)[at, None],
        convoy=(ways.useful & sea != 0) & moves[:, :, None],
        retreat=retreats.open_to(observation, at) & ((at >= 0) & is_retreat(observation.phase))[:, None],
        build=adjustments.sites(observation) & (observation.owner == seat)[PROVINCE_OF] & (adjustment > 0),
        adjustment=adjustment,
    )


@jax.jit
def sanitised(table: Table, action: Action) -> Action:
    """Everyone's orders as they will be carried out. Each is legal, and every unit that needs an order has one."""
    kind, source, target = (jnp.int32(field) for field in action)
    exists = (source >= 0) & (source < len(PROVINCES)) & (target >= 0) & (target < len(PLACES))
    given = once(Action(*(jnp.where(exists, field, 0) for field in (kind, source, target))))
    phases = [is_movement(table.phase), is_retreat(table.phase), table.phase == WINTER]
    kinds = [_movement(table.units, given), _retreat(table, given), adjustments.carried_out(table, given)]
    kind = once(first_of(phases, kinds, NO_ORDER))
    return tidied(kind, given.source, jnp.where(kind == SUPPORT, jnp.asarray(PROVINCE_OF)[given.target], given.target))


def tidied(kind: Array, source: Array, target: Array) -> Action:
    """With 0 in the fields that a kind does not use."""
    helps, aims = (kind == SUPPORT) | (kind == CONVOY), (kind > HOLD) & (kind != DISBAND)
    return Action(jnp.int8(kind), jnp.int8(source * helps), jnp.int8(target * aims))


def _journeys(units: Units, source: Array | np.ndarray, direct: Array, known: Array) -> Journeys:
    there, seas = units.power[source] != NOBODY, routes.fleets(units)
    army = there & ~units.fleet[source]
    return Journeys(there & direct, jnp.where(army, routes.useful(known, seas), 0), routes.needed(known, seas))


def _movement(units: Units, given: Action) -> Int[Array, "75"]:
    """The kind of each order. An illegal one is a hold, so its unit can be supported (DATC 6.D.28 to 6.D.32)."""
    kind, target, province = given.kind, given.target, jnp.asarray(PROVINCE_OF)[given.target]
    source = jnp.where((kind == SUPPORT) | (kind == CONVOY), given.source, EVERYWHERE)
    fleet, reaches = jnp.int32(units.fleet), jnp.asarray(REACHES)
    direct = reaches[fleet[source], units.place[source], province] | (source == province)
    ways = _journeys(units, source, direct, jnp.asarray(routes.ROUTES)[:, source, province])
    marches = (kind == MOVE) & jnp.asarray(BORDERS)[fleet, units.place, target]
    sails = ((kind == MOVE) | (kind == MOVE_VIA)) & (ways.useful != 0) & (target == province)
    supports = (kind == SUPPORT) & (source != EVERYWHERE) & reaches[fleet, units.place, province]
    supports &= ways.allow_support(jnp.asarray(routes.BIT))
    # A support need not name a coast, but one that names the wrong coast is void (DATC 6.B.9).
    supports &= (target == province) | (kind[source] != MOVE) | (target[source] == target)
    convoys = (kind == CONVOY) & (ways.useful & routes.BIT != 0) & (target == province)
    legal_kind = first_of([marches, sails, supports, convoys], [MOVE, MOVE_VIA, SUPPORT, CONVOY], HOLD)
    return jnp.where(units.power == NOBODY, NO_ORDER, legal_kind)


def _retreat(table: Table, given: Action) -> Int[Array, "75"]:
    goes = (given.kind == RETREAT) | (given.kind == MOVE)
    retreats_legally = goes & PLACE_SETS.holds(retreats.options(table), given.target)
    return first_of([table.dislodged.power == NOBODY, retreats_legally], [NO_ORDER, RETREAT], DISBAND)
