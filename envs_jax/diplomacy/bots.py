"""Scripted players. What depends on the board alone is computed once when they are mapped over the seats."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from envs_jax.diplomacy import adjustments, orders, retreats, routes
from envs_jax.diplomacy.board import (
    BORDERS,
    CENTRE,
    FAR,
    NOBODY,
    PLACES,
    PROVINCE_OF,
    PROVINCES,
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
    SUPPORT,
    WINTER,
    Action,
    Observation,
    is_movement,
    no_orders,
)

# A centre's pull on a place falls by 4 with each move between them. Whole numbers keep the sums exact on any device.
SIGHT = 8
_MOVES = np.stack([np.where(WITHIN[:, CENTRE], distances(borders)[..., None], FAR).min(1) for borders in BORDERS])
PULL = np.where(STANDS[..., None] & (_MOVES <= SIGHT), 4.0 ** (SIGHT - _MOVES), 0).astype(np.float32)  # [2, 81, 34]
EMPTY_CENTRE, HELD_CENTRE = 3, 2
PRIZE = 4.0 ** (SIGHT + 2)  # more than any pull, so that taking a centre comes before nearing several

# Each province's places, repeated to make three: [province, choice].
_CHOICES = np.stack([np.resize(np.flatnonzero(column), 3) for column in WITHIN.T])
_BITS, _BIT_OF = np.unique(routes.BIT, return_inverse=True)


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
    draws = jax.random.uniform(key, (4, len(PLACES)))
    for_kind, for_target, for_source = draws[0, : 3 * MOST_UNITS].reshape(3, -1)
    ways, sea = orders.journeys(units), jnp.asarray(routes.BIT)[at, None]

    # Count each unit's orders by kind and target; draw those two; then draw whose move it supports or convoys.
    sails, goes = ways.useful != 0, ways.direct | (ways.useful != 0)
    sets = jnp.stack([ways.useful, ways.needed * (sails & ~ways.direct)], 1)
    convoys, needed = jnp.moveaxis(routes.tally(sets, _BITS)[jnp.asarray(_BIT_OF)[at]], 1, 0)
    supports = (goes.sum(0) - goes[at] - needed) * orders.neighbours(units)[at]
    others = jnp.stack([sails[at], supports, convoys], 1) * moves
    direct = jnp.where(moves, orders.steps(units, at), retreats.options(observation)[at])
    counts = jnp.concatenate([direct[:, None], jnp.pad(others, [(0, 0), (0, 0), (0, len(PLACES) - len(PROVINCES))])], 1)
    choice = _drawn(jnp.pad(counts.sum(-1), [(0, 0), (0, 1)], constant_values=1), for_kind)
    target = _drawn(counts[np.arange(MOST_UNITS), jnp.minimum(choice, 3)], for_target)
    kind = jnp.array([[RETREAT, *[DISBAND] * 4], [MOVE, MOVE_VIA, SUPPORT, CONVOY, HOLD]])[jnp.int32(moves), choice]
    there = orders.Journeys(*(table.T[target] for table in ways))
    supported = there.allow_support(sea) & (at[:, None] != EVERYWHERE)
    source = _drawn(jnp.where((kind == SUPPORT)[:, None], supported, there.useful & sea != 0), for_source)
    return _action(observation, at, Action(kind, source, target), draws[1:3], draws[3, : len(PROVINCES)])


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
    options = jnp.where(moves, orders.steps(units, at), retreats.options(observation)[at]) & ~mine[PROVINCE_OF]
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
        kind = jnp.where(moves, jnp.select([goes, supports], [MOVE, SUPPORT], HOLD), jnp.where(goes, RETREAT, DISBAND))
        given = Action(kind, claimant[province], jnp.where(supports, province, place))
        return jnp.where(goes & (province == EVERYWHERE), here, claimant), given

    # Units that stay on centres come last, so that they see every move that they might support.
    turns = jnp.argsort(settled, stable=True)
    each = tuple(field[turns] for field in (at, fleet, options, staying, settled))
    given = jax.lax.scan(order, jnp.full(len(PROVINCES), -1, jnp.int32), each)[1]
    urgency = jnp.where(mine, -worth[jnp.int32(units.fleet), units.place], worth[:, _CHOICES].max((0, 2)))
    return _action(observation, at[turns], given, worth, urgency)


def _drawn(counts: Int[Array, "17 N"] | Bool[Array, "17 N"], uniform: Float[Array, "17"]) -> Int[Array, "17"]:
    """An index for each row, in proportion to the counts."""
    totals = jnp.cumsum(counts, -1)
    return (totals[:, :-1] <= jnp.minimum(jnp.floor(uniform * totals[:, -1]), totals[:, -1] - 1)[:, None]).sum(-1)


def _action(
    observation: Observation, at: Array, given: Action, liking: Float[Array, "2 81"], urgency: Float[Array, "75"]
) -> Action:
    """The orders `given` to the units `at`; or in winter, the best-liked builds or disbands in the urgent provinces."""
    to = jnp.where(at >= 0, at, len(PROVINCES))
    kind, source, target = (jnp.zeros(len(PROVINCES), jnp.int32).at[to].set(field, mode="drop") for field in given)

    due, sites = adjustments.due(observation)[observation.seat], adjustments.sites(observation)
    choices = jnp.where(sites, liking, -1)[:, _CHOICES].transpose(1, 0, 2).reshape(len(PROVINCES), -1)
    fleet, choice = jnp.divmod(choices.argmax(-1), _CHOICES.shape[1])
    builds = (choices.max(-1) >= 0) & (observation.owner == observation.seat)
    candidates = jnp.where(due > 0, builds, observation.units.power == observation.seat)
    chosen = adjustments.foremost(jnp.where(candidates, 0, NOBODY), urgency, abs(due))

    winter = observation.phase == WINTER
    kind = jnp.where(winter, chosen * jnp.where(due > 0, BUILD_ARMY + fleet, DISBAND), kind)
    return orders.tidied(kind, source, jnp.where(winter, jnp.asarray(_CHOICES)[EVERYWHERE, choice], target))
