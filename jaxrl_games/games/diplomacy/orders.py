"""Orders as phrases of a reply: their words, which of those are legal, and the action that they stand for.

Units are ordered in the order of their provinces, so in most phases the form itself names the next one.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from envs_jax.diplomacy import state as kinds
from envs_jax.diplomacy.board import NOBODY, PLACES, PROVINCE_OF, PROVINCES, SEA, STANDS
from envs_jax.diplomacy.state import EVERYWHERE, MOST_UNITS, Action, Legal, Observation, Units
from jaxrl_games.games.diplomacy import notation
from jaxrl_games.text.forms import ABSENT, Phrases, Word

# Every unit that there can be, by province.
FLEET, PLACE = np.array(sorted(np.argwhere(STANDS).tolist(), key=lambda unit: PROVINCE_OF[unit[1]])).T
PROVINCE = PROVINCE_OF[PLACE]
UNITS = tuple(map(notation.unit_name, FLEET, PLACE))
LAND = np.flatnonzero(~SEA)

TARGET = Word("target", dict.fromkeys([*PLACES, *(f"{PROVINCES[at]} VIA" for at in LAND)]))
OTHER = Word("other", dict.fromkeys(UNITS) | {f"{unit} -": TARGET for unit in UNITS})
VERB = Word("verb", {"H": None, "-": TARGET, "S": OTHER, "C": OTHER, "R": TARGET, "D": None, "B": None})
VERB_KINDS = np.array(
    [kinds.HOLD, kinds.MOVE, kinds.SUPPORT, kinds.CONVOY, kinds.RETREAT, kinds.DISBAND, kinds.BUILD_ARMY]
)
FORM = Phrases(Word("unit", dict.fromkeys(UNITS, VERB)), MOST_UNITS, notation.spell)


class Allowed(NamedTuple):
    """`Legal`, in the form's words. U units can be named, and T targets."""

    units: Bool[Array, "U"]  # to be ordered or built
    later: Int[Array, "75"]  # how many provinces with such a unit come after each
    least: Int[Array, ""]  # orders
    most: Int[Array, ""]
    slot: Int[Array, "75"]
    verbs: Bool[Array, "17 7"]
    goes: Bool[Array, "17 T"]
    others: Bool[Array, "2 17 2*U"]  # for a support, and for a convoy
    helps: Bool[Array, "2 17 75 75"]  # their targets, by source


def numbered(units: Units) -> Int[Array, "75"]:
    """Each province's unit, as its place in UNITS. It means nothing where there is none."""
    numbers = np.zeros(STANDS.shape, np.int32)
    numbers[FLEET, PLACE] = np.arange(len(UNITS))
    return jnp.asarray(numbers)[jnp.int32(units.fleet), units.place]


def allowed(observation: Observation, legal: Legal) -> Allowed:
    def present(units: Units) -> Array:
        return (units.power[PROVINCE] != NOBODY) & (numbered(units)[PROVINCE] == np.arange(len(UNITS)))

    moving, retreating = kinds.is_movement(observation.phase), kinds.is_retreat(observation.phase)
    in_slot, standing = legal.province[:, None] == EVERYWHERE, present(observation.units)
    own = jnp.where(retreating, present(observation.dislodged), standing) & in_slot.any(0)[PROVINCE]
    building = legal.adjustment > 0
    units = jnp.where(building, legal.build[FLEET, PLACE], own)
    provinces = (units & (EVERYWHERE[:, None] == PROVINCE)).any(1)
    owed = jnp.where(legal.adjustment < 0, -legal.adjustment, in_slot.sum())

    both, stays = jnp.stack([legal.support, legal.convoy]), np.eye(len(PROVINCES), dtype=bool)
    helps = both & ~stays
    others = jnp.concatenate([each.any(-1)[..., PROVINCE] & standing for each in (both & stays, helps)], -1)
    goes = jnp.concatenate([legal.move | legal.retreat, legal.via[:, LAND]], -1)
    may_go, disbanding = goes.any(1), ~moving & ~building
    verbs = [moving, moving & may_go, *others.any(-1), retreating & may_go, disbanding, building]
    return Allowed(
        units=units,
        later=provinces.sum() - jnp.cumsum(provinces),
        least=owed,
        most=jnp.where(building, legal.adjustment, owed),
        slot=in_slot.argmax(0),
        verbs=jnp.stack(jnp.broadcast_arrays(*verbs), -1),
        goes=goes,
        others=others,
        helps=helps,
    )


def masks(allowed: Allowed, picks: Mapping[str, Array]) -> dict[str, Array]:
    """Each word's options given the earlier words, with a row for each order."""
    at, source, kind = _named(picks)
    slot, made, conveys = allowed.slot[at], np.arange(MOST_UNITS) + 1, jnp.int32(kind == kinds.CONVOY)
    ahead = jnp.append(-1, at[:-1])[:, None] < PROVINCE
    leaves_enough = allowed.later[PROVINCE] >= (allowed.least - made)[:, None]
    helped = jnp.pad(allowed.helps[conveys, slot, source], [(0, 0), (0, len(TARGET.options) - len(PROVINCES))])
    helping = (kind == kinds.SUPPORT) | (kind == kinds.CONVOY)
    return {
        "orders?": jnp.stack([allowed.least == 0, (allowed.most > 0) & allowed.units.any()]),
        "orders.unit": allowed.units & ahead & leaves_enough,
        "orders.verb": allowed.verbs[slot],
        "orders.other": allowed.others[conveys, slot],
        "orders.target": jnp.where(helping[:, None], helped, allowed.goes[slot]),
        "orders.more": jnp.stack([made >= allowed.least, (made < allowed.most) & (allowed.later[at] > 0)], -1),
    }


def action(picks: Mapping[str, Array]) -> Action:
    at, source, kind = _named(picks)
    unit, target = picks["orders.unit"], picks["orders.target"]
    place = jnp.asarray(np.concatenate([np.arange(len(PLACES)), LAND]))[target]
    helping, building = (kind == kinds.SUPPORT) | (kind == kinds.CONVOY), kind == kinds.BUILD_ARMY
    goal = jnp.select([building, target != ABSENT, helping], [jnp.asarray(PLACE)[unit], place, source], 0)
    kind = jnp.where((kind == kinds.MOVE) & (target >= len(PLACES)), kinds.MOVE_VIA, kind)
    kind = jnp.where(building & (jnp.asarray(FLEET)[unit] == 1), kinds.BUILD_FLEET, kind)
    given = (at == EVERYWHERE[:, None]) & (unit != ABSENT)
    fields = kind, source * helping, goal
    return Action(*(jnp.int8(field[given.argmax(1)] * given.any(1)) for field in fields))


def picks_of(observation: Observation, given: Action) -> dict[str, Array]:
    """The inverse of `action`, for legal orders."""
    ordered = given.kind != kinds.NO_ORDER
    at = jnp.flatnonzero(ordered, size=MOST_UNITS)
    kind, source, target = (jnp.int32(field[at]) for field in given)
    standing = numbered(observation.units)
    own = jnp.where(kinds.is_retreat(observation.phase), numbered(observation.dislodged), standing)
    building = kind >= kinds.BUILD_ARMY
    built = numbered(Units(kind, kind == kinds.BUILD_FLEET, target))
    verb = jnp.select([building, kind == kinds.MOVE_VIA], [kinds.BUILD_ARMY, kinds.MOVE], kind)
    by_convoy = len(PLACES) + jnp.searchsorted(jnp.asarray(LAND), target)
    return {
        "orders?": jnp.int32(ordered.any()),
        "orders.unit": jnp.where(building, built, own[at]),
        "orders.verb": (verb[:, None] == VERB_KINDS).argmax(1),
        "orders.other": standing[source] + len(UNITS) * (source != target),
        "orders.target": jnp.where(kind == kinds.MOVE_VIA, by_convoy, target),
        "orders.more": jnp.int32(np.arange(1, MOST_UNITS + 1) < ordered.sum()),
    }


def _named(picks: Mapping[str, Array]) -> tuple[Array, Array, Array]:
    """Each order's province, the province of the unit that it helps, and its kind as far as the verb tells."""
    provinces = jnp.asarray(PROVINCE)
    source = provinces[picks["orders.other"] % len(UNITS)]
    return provinces[picks["orders.unit"]], source, jnp.asarray(VERB_KINDS)[picks["orders.verb"]]
