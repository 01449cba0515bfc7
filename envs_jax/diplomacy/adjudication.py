"""The movement phase, by Kruijswijk's algorithm for partial information (chapter 5 of the DATC).

Every decision is held as two bounds on a leading axis: row 0 is what is sure, and row 1 is what is still possible.
Each sweep tightens them all at once. To pit one side's worst case against the other's best, reverse an array: `[::-1]`.
The units are packed into U slots. A relation gives each unit the set of those related to it, in two words of bits.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from envs_jax import bitsets
from envs_jax.diplomacy import routes
from envs_jax.diplomacy.board import CENTRE, NOBODY, PROVINCE_OF, PROVINCES
from envs_jax.diplomacy.state import CONVOY, MOVE, MOVE_VIA, NO_ORDER, SEATS, SUPPORT, Action, Units, listed
from envs_jax.thrift import once, when

SLOTS = int(CENTRE.sum())  # no board has more units than centres
SURE, POSSIBLE = 0, 1
EACH, UNIT_SETS = np.arange(SLOTS), bitsets.Wide(SLOTS)

Relation = Int[Array, "2 U"]


class Resolution(NamedTuple):
    moved: Bool[Array, "75"]  # by the province that the unit left
    dislodged: Bool[Array, "75"]
    cut: Bool[Array, "75"]  # a support that was cut
    barred: Int[Array, "75"]  # where the unit that entered came from, unless by convoy; else -1
    contested: Bool[Array, "75"]  # a move there failed, and had some strength
    coalition: Int[Array, "7"]  # supports and convoys that mattered, given to or received from another power


class _Orders(NamedTuple):
    power: Int[Array, "U"]
    moves: Bool[Array, "U"]
    by_sea: Bool[Array, "U"]
    sea: Int[Array, "U"]  # the unit's bit, if it is at sea
    routes: Int[Array, "R U"]  # from the unit to its target
    occupant: Int[Array, "U"]  # the slot of the unit in its target, or -1
    aims: Bool[Array, "U"]  # moves, or validly supports or convoys, into another unit's province
    against_own: Bool[Array, "U"]  # and that unit is its own power's
    head_to_head: Bool[Array, "U"]  # with the occupant
    helps: Int[Array, "U"]  # the slot of the unit that it supports or convoys, if that was ordered so; else -1
    fleets: Int[Array, "U"]  # the seas from which it is convoyed
    friends: Relation  # of the same power
    attackers: Relation  # move into its province
    rivals: Relation  # move to the same province as it does
    supporters: Relation
    carriers: Relation
    cutters: Relation  # if they have a path


class _Decisions(NamedTuple):
    succeeds: Bool[Array, "2 U"]
    entered: Bool[Array, "2 U"]  # another unit moves into its province
    path: Bool[Array, "2 U"]
    cut: Bool[Array, "2 U"]
    prevents: Bool[Array, "2 U"]


@jax.jit
def resolve(units: Units, orders: Action, explicit_via: Bool[Array, ""] | bool) -> Resolution:
    """`orders` must be sanitised."""
    at = listed(units.power != NOBODY, SLOTS)
    kind = jnp.where(at >= 0, orders.kind[at], NO_ORDER)
    target = jnp.asarray(PROVINCE_OF)[orders.target[at]]
    given = once(_related(*once((units.power[at], at, kind, orders.source[at], target)), explicit_via))
    succeeds, entered, path, cut, prevents = (bounds[POSSIBLE] for bounds in _decided(given))  # circles move

    def spread(values: Array, provinces: Array, chosen: Array, empty: int | bool) -> Array:
        blank = jnp.full(len(PROVINCES), empty, values.dtype)
        return blank.at[jnp.where(chosen, provinces, len(PROVINCES))].set(values, mode="drop")

    yes = jnp.ones(SLOTS, bool)
    return Resolution(
        moved=spread(yes, at, succeeds, False),
        dislodged=spread(yes, at, entered & ~succeeds, False),
        cut=spread(yes, at, cut & (kind == SUPPORT), False),
        barred=spread(jnp.int8(at), target, succeeds & ~given.by_sea, -1),
        contested=spread(yes, target, prevents & ~succeeds, False),
        coalition=_coalition(given, succeeds, entered, path, cut),
    )


def _set(members: Bool[Array, "... U"]) -> Int[Array, "2 ... 1"]:
    return UNIT_SETS.of(jnp.moveaxis(members, -1, 0))[..., None]


def _count(relation: Relation, values: Bool[Array, "2 U"]) -> Int[Array, "2 U"]:
    """For each unit, of how many that are related to it the value holds."""
    return bitsets.count(relation[:, None] & _set(values))


def _max(relation: Relation, values: Int[Array, "2 U"]) -> Int[Array, "2 U"]:
    related = relation[:, None] >> np.arange(UNIT_SETS.width)[:, None] & 1  # [word, member, unit]
    return jnp.maximum(*jnp.unstack((related * once(values).reshape(2, *related.shape[:2], 1)).max(2), axis=1))


def _of(slot: Int[Array, "U"], values: Array) -> Array:
    """For each unit, the value of the one in that slot; nought for -1."""
    return values[..., slot] * (slot >= 0)


def _related(power: Array, at: Array, kind: Array, source: Array, target: Array, explicit_via: Array | bool) -> _Orders:
    moves, friends = (kind == MOVE) | (kind == MOVE_VIA), UNIT_SETS.of(power[:, None] == power)
    slots = jnp.full(len(PROVINCES) + 1, -1, jnp.int32).at[at].set(EACH)  # empty slots land past the provinces
    occupant, named = slots[target], slots[source]
    matches = ((kind == SUPPORT) | (kind == CONVOY)) & (target == jnp.where(moves, target, at)[named])
    helps = once(jnp.where(matches, named, -1))
    helpers = UNIT_SETS.of(helps[:, None] == EACH)
    supporters, offers = helpers & _set(kind == SUPPORT), helpers & _set(kind == CONVOY)
    sea, known = jnp.asarray(routes.BIT)[at], jnp.asarray(routes.ROUTES)[:, at, target]
    fleets = jnp.zeros_like(sea).at[helps].add(sea * ((kind == CONVOY) & (helps >= 0)))
    # An army that could march is convoyed if it could also arrive by sea, and a fleet of its own shows that intent.
    intends = (bitsets.count(offers & friends) > 0) & (routes.useful(known, fleets) != 0)
    by_sea = once((kind == MOVE_VIA) | (intends & jnp.logical_not(explicit_via)))
    marches, aims = moves & ~by_sea, (moves | (helps >= 0)) & (occupant >= 0)
    attackers = UNIT_SETS.of(occupant[:, None] == EACH) & _set(moves)
    return _Orders(
        power=power,
        moves=moves,
        by_sea=by_sea,
        sea=sea,
        routes=known,
        occupant=occupant,
        aims=aims,
        against_own=aims & (power[occupant] == power),
        head_to_head=marches & _of(occupant, marches) & (occupant[occupant] == EACH),
        helps=helps,
        fleets=fleets * by_sea,
        friends=friends,
        attackers=attackers,
        rivals=UNIT_SETS.of(target[:, None] == target) * moves & _set(moves) & ~UNIT_SETS.of(np.eye(SLOTS)),
        supporters=supporters,
        carriers=offers * by_sea,
        cutters=attackers & ~friends & ~UNIT_SETS.only(occupant),  # not from the province that the support is aimed at
    )


def _afloat(given: _Orders, entered: Bool[Array, "... U"]) -> Int[Array, "... U"]:
    """The seas of each unit's convoy whose fleets stay."""
    return given.fleets & ~(given.sea * entered).sum(-1, keepdims=True)


def _swept(given: _Orders, stranded: Bool[Array, "U"], succeeds: Bool[Array, "2 U"]) -> _Decisions:
    """All that follows from these bounds on the moves."""
    entered = _count(given.attackers, succeeds) > 0
    afloat = routes.useful(given.routes, _afloat(given, entered[::-1]))
    path = once(given.moves & ~stranded & (~given.by_sea | (afloat != 0)))
    cut = once((_count(given.cutters, path) > 0) | entered)
    strength = 1 + _count(given.supporters, ~cut[::-1])

    # No power dislodges its own unit, or helps another to.
    hostile = (1 + _count(given.supporters, ~cut[::-1] & ~given.against_own)) * ~given.against_own
    occupant_leaves = _of(given.occupant, succeeds)
    attack = path * jnp.where(occupant_leaves & ~given.head_to_head, strength, hostile)

    hold = jnp.where(given.moves, ~succeeds[::-1], strength)
    opposed = jnp.where(given.head_to_head, _of(given.occupant, strength), _of(given.occupant, hold))
    prevent = path * ~(given.head_to_head & occupant_leaves[::-1]) * strength
    resistance = jnp.maximum(opposed, _max(given.rivals, prevent))
    return _Decisions(attack > resistance[::-1], entered, path, cut, prevent > 0)


def _settled(given: _Orders, stranded: Bool[Array, "U"]) -> _Decisions:
    """Sweep until nothing more can be decided."""

    def sweep(loop: tuple[_Decisions, Array]) -> tuple[_Decisions, Array]:
        after = _swept(given, stranded, loop[0].succeeds)
        return after, (after.succeeds != loop[0].succeeds).any()

    unknown = jnp.stack([jnp.zeros(SLOTS, bool), given.moves])
    return jax.lax.while_loop(lambda loop: loop[1], sweep, (_Decisions(*[unknown] * 5), jnp.bool_(True)))[0]


def _paradoxical(given: _Orders, decisions: _Decisions) -> Bool[Array, "U"]:
    """The armies whose convoys depend on themselves, and on no other open question. Matrices are [who, to whom]."""
    entered, path, cut = (bounds[SURE] != bounds[POSSIBLE] for bounds in decisions[1:4])
    carries = UNIT_SETS.holds(given.carriers[:, None], jnp.asarray(EACH)[:, None]) & path & entered[:, None]
    supports = _is_among(given.supporters, given.helps) & cut
    is_open = supports | carries.any(1)
    # A fleet or a support waits on the supports aimed at its province, and on the fleets that carry an army there.
    aims = (given.occupant[:, None] == EACH) & given.aims[:, None]
    affects = aims & ((supports[:, None] & entered) | carries.any(1)[:, None]) & is_open

    def extend(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        further = loop[0] | (jnp.float32(loop[0]) @ jnp.float32(loop[0]) > 0)
        return further, (further != loop[0]).any()

    affects = jax.lax.while_loop(lambda loop: loop[1], extend, (affects, affects.any()))[0]
    return (carries & (is_open & ~(affects & ~affects.T).any(0))[:, None]).any(0)


def _decided(given: _Orders) -> _Decisions:
    """Fail the convoys in each paradox (the Szykman rule). What is open after that is circular movement."""

    def attempt(loop: tuple[_Decisions, Array, Array]) -> tuple[_Decisions, Array, Array]:
        decisions = _settled(given, loop[1])
        in_doubt = (decisions.path[SURE] != decisions.path[POSSIBLE]).any()
        stranded = when(in_doubt, _paradoxical, (given, decisions), nothing.path[0])
        return decisions, loop[1] | stranded, stranded.any()

    nothing = _Decisions(*[jnp.zeros((2, SLOTS), bool)] * 5)
    return jax.lax.while_loop(lambda loop: loop[2], attempt, (nothing, nothing.path[0], jnp.bool_(True)))[0]


def _is_among(helpers: Relation, helps: Int[Array, "U"]) -> Bool[Array, "U"]:
    """Whether each unit is one of these helpers of the unit that it helps."""
    return UNIT_SETS.holds(_of(helps, helpers), jnp.asarray(EACH))


def _coalition(given: _Orders, succeeds: Array, entered: Array, path: Array, cut: Array) -> Int[Array, "7"]:
    helps, foes = given.helps, given.attackers & ~given.friends & _set(path)
    # An attack by the supporter's own power does not count, or two powers could stage one for the reward.
    held = (bitsets.count(_of(helps, foes) & ~given.friends) > 0) & ~entered[helps]
    supported = _is_among(given.supporters, helps) & ~cut & jnp.where(given.moves[helps], succeeds[helps], held)
    used = routes.useful(given.routes, _afloat(given, entered)) * succeeds
    carried = _is_among(given.carriers, helps) & (used[helps] & given.sea != 0)
    counts = jnp.int32((supported | carried) & (given.power[helps] != given.power))
    return jnp.zeros(len(SEATS), jnp.int32).at[given.power].add(counts).at[given.power[helps]].add(counts)
