"""Scripted players. What depends on the board alone is computed once when they are mapped over the seats."""

from collections.abc import Callable
from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from envs_jax import bitsets, chance
from envs_jax.diplomacy import adjustments, orders, retreats, routes
from envs_jax.diplomacy.board import (
    ARMY,
    BORDER_SETS,
    BORDERS,
    CENTRE,
    FAR,
    FLEET,
    HOME,
    NOBODY,
    PLACE_SETS,
    PLACES,
    PROVINCE_OF,
    PROVINCE_SETS,
    PROVINCES,
    REACHES,
    STANDS,
    WITHIN,
    distances,
)
from envs_jax.diplomacy.state import (
    BUILD_ARMY,
    CONVOY,
    DISBAND,
    EVERYWHERE,
    HOLD,
    MOST_UNITS,
    MOVE,
    MOVE_VIA,
    RETREAT,
    SEATS,
    SUPPORT,
    WINTER,
    Action,
    Observation,
    first_of,
    is_movement,
    no_orders,
)
from envs_jax.thrift import once

# A centre's pull on a place falls by 4 with each move between them. Whole numbers keep the sums exact on any device.
SIGHT = 8
_MOVES = np.stack([np.where(WITHIN[:, CENTRE], distances(borders)[..., None], FAR).min(1) for borders in BORDERS])
PULL = np.where(STANDS[..., None] & (_MOVES <= SIGHT), 4.0 ** (SIGHT - _MOVES), 0).astype(np.float32)  # [2, 81, 34]
EMPTY_CENTRE, HELD_CENTRE = 3, 2
PRIZE = 4.0 ** (SIGHT + 2)  # more than any pull, so that taking a centre comes before nearing several

# Each province's places, repeated to make three: [province, choice].
_CHOICES = np.stack([np.resize(np.flatnonzero(column), 3) for column in WITHIN.T])


def _listed(masks: np.ndarray) -> np.ndarray:
    """The indices that are true along the last axis, then -1."""
    first = np.argsort(~masks, -1, kind="stable")[..., : masks.sum(-1).max()]
    return np.where(np.take_along_axis(masks, first, -1), first, -1)


_NEIGHBOURS, _HOMES = _listed(REACHES), _listed(SEATS[:, None] == HOME)


@jax.jit
def hold(observation: Observation, key: PRNGKeyArray) -> Action:
    """What the rules do for a power that gives no orders."""
    return orders.own(observation, observation.seat, orders.sanitised(observation, no_orders()))


@jax.jit
def random(observation: Observation, key: PRNGKeyArray) -> Action:
    """Each unit's order is drawn evenly from all its legal orders, holding or disbanding among them.

    In winter it builds or disbands all that is due, in provinces drawn evenly, and draws evenly what to build there.
    """
    units, at, moves = observation.units, orders.slots(observation), is_movement(observation.phase)
    for_kind, for_target, for_source = chance.uniform(key, np.arange(3 * MOST_UNITS)).reshape(3, -1)
    fleet, there = jnp.int32(units.fleet), units.power != NOBODY

    # For the whole board, as sets: where each unit may go by itself, and which units could get to each province.
    direct = jnp.where(moves, jnp.asarray(BORDER_SETS)[:, fleet, units.place], retreats.options(observation))
    near = PROVINCE_SETS.of((once(orders.neighbours(units)) | np.eye(len(PROVINCES), dtype=bool)) & there[:, None])
    crossings, armies = routes.crossings(routes.fleets(units)), PROVINCE_SETS.of(there & ~units.fleet)[:, None, None]
    carried = crossings.using & armies  # [word, sea, shore]
    helped = once(near[:, None] | (crossings.sparing & armies)[..., routes.COLUMN])  # [word, sea, province]

    # Count each unit's orders by kind and target; draw those two; then draw whose move it supports or convoys.
    sea, neighbours = jnp.asarray(routes.ROW)[at], jnp.asarray(_NEIGHBOURS)[fleet[at], units.place[at]]
    marches = direct[:, at]
    sails = crossings.sparing[:, -1, jnp.asarray(routes.COLUMN)[at]] * (1 - fleet[at])
    supports = (once(bitsets.count(helped))[sea[:, None], neighbours] - 1) * (neighbours >= 0)  # not of itself
    supports, convoys = _running(supports), _running(bitsets.count(carried))[sea]
    others = [bitsets.count(sails), supports[:, -1], convoys[:, -1]]
    totals = list(accumulate([bitsets.count(marches), *(count * moves for count in others), jnp.int32(1)]))
    choice = once(sum(jnp.int32(total <= _below(totals[-1], for_kind)) for total in totals[:-1]))
    kind = jnp.array([[RETREAT, *[DISBAND] * 4], [MOVE, MOVE_VIA, SUPPORT, CONVOY, HOLD]])[jnp.int32(moves), choice]
    into, shore = neighbours[np.arange(MOST_UNITS), _drawn(supports, for_target)], _drawn(convoys, for_target)
    targets = [_member(PROVINCE_SETS, sails, for_target), into, jnp.asarray(routes.SHORES)[shore]]
    marched = _member(PLACE_SETS, marches, for_target)
    target = first_of([kind == MOVE_VIA, kind == SUPPORT, kind == CONVOY], targets, marched)
    sources = jnp.where(kind == SUPPORT, helped[:, sea, into] & ~PROVINCE_SETS.only(at), carried[:, sea, shore])
    given = Action(kind, _member(PROVINCE_SETS, once(sources), for_source), target)

    def liking(fleet: np.ndarray, place: Array) -> Array:
        return chance.uniform(key, (1 + fleet) * len(PLACES) + place)

    return _action(observation, at, given, liking, lambda province: chance.uniform(key, 3 * len(PLACES) + province))


@jax.jit
def greedy(observation: Observation, key: PRNGKeyArray) -> Action:
    """Unit by unit, go to the best place in reach: a centre to take, or else the place nearest to such centres.

    A unit stays on a centre that it is taking. Where an earlier unit is already going, it supports that move if another
    power could resist it, and otherwise looks elsewhere. It never convoys, and it ignores its key.
    """
    units, seat, at = observation.units, observation.seat, orders.slots(observation)
    moves, neighbours = is_movement(observation.phase), orders.neighbours(observation.units)
    mine, theirs = units.power == seat, (units.power != seat) & (units.power != NOBODY)
    wanted = CENTRE & (observation.owner != seat)
    value = (wanted & ~mine) * jnp.where(theirs, HELD_CENTRE, EMPTY_CENTRE)
    worth = PULL @ jnp.float32(value[CENTRE]) + PRIZE * value[PROVINCE_OF]  # [army or fleet, place]
    resisted = (theirs | (neighbours & theirs[:, None]).any(0)) & moves

    fleet = jnp.int32(jnp.where(moves, units.fleet, observation.dislodged.fleet)[at])
    options = jnp.where(moves, orders.steps(units, at), retreats.open_to(observation, at)) & ~mine[PROVINCE_OF]
    staying = jnp.where(moves, worth[fleet, units.place[at]], -1)
    settled = wanted[at] & moves

    def order(claimant: Array, unit: tuple[Array, ...]) -> tuple[Array, Action]:
        here, fleet, options, staying, settled = unit
        claimed = (claimant >= 0)[PROVINCE_OF]
        scores = jnp.where(options & jnp.where(claimed, resisted[PROVINCE_OF], ~settled), worth[fleet], -1)
        place = scores.argmax()
        province = jnp.asarray(PROVINCE_OF)[place]
        acts = (scores[place] > jnp.where(settled, -1, staying)) & (here >= 0)
        goes, supports = acts & ~claimed[place], acts & claimed[place]
        kind = jnp.where(moves, first_of([goes, supports], [MOVE, SUPPORT], HOLD), jnp.where(goes, RETREAT, DISBAND))
        given = Action(kind, claimant[province], jnp.where(supports, province, place))
        return jnp.where(goes & (province == EVERYWHERE), here, claimant), given

    # Units that stay on centres come last, so that they see every move that they might support.
    turns = jnp.argsort(settled, stable=True)
    each = tuple(field[turns] for field in (at, fleet, options, staying, settled))
    given = jax.lax.scan(order, jnp.full(len(PROVINCES), -1, jnp.int32), each)[1]
    urgency = jnp.where(mine, -worth[jnp.int32(units.fleet), units.place], worth[:, _CHOICES].max((0, 2)))
    return _action(observation, at[turns], given, lambda fleet, place: worth[fleet, place], lambda at: urgency[at])


def _below(total: Int[Array, "17"], uniform: Float[Array, "17"]) -> Int[Array, "17"]:
    return jnp.minimum(jnp.int32(uniform * total), total - 1)


def _member(kind: bitsets.Wide, sets: Int[Array, "3 17"], uniform: Float[Array, "17"]) -> Int[Array, "17"]:
    return kind.nth(sets, _below(bitsets.count(sets), uniform))


def _running(counts: Int[Array, "... N"]) -> Int[Array, "... N"]:
    """The cumulative sum, which a CPU does faster as a product. Counts this small are exact at any precision."""
    return jnp.int32(jnp.float32(counts) @ np.tri(counts.shape[-1], dtype=np.float32).T)


def _drawn(totals: Int[Array, "17 N"], uniform: Float[Array, "17"]) -> Int[Array, "17"]:
    """An index for each row, in proportion to the counts that have these running totals."""
    return (totals[:, :-1] <= once(_below(totals[:, -1], uniform))[:, None]).sum(-1)


def _action(
    observation: Observation, at: Array, given: Action, liking: Callable[..., Array], urgency: Callable[..., Array]
) -> Action:
    """The orders `given` to the units `at`; or in winter, the best-liked builds or disbands in the urgent provinces.

    `liking` rates an army or a fleet in a place, and `urgency` a province.
    """
    due, homes = adjustments.due(observation)[observation.seat], jnp.asarray(_HOMES)[observation.seat]
    fleet, places = np.repeat([ARMY, FLEET], _CHOICES.shape[1]), jnp.asarray(np.tile(_CHOICES, 2))[homes]
    choices = jnp.where(
        adjustments.sites(observation)[fleet, places] & (homes >= 0)[:, None], liking(fleet, places), -1
    )
    best = choices.argmax(-1)
    builds = jnp.where(choices.max(-1) >= 0, homes, -1), jnp.asarray(fleet)[best], places[np.arange(len(homes)), best]
    site, is_fleet, place = (jnp.pad(each, (0, MOST_UNITS - len(homes)), constant_values=-1) for each in builds)
    at = once(jnp.where(due > 0, site, at))
    chosen = adjustments.foremost(jnp.where(at >= 0, 0, NOBODY), urgency(at), abs(due))

    winter = observation.phase == WINTER
    kind = jnp.where(winter, chosen * jnp.where(due > 0, BUILD_ARMY + is_fleet, DISBAND), given.kind)
    tidy = once(orders.tidied(kind, given.source, jnp.where(winter, place, given.target)))
    to = jnp.where(at >= 0, at, len(PROVINCES))
    return Action(*(blank.at[to].set(field, mode="drop") for blank, field in zip(no_orders(), tidy, strict=True)))
