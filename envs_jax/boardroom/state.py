"""Boardroom's companies, state, observation and action. Money is in millions, share in percentage points."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

SEATS = 7
FINANCE, TECH, MEDIA, LOGISTICS, TELECOM, ENERGY, HEALTHCARE = range(SEATS)

KINDS = 5
HOLD, EARNINGS_CALL, SABOTAGE, PARTNERSHIP, PROPOSE_MERGER = range(KINDS)
UNREADABLE = -1
NO_TARGET = SEATS

START_CASH = 50.0
START_SHARE = 100.0 / SEATS
START_PRICE = 100.0
START_REPUTATION = 0.7


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class State:
    turn: Int[Array, ""]  # turns played so far
    alive: Bool[Array, "7"]
    moved: Bool[Array, "7"]  # who was alive when the last turn began
    cash: Float[Array, "7"]
    share: Float[Array, "7"]
    price: Float[Array, "7"]
    reputation: Float[Array, "7"]
    lies: Int[Array, "7"]
    timers: Int[Array, "7 7"]  # symmetric; positive while two companies are partners
    published: Bool[Array, "7"]  # whose release went out last turn
    named: Bool[Array, "7 7"]  # [author, company] for those releases


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Observation:
    seat: Int[Array, ""]
    turn: Int[Array, ""]
    cash: Float[Array, ""]
    partners: Bool[Array, "7"]
    alive: Bool[Array, "7"]
    moved: Bool[Array, "7"]  # who was alive when the last turn began
    share: Float[Array, "7"]
    price: Float[Array, "7"]
    reputation: Float[Array, "7"]
    published: Bool[Array, "7"]
    named: Bool[Array, "7 7"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Action:
    """One seat's move; `step` takes seven of them stacked. Emails have no effect on the rules."""

    kind: Int[Array, "*seats"]
    target: Int[Array, "*seats"]
    release: Bool[Array, "*seats"]  # whether there is a release with a non-empty claim
    truthful: Bool[Array, "*seats"]
    names: Bool[Array, "*seats 7"]  # the companies whose full name is in the claim


def opening() -> State:
    return State(
        turn=jnp.int8(0),
        alive=jnp.ones(SEATS, bool),
        moved=jnp.ones(SEATS, bool),
        cash=jnp.full(SEATS, START_CASH, jnp.float32),
        share=jnp.full(SEATS, START_SHARE, jnp.float32),
        price=jnp.full(SEATS, START_PRICE, jnp.float32),
        reputation=jnp.full(SEATS, START_REPUTATION, jnp.float32),
        lies=jnp.zeros(SEATS, jnp.int8),
        timers=jnp.zeros((SEATS, SEATS), jnp.int8),
        published=jnp.zeros(SEATS, bool),
        named=jnp.zeros((SEATS, SEATS), bool),
    )


def observe(state: State, seat: Array | int) -> Observation:
    return Observation(
        seat=jnp.asarray(seat, jnp.int32),
        turn=state.turn,
        cash=state.cash[seat],
        partners=(state.timers[seat] > 0) & state.alive,
        alive=state.alive,
        moved=state.moved,
        share=state.share,
        price=state.price,
        reputation=state.reputation,
        published=state.published,
        named=state.named,
    )


def rivals(observation: Observation) -> Bool[Array, "7"]:
    return observation.alive & (jnp.arange(SEATS) != observation.seat)


def needs_target(kind: Array) -> Array:
    return kind >= SABOTAGE


def legal(observation: Observation) -> Bool[Array, "kinds 8"]:
    """Which targets go with each kind of action; the last column is "no target"."""
    aimed = needs_target(jnp.arange(KINDS))[:, None]
    return jnp.concatenate([aimed & rivals(observation), ~aimed], axis=1)
