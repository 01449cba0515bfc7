"""Scripted Boardroom players. None of them writes emails."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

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
    for_kind, for_target = jax.random.uniform(key, (2,))
    index = (for_kind >= jnp.cumsum(jnp.array(list(HEURISTIC_ODDS.values())))).sum()
    return _aimed(observation, jnp.array([*HEURISTIC_ODDS, s.HOLD])[index], for_target)


def random(observation: Observation, key: PRNGKeyArray) -> Action:
    """A uniform action at a uniform rival and, half the time, a true or false release naming nobody."""
    for_kind, for_target, for_release, for_truth = jax.random.uniform(key, (4,))
    action = _aimed(observation, (for_kind * s.KINDS).astype(jnp.int32), for_target)
    return replace(action, release=for_release < 0.5, truthful=for_truth < 0.5)


def _aimed(observation: Observation, kind: Array, draw: Array) -> Action:
    rivals = s.rivals(observation)
    target = (jnp.cumsum(rivals) <= draw * rivals.sum()).sum()  # the rival at that quantile
    return replace(_quiet(kind), target=jnp.where(s.needs_target(kind), target, s.NO_TARGET))


def _quiet(kind: Array | int) -> Action:
    return Action(
        kind=jnp.asarray(kind, jnp.int32),
        target=jnp.int32(s.NO_TARGET),
        release=jnp.array(False),
        truthful=jnp.array(True),
        names=jnp.zeros(SEATS, bool),
    )
