"""The movement phase, by Kruijswijk's algorithm for partial information (chapter 5 of the DATC).

Every decision is held as two bounds on a leading axis: row 0 is what is sure, and row 1 is what is still possible.
Each sweep tightens them all at once. To pit one side's worst case against the other's best, reverse an array: `[::-1]`.
The units are packed into U slots, and a relation between them is a matrix of [who, to whom].
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from envs_jax.diplomacy import routes
from envs_jax.diplomacy.board import CENTRE, NOBODY, PROVINCE_OF, PROVINCES
from envs_jax.diplomacy.state import CONVOY, MOVE, MOVE_VIA, NO_ORDER, SEATS, SUPPORT, Action, Units, listed

SLOTS = int(CENTRE.sum())  # no board has more units than centres
SURE, POSSIBLE = 0, 1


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
    foreign: Bool[Array, "U U"]
    aims: Bool[Array, "U U"]  # moves, or validly supports or convoys, into the other's province
    attacks: Bool[Array, "U U"]  # moves into the other's province
    head_to_head: Bool[Array, "U U"]
    rivals: Bool[Array, "U U"]  # both move to one province
    supports: Bool[Array, "U U"]  # as the other was in fact ordered
    carries: Bool[Array, "U U"]  # likewise
    cuts: Bool[Array, "U U"]  # if it has a path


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
    given = _related(units.power[at], at, kind, orders.source[at], target, explicit_via)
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


def _any(relation: Bool[Array, "U U"], values: Bool[Array, "... U"]) -> Bool[Array, "... U"]:
    """For each unit, whether the value holds of any that is related to it."""
    return (relation & values[..., None]).any(-2)


def _sum(relation: Bool[Array, "U U"], values: Array) -> Int[Array, "... U"]:
    return jnp.where(relation, jnp.int32(values)[..., None], 0).sum(-2)


def _max(relation: Bool[Array, "U U"], values: Int[Array, "... U"]) -> Int[Array, "... U"]:
    return jnp.where(relation, values[..., None], 0).max(-2)


def _related(power: Array, at: Array, kind: Array, source: Array, target: Array, explicit_via: Array | bool) -> _Orders:
    moves, foreign = (kind == MOVE) | (kind == MOVE_VIA), power[:, None] != power
    into, same_target = target[:, None] == at, target[:, None] == target
    matches = (source[:, None] == at) & jnp.where(moves, same_target, into)
    supports, offers = matches & (kind == SUPPORT)[:, None], matches & (kind == CONVOY)[:, None]
    sea, known = jnp.asarray(routes.BIT)[at], jnp.asarray(routes.ROUTES)[:, at, target]
    # An army that could march is convoyed if it could also arrive by sea, and a fleet of its own shows that intent.
    intends = (offers & ~foreign).any(0) & routes.complete(known, _sum(offers, sea)).any(0)
    by_sea = (kind == MOVE_VIA) | (intends & jnp.logical_not(explicit_via))
    attacks = into & moves[:, None]
    return _Orders(
        power=power,
        moves=moves,
        by_sea=by_sea,
        sea=sea,
        routes=known,
        foreign=foreign,
        aims=into & (moves | supports.any(1) | offers.any(1))[:, None],
        attacks=attacks,
        head_to_head=attacks & attacks.T & ~by_sea & ~by_sea[:, None],
        rivals=same_target & moves & moves[:, None] & ~np.eye(SLOTS, dtype=bool),
        supports=supports,
        carries=offers & by_sea,
        cuts=attacks & foreign & ~into.T,  # not from the province that the support is aimed at
    )


def _swept(given: _Orders, stranded: Bool[Array, "U"], succeeds: Bool[Array, "2 U"]) -> _Decisions:
    """All that follows from these bounds on the moves."""
    entered = _any(given.attacks, succeeds)
    afloat = _sum(given.carries, given.sea * ~entered[::-1])
    path = given.moves & ~stranded & (~given.by_sea | routes.complete(given.routes[:, None], afloat).any(0))
    cut = _any(given.cuts, path) | entered
    strength = 1 + _sum(given.supports, ~cut[::-1])

    # No power dislodges its own unit, or helps another to.
    against_own = (given.aims & ~given.foreign).any(1)
    hostile = (1 + _sum(given.supports, ~cut[::-1] & ~against_own)) * ~against_own
    vacated = _any((given.attacks & ~given.head_to_head).T, succeeds)
    attack = path * jnp.where(vacated, strength, hostile)

    hold = jnp.where(given.moves, ~succeeds[::-1], strength)
    defend = _max(given.head_to_head, strength)
    prevent = path * ~_any(given.head_to_head, succeeds[::-1]) * strength
    resistance = jnp.maximum(jnp.maximum(_max(given.attacks.T, hold), defend), _max(given.rivals, prevent))
    return _Decisions(attack > resistance[::-1], entered, path, cut, prevent > 0)


def _settled(given: _Orders, stranded: Bool[Array, "U"]) -> _Decisions:
    """Sweep until nothing more can be decided."""

    def sweep(loop: tuple[_Decisions, Array]) -> tuple[_Decisions, Array]:
        after = _swept(given, stranded, loop[0].succeeds)
        return after, (after.succeeds != loop[0].succeeds).any()

    unknown = jnp.stack([jnp.zeros(SLOTS, bool), given.moves])
    return jax.lax.while_loop(lambda loop: loop[1], sweep, (_Decisions(*[unknown] * 5), jnp.bool_(True)))[0]


def _paradoxical(given: _Orders, decisions: _Decisions) -> Bool[Array, "U"]:
    """The armies whose convoys depend on themselves, and on no other open question."""
    entered, path, cut = (bounds[SURE] != bounds[POSSIBLE] for bounds in decisions[1:4])
    carries = given.carries & path & entered[:, None]
    supports = given.supports.any(1) & cut
    is_open = supports | carries.any(1)
    # A fleet or a support waits on the supports aimed at its province, and on the fleets that carry an army there.
    affects = given.aims & ((supports[:, None] & entered) | carries.any(1)[:, None]) & is_open

    def extend(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        further = loop[0] | (jnp.float32(loop[0]) @ jnp.float32(loop[0]) > 0)
        return further, (further != loop[0]).any()

    affects = jax.lax.while_loop(lambda loop: loop[1], extend, (affects, affects.any()))[0]
    return _any(carries, is_open & ~(affects & ~affects.T).any(0))


def _decided(given: _Orders) -> _Decisions:
    """Fail the convoys in each paradox (the Szykman rule). What is open after that is circular movement."""

    def attempt(loop: tuple[_Decisions, Array, Array]) -> tuple[_Decisions, Array, Array]:
        decisions = _settled(given, loop[1])
        stranded = _paradoxical(given, decisions)
        return decisions, loop[1] | stranded, stranded.any()

    nothing = _Decisions(*[jnp.zeros((2, SLOTS), bool)] * 5)
    return jax.lax.while_loop(lambda loop: loop[2], attempt, (nothing, nothing.path[0], jnp.bool_(True)))[0]


def _coalition(given: _Orders, succeeds: Array, entered: Array, path: Array, cut: Array) -> Int[Array, "7"]:
    # An attack by the supporter's own power does not count, or two powers could stage one for the reward.
    powers = given.power == SEATS[:, None]
    attacked_by = _any(given.attacks & given.foreign, powers & path)  # [power, unit]
    threatened = attacked_by.sum(0) > attacked_by[given.power]
    supported = given.supports & ~cut[:, None] & jnp.where(given.moves, succeeds, threatened & ~entered)
    used = routes.useful(given.routes, _sum(given.carries, given.sea * ~entered))
    helped = (supported | (given.carries & succeeds & (used & given.sea[:, None] != 0))) & given.foreign
    return (powers * (helped.sum(0) + helped.sum(1))).sum(-1)
