"""How fast a game runs with its usual bot in every seat."""

import statistics
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

import envs_jax
from jaxrl_games import matchplay, seeds

BATCHES = (64, 1024, 16384)


def measure(name: str, repeats: int) -> Iterator[dict[str, Any]]:
    rules = envs_jax.make(name)
    bot = rules.bots[rules.default_bot]

    def play(key: PRNGKeyArray) -> tuple[Array, Array]:
        def turn(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
            state, turns, earned = carry
            for_bots, for_chance = jax.random.split(jax.random.fold_in(for_play, turns))
            state, rewards = rules.step(state, matchplay.bot_actions(rules, bot, state, for_bots), for_chance)
            return state, turns + 1, earned + rewards

        for_start, for_play = jax.random.split(key)
        start = rules.init(for_start), jnp.int32(0), jnp.zeros(rules.num_players)
        return jax.lax.while_loop(lambda carry: ~rules.done(carry[0]), turn, start)[1:]

    for batch in BATCHES:
        keys = jax.random.split(seeds.stream(0, "benchmark"), (repeats + 1, batch))
        started = time.perf_counter()
        compiled = jax.jit(jax.vmap(play)).lower(keys[0]).compile()
        compile_seconds, rates = time.perf_counter() - started, []
        for games in list(keys):
            started = time.perf_counter()
            turns, _ = jax.device_get(compiled(games))
            rates.append(int(turns.sum()) / (time.perf_counter() - started))
        yield {
            "name": f"{name} turns, batch {batch}",
            "ours": statistics.median(rates[1:]),
            "low": min(rates[1:]),
            "high": max(rates[1:]),
            "unit": "turns/s",
            "compile_seconds": compile_seconds,
        }
