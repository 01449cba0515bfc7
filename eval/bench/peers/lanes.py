"""The loop that times an engine in JAX, ours or a peer's: games run side by side, and finished ones are replaced.

It needs nothing but JAX, so that a peer's environment can import it.
"""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

CALL_STEPS = 32  # about so many steps of every lane in one call, so that dispatching it costs next to nothing
State = TypeVar("State")


class Engine(NamedTuple, Generic[State]):
    """Of one game."""

    deal: Callable[[Array], State]  # from a key
    step: Callable[[State, Array], tuple[State, Array]]  # a state and a key give the next state and the rewards
    done: Callable[[State], Array]


class Tally(NamedTuple):
    steps: Array  # of unfinished games
    stakes: Array  # the sizes of their rewards. With the states, these leave the compiler nothing to leave out.


def advanced(engine: Engine[State], period: int, length: float, states: State, key: Array) -> tuple[State, Tally]:
    """Every `period` steps, deal as many games as end in that time if one lasts `length` steps.

    They go to the first finished lanes. A deal that finds no lane, and a lane that waits, cost time and count nothing.
    """
    lanes = len(jax.tree.leaves(states)[0])
    deals, periods = min(math.ceil(lanes * period / length), lanes), math.ceil(CALL_STEPS / period)

    def step(states: State, keys: Array) -> tuple[State, Tally]:
        live = ~jax.vmap(engine.done)(states)
        states, rewards = jax.vmap(engine.step)(states, keys)
        return states, Tally(live.sum(), abs(rewards).sum())

    def deal_and_play(states: State, keys: Array) -> tuple[State, Tally]:
        free = jnp.flatnonzero(jax.vmap(engine.done)(states), size=deals, fill_value=lanes)
        fresh = jax.vmap(engine.deal)(keys[:deals])
        states = jax.tree.map(lambda old, new: old.at[free].set(new, mode="drop"), states, fresh)
        return jax.lax.scan(step, states, keys[deals:].reshape(period, lanes))

    keys = jax.random.split(key, periods * (deals + period * lanes)).reshape(periods, -1)
    states, tallies = jax.lax.scan(deal_and_play, states, keys)
    return states, jax.tree.map(jnp.sum, tallies)


def rounds(engine: Engine[State], key: Array, job: dict[str, Any]) -> Iterator[dict[str, object]]:
    """Games carry on from round to round."""

    @partial(jax.jit, donate_argnums=0)
    def call(states: State, key: Array) -> tuple[State, Array, Tally]:
        key, for_play = jax.random.split(key)
        states, tally = advanced(engine, job["period"], job["length"], states, for_play)
        return states, key, tally

    key, for_deals = jax.random.split(key)
    states = jax.jit(jax.vmap(engine.deal))(jax.random.split(for_deals, job["batch"]))
    started = time.perf_counter()
    compiled = call.lower(states, key).compile()
    compile_seconds = time.perf_counter() - started
    while True:
        started, count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - started) < job["seconds"]:
            states, key, tally = compiled(states, key)
            count += int(tally.steps)
        yield {"count": count, "seconds": seconds, "compile_seconds": compile_seconds}
