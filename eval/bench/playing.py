"""Our side of the games' benchmark."""

import itertools
import time
from collections.abc import Callable
from typing import Any

from jaxrl_games import cli, platforms


def run(job: dict[str, Any], report: Callable[[dict[str, Any]], None]) -> None:
    cli.run(lambda: _run(job, report))


def _run(job: dict[str, Any], report: Callable[[dict[str, Any]], None]) -> None:
    platforms.start(job["platform"])
    import jax

    from jaxrl_games import games, matchplay, seeds

    jax.config.update("jax_enable_compilation_cache", False)
    rules = games.make(job["game"], **job["options"]).rules
    bot = _among(rules, job["moves"]) if job["moves"] else rules.bots[job["bot"] or rules.default_bot]

    def play(key: Any) -> Any:
        def turn(carry: Any) -> Any:
            state, turns, earned = carry
            for_bots, for_chance = jax.random.split(jax.random.fold_in(for_play, turns))
            state, rewards = rules.step(state, matchplay.bot_actions(rules, bot, state, for_bots), for_chance)
            return state, turns + 1, earned + rewards

        for_start, for_play = jax.random.split(key)
        start = rules.init(for_start), 0, jax.numpy.zeros(rules.num_players)
        return jax.lax.while_loop(lambda carry: ~rules.done(carry[0]), turn, start)[1:]

    def batch(number: Any) -> Any:
        key = jax.random.fold_in(seeds.stream(0, "benchmark"), number)
        return jax.vmap(play)(jax.random.split(key, job["batch"]))

    started, numbers = time.perf_counter(), itertools.count()
    compiled = jax.jit(batch).lower(0).compile()
    compile_seconds = time.perf_counter() - started
    while True:
        started, count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - started) < job["seconds"]:
            count += int(jax.device_get(compiled(next(numbers)))[0].sum())
        report({"count": count, "seconds": seconds, "compile_seconds": compile_seconds})


def _among(rules: Any, moves: list[int]) -> Any:
    import jax
    import numpy as np

    from envs_jax.poker.state import named

    def bot(observation: Any, key: Any) -> Any:
        legal = rules.legal(observation)
        so_far = (legal & np.isin(np.arange(len(legal)), moves)).cumsum()
        return named((so_far <= jax.random.uniform(key) * so_far[-1]).sum())

    return bot
