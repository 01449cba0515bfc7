"""The winter phase: builds, disbands and civil disorder."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from envs_jax import bitsets
from envs_jax.diplomacy import board
from envs_jax.diplomacy import state as kinds
from envs_jax.diplomacy.board import NOBODY, PROVINCE_OF, PROVINCES
from envs_jax.diplomacy.state import EVERYWHERE, Action, Table, Units, counted, only, units_of
from envs_jax.thrift import once

# Civil disorder counts steps over land and sea alike, and breaks its last ties by the provinces' full names.
_TO_CENTRES = board.distances(board.WITHIN.T @ board.REACHES.any(0))[board.CENTRE]
_FILED_AS = {"BOT": "GULF OF B", "LYO": "GULF OF L", "LVP": "LIVE", "LVN": "LIVO", "MAO": "MID", "NAF": "NORTH AF",
             "NAO": "NORTH AT", "NTH": "NORTH S", "NWY": "NORWA", "NWG": "NORWE"}  # fmt: skip
ALPHABETICAL = np.argsort(np.argsort([_FILED_AS.get(name, name) for name in PROVINCES]))
_ORDERED = 2**20  # more urgent than any unit in civil disorder


def due(table: Table) -> Int[Array, "7"]:
    """The builds that each power has room for, or minus the disbands that it owes. 0 outside winter."""
    surplus = counted(table.owner) - counted(table.units.power)
    room = counted(jnp.where(_vacant(table), table.owner, NOBODY))
    return jnp.where(table.phase == kinds.WINTER, jnp.minimum(surplus, room), 0)


def sites(table: Table) -> Bool[Array, "2 81"]:
    """Where an army, and a fleet, could be built by the centre's owner."""
    return _vacant(table)[PROVINCE_OF] & board.STANDS


def carried_out(table: Table, given: Action) -> Int[Array, "75"]:
    """The kind of each order. Of too many, the first provinces count; too few disbands are made up by the rules."""
    units, occupied = table.units, table.units.power != NOBODY
    power = jnp.where(occupied, units.power, table.owner)
    change = jnp.where(power == NOBODY, 0, due(table)[power])
    builds = (given.kind == kinds.BUILD_ARMY) | (given.kind == kinds.BUILD_FLEET)
    builds &= sites(table)[jnp.int32(given.kind == kinds.BUILD_FLEET), given.target]
    builds &= (jnp.asarray(PROVINCE_OF)[given.target] == EVERYWHERE) & (change > 0)
    disbands = occupied & (change < 0)
    urgency = jnp.where(builds | (given.kind == kinds.DISBAND), _ORDERED, _disorder(table))
    chosen = foremost(jnp.where(builds | disbands, power, NOBODY), urgency, abs(change))
    return jnp.where(chosen, jnp.where(builds, given.kind, kinds.DISBAND), kinds.NO_ORDER)


def foremost(group: Int[Array, "N"], urgency: Array, count: Int[Array, "..."]) -> Bool[Array, "N"]:
    """The `count` most urgent members of each group other than NOBODY. Ties go to the earlier member."""
    order, (group, urgency) = np.arange(len(group)), once((group, urgency))
    ahead = (urgency[:, None] > urgency) | ((urgency[:, None] == urgency) & (order[:, None] < order))
    return (group != NOBODY) & (bitsets.count(bitsets.Wide(len(group)).of(ahead & (group[:, None] == group))) < count)


def adjusted(units: Units, owner: Int[Array, "75"], orders: Action) -> Units:
    built = (orders.kind == kinds.BUILD_ARMY) | (orders.kind == kinds.BUILD_FLEET)
    pairs = zip(
        (owner, orders.kind == kinds.BUILD_FLEET, orders.target), only(units, orders.kind != kinds.DISBAND), strict=True
    )
    return units_of(*(jnp.where(built, new, old) for new, old in pairs))


def _vacant(table: Table) -> Bool[Array, "75"]:
    return (board.HOME != NOBODY) & (table.owner == board.HOME) & (table.units.power == NOBODY)


def _disorder(table: Table) -> Int[Array, "75"]:
    """Highest for the unit furthest from its power's centres; then fleets before armies; then alphabetically."""
    distance = jnp.where(table.owner[board.CENTRE][:, None] == table.units.power, _TO_CENTRES, board.FAR).min(0)
    return (2 * distance + table.units.fleet) * len(PROVINCES) - ALPHABETICAL
