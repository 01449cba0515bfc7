"""Every convoy route on the map, worked out once, so that finding one on a board is a lookup.

A set of seas is an integer with a bit per sea. A route has no fleet to spare, because a fleet that no route needs may
not be ordered to convoy (DATC 6.G.19).
"""

from collections import defaultdict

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


ROUTES = _routes()  # [route, source, target]


def fleets(units: Units) -> Int[Array, ""]:
    """The seas that have a fleet."""
    return jnp.where(units.power != NOBODY, BIT, 0).sum()


def complete(routes: Int[Array, "R ..."], seas: Int[Array, "..."]) -> Bool[Array, "R ..."]:
    return routes & ~seas == 0


def useful(routes: Int[Array, "R ..."], seas: Int[Array, "..."]) -> Int[Array, "..."]:
    """Those of `seas` that are on a complete route."""
    return jax.lax.reduce(jnp.where(complete(routes, seas), routes, 0), np.int32(0), jax.lax.bitwise_or, (0,))


def needed(routes: Int[Array, "R ..."], seas: Int[Array, "..."]) -> Int[Array, "..."]:
    """Those of `seas` that are on every complete route. All bits are set if there is none."""
    return jax.lax.reduce(jnp.where(complete(routes, seas), routes, -1), np.int32(-1), jax.lax.bitwise_and, (0,))
