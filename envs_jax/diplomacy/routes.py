"""Every convoy route on the map, worked out once, so that finding one on a board is a lookup.

A set of seas is an integer with a bit per sea. A route has no fleet to spare, because a fleet that no route needs may
not be ordered to convoy (DATC 6.G.19).
"""

from collections import defaultdict
from functools import reduce
from itertools import zip_longest
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from envs_jax.diplomacy.board import NOBODY, PROVINCE_SETS, PROVINCES, SEA, SEAS, SHORE, STRAITS
from envs_jax.diplomacy.state import Units
from envs_jax.thrift import once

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

# Only shores have routes. The other provinces share a last column, and those on land a last row; and the sources in
# each word of a set of provinces are made up to one number, K, with an inland province.
_ON_SHORE = SHORE.any(0)
_INLAND = int(_ON_SHORE.argmin())
SHORES = np.append(np.flatnonzero(_ON_SHORE), _INLAND)
COLUMN = np.where(_ON_SHORE, np.cumsum(_ON_SHORE) - 1, _ON_SHORE.sum())
ROW = np.where(SEA, np.cumsum(SEA) - 1, len(SEAS))
_BY_WORD = [SHORES[:-1][SHORES[:-1] // PROVINCE_SETS.width == word] for word in range(PROVINCE_SETS.words)]
_SOURCES = np.array(list(zip_longest(*_BY_WORD, fillvalue=_INLAND))).T
_SHORE_ROUTES = ROUTES[:, _SOURCES][..., SHORES]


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


class Crossings(NamedTuple):
    """Sets of provinces from which an army could cross to a shore, as [word, ROW of a sea, COLUMN of that shore].

    Every route can be sailed either way, so these are also the provinces that an army on that shore could reach.
    """

    using: Int[Array, "3 20 43"]  # on a route through that sea
    sparing: Int[Array, "3 20 43"]  # on a route that avoids it


def crossings(seas: Int[Array, ""]) -> Crossings:
    known = jnp.asarray(_SHORE_ROUTES)

    def sources(sets: Int[Array, "3 K 43"]) -> Int[Array, "3 20 43"]:
        has_sea = once(sets)[:, :, None] >> np.arange(len(SEAS) + 1)[:, None] & 1
        return (has_sea << (_SOURCES % PROVINCE_SETS.width)[..., None, None]).sum(1)

    return Crossings(sources(useful(known, seas)), sources(~needed(known, seas)))
