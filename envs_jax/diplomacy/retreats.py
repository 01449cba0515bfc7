"""The retreat phase."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from envs_jax.diplomacy.board import BORDER_SETS, NOBODY, PLACE_SETS, PROVINCE_OF, PROVINCES, WITHIN
from envs_jax.diplomacy.state import RETREAT, Action, Table, Units, arrived

_PLACES_IN = PLACE_SETS.of(np.pad(WITHIN, [(0, 0), (0, 1)]))  # [word, province], and then none, for -1


def options(table: Table) -> Int[Array, "3 75"]:
    """The set of places open to each dislodged unit: next door, if empty, without a standoff and not its attacker's."""
    dislodged = table.dislodged
    free = PLACE_SETS.of(((table.units.power == NOBODY) & ~table.contested)[PROVINCE_OF])
    borders = jnp.asarray(BORDER_SETS)[:, jnp.int32(dislodged.fleet), dislodged.place]
    return borders & free[:, None] & ~jnp.asarray(_PLACES_IN)[:, table.barred] * (dislodged.power != NOBODY)


def open_to(table: Table, at: Int[Array, "17"]) -> Bool[Array, "17 81"]:
    """The same as masks, for the units dislodged from the provinces `at`."""
    return PLACE_SETS.holds(options(table)[:, at, None], jnp.arange(PLACE_SETS.size)[None])


def retreated(units: Units, dislodged: Units, orders: Action) -> Units:
    """Units that retreat to the same province are all disbanded."""
    retreats, province = orders.kind == RETREAT, jnp.asarray(PROVINCE_OF)[orders.target]
    crowd = jnp.zeros(len(PROVINCES), jnp.int32).at[province].add(jnp.int32(retreats))
    return arrived(units, dislodged, retreats & (crowd[province] == 1), orders.target)
