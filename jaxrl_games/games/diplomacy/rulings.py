"""Where the sites that saved a game ruled otherwise than the 2023 rule book. A record does not say which it was."""

from itertools import product
from typing import NamedTuple

import numpy as np

from envs_jax.diplomacy import routes
from envs_jax.diplomacy.adjustments import ALPHABETICAL
from envs_jax.diplomacy.board import ARMY, BORDERS, FLEET, HOME, POWERS, PROVINCE_OF, REACHES, WITHIN, distances
from envs_jax.diplomacy.state import CONVOY, DISBAND, MOVE, MOVE_VIA, WINTER, Action, State

# [army or fleet, place, place]: an army may count seas on its way, but a fleet must sail.
_STEPS = np.stack([distances(WITHIN.T @ REACHES.any(0))[PROVINCE_OF][:, PROVINCE_OF], distances(BORDERS[FLEET])])


class Ruling(NamedTuple):
    marches_unless_offered: bool  # an army that could march ignores its VIA if no whole convoy is ordered
    disbands_from_home: bool  # civil disorder counts from the home centres, whoever owns them
    explicit_via: bool  # as the game's option

    def applied(self, state: State, action: Action) -> Action:
        """The orders that have the same effect under our rules."""
        kind, source, target = map(np.array, action)
        for at in np.flatnonzero((kind == MOVE_VIA) & self.marches_unless_offered):
            seas = routes.BIT[(kind == CONVOY) & (source == at) & (target == target[at])].sum()
            if BORDERS[ARMY, at, target[at]] and (routes.ROUTES[:, at, target[at]] & ~seas).all():
                kind[at] = MOVE
        if self.disbands_from_home and state.phase == WINTER:
            for seat in range(len(POWERS)):
                kind[_in_disorder(state, seat, kind == DISBAND)] = DISBAND
        return action._replace(kind=kind)  # type: ignore[arg-type]


RULINGS = [Ruling(*choices) for choices in product((False, True), (True, False), (True, False))]  # likeliest first


def _in_disorder(state: State, seat: int, ordered: np.ndarray) -> np.ndarray:
    power, fleet, place = map(np.asarray, state.units)
    kept = np.flatnonzero((power == seat) & ~ordered)
    distance = _STEPS[fleet[kept].astype(int), place[kept]][:, HOME[PROVINCE_OF] == seat].min(-1)
    last_to_go = np.lexsort((-ALPHABETICAL[kept], fleet[kept], distance))
    return kept[last_to_go[int((state.owner == seat).sum()) :]]
