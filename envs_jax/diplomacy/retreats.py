"""The retreat phase."""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from envs_jax.diplomacy.board import BORDERS, NOBODY, PROVINCE_OF, PROVINCES
from envs_jax.diplomacy.state import RETREAT, Action, Table, Units, arrived


def options(table: Table) -> Bool[Array, "75 81"]:
    """Where each dislodged unit may go: next door, if that is empty, saw no standoff and did not send its attacker."""
    dislodged = table.dislodged
    free = ((table.units.power == NOBODY) & ~table.contested)[PROVINCE_OF]
    borders = jnp.asarray(BORDERS)[jnp.int32(dislodged.fleet), dislodged.place]
    return borders & free & (table.barred[:, None] != PROVINCE_OF) & (dislodged.power != NOBODY)[:, None]


def retreated(units: Units, dislodged: Units, orders: Action) -> Units:
    """Units that retreat to the same province are all disbanded."""
    retreats, province = orders.kind == RETREAT, jnp.asarray(PROVINCE_OF)[orders.target]
    crowd = jnp.zeros(len(PROVINCES), jnp.int32).at[province].add(jnp.int32(retreats))
    return arrived(units, dislodged, retreats & (crowd[province] == 1), orders.target)
