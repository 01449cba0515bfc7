"""Every convoy route on the map, worked out once, so that finding one on a board is a lookup.

A set of seas is an integer with a bit per sea. A route has no fleet to spare, because a fleet that no route needs may
not be ordered to convoy (DATC 6.G.19).
"""

from collections import defaultdict
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from envs_jax.diplomacy.board import NOBODY, PROVINCES, SEAS, SHORE, STRAITS
from envs_jax.diplomacy.state import Units

BIT = np.zeros(len(PROVINCES), np.int32)  # 0 on land, where a fleet cannot convoy
BIT[SEAS] = 1 << np.arange(len(SEAS))
NO_ROUTE = 1 << len(SEAS)  # a sea that never has a fleet


def _routes() -> np.ndarray:
    found = defaultdict(list)
    chains = [[sea] for sea in range(len(SEAS))]
    for chain in chains:  # which grows as we go
        sources = np.flatnonzero(SHORE[chain[0]] & ~SHORE[chain[1:]].any(0))
        targets = np.flatnonzero(SHORE[chain[-1]] & ~SHORE[chain[:-1]].any(0))
        for pair in [(source, target) for source in sources for target in targets if source != target]:
            found[pair].append(sum(1 << sea for sea in chain))
        onward = np.flatnonzero(STRAITS[chain[-1]] & ~STRAITS[chain[:-1]].any(0))
        chains += [[*chain, int(sea)] for sea in onward if sea not in chain]
    table = np.full((max(map(len, found.values())), len(PROVINCES), len(PROVINCES)), NO_ROUTE, np.int32)
    for (source, target), routes in found.items():
        table[: len(routes), source, target] = routes
    return table


ROUTES = _routes()  # [route, source, target]; no pair has more than 4


def fleets(units: Units) -> Int[Array, ""]:
    """The seas that have a fleet."""
    return jnp.where(units.power != NOBODY, BIT, 0).sum()


def complete(routes: Int[Array, "..."], seas: Int[Array, "..."]) -> Bool[Array, "..."]:
    return routes & ~seas == 0


def useful(routes: Int[Array, "R ..."], seas: Int[Array, "..."]) -> Int[Array, "..."]:
    """Those of `seas` that are on a complete route."""
    return reduce(jnp.bitwise_or, [route * complete(route, seas) for route in routes])


def needed(routes: Int[Array, "R ..."], seas: Int[Array, "..."]) -> Int[Array, "..."]:
    """Those of `seas` that are on every complete route. All bits are set if there is none."""
    return reduce(jnp.bitwise_and, [route | -jnp.int32(~complete(route, seas)) for route in routes])


def tally(sets: Int[Array, "75 ..."], bits: np.ndarray) -> Int[Array, "B ..."]:
    """For each bit, how many of the provinces' sets have it. Only a province on a shore can have any."""

    def add(total: Array, row: Array) -> tuple[Array, None]:
        return total + (jnp.expand_dims(bits, range(1, sets.ndim)) & row != 0), None

    # On a CPU this loop is many times faster than a sum over an axis.
    return jax.lax.scan(add, jnp.zeros((len(bits), *sets.shape[1:]), jnp.int32), sets[SHORE.any(0)])[0]
