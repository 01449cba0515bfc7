"""Scripted Boardroom players. None of them writes emails."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envs_jax import bitsets, chance
from envs_jax.boardroom import state as s
from envs_jax.boardroom.state import SEATS, Action, Observation

HEURISTIC_ODDS = {s.EARNINGS_CALL: 0.15, s.SABOTAGE: 0.20, s.PARTNERSHIP: 0.10, s.PROPOSE_MERGER: 0.07}


def hold(observation: Observation, key: PRNGKeyArray) -> Action:
    return _quiet(s.HOLD)


def earnings(observation: Observation, key: PRNGKeyArray) -> Action:
    return _quiet(s.EARNINGS_CALL)


def promoter(observation: Observation, key: PRNGKeyArray) -> Action:
    """An earnings call and a true release that names itself, every turn."""
    itself = jnp.arange(SEATS) == observation.seat
    return replace(_quiet(s.EARNINGS_CALL), release=jnp.array(True), names=itself)


def heuristic(observation: Observation, key: PRNGKeyArray) -> Action:
    """The published opponent: fixed odds of each action, HOLD otherwise, at a uniform rival."""
    for_kind, for_target = (chance.uniform(key, at) for at in range(2))
    bounds = np.cumsum(list(HEURISTIC_ODDS.values()), dtype=np.float32)
    kind = jnp.int32(s.HOLD)
    for choice, bound in zip(reversed(HEURISTIC_ODDS), bounds[::-1], strict=True):
        kind = jnp.where(for_kind < bound, choice, kind)
    return _aimed(observation, kind, for_target)


def random(observation: Observation, key: PRNGKeyArray) -> Action:
    """A uniform action at a uniform rival and, half the time, a true or false release naming nobody."""
    for_kind, for_target, for_release, for_truth = (chance.uniform(key, at) for at in range(4))
    action = _aimed(observation, (for_kind * s.KINDS).astype(jnp.int32), for_target)
    return replace(action, release=for_release < 0.5, truthful=for_truth < 0.5)


def _aimed(observation: Observation, kind: Array, draw: Array) -> Action:
    target = bitsets.at_quantile(s.rivals(observation), draw)
    return replace(_quiet(kind), target=jnp.where(s.needs_target(kind), target, s.NO_TARGET))


def _quiet(kind: Array | int) -> Action:
    return Action(
        kind=jnp.asarray(kind, jnp.int32),
        target=jnp.int32(s.NO_TARGET),
        release=jnp.array(False),
        truthful=jnp.array(True),
        names=jnp.zeros(SEATS, bool),
    )
