"""Our side of the games' benchmark."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envs_jax import bitsets, chance
from envs_jax.poker.state import named
from envs_jax.protocol import Action, Bot, Game, Observation, State
from eval.bench.peers import lanes
from jaxrl_games.games import gameplay, registry
from jaxrl_games.runtime import cli, platforms, seeds


def run(job: dict[str, Any], report: Callable[[dict[str, object]], None]) -> None:
    cli.run(lambda: _run(job, report))


def _run(job: dict[str, Any], report: Callable[[dict[str, object]], None]) -> None:
    platforms.start(job["platform"])
    jax.config.update("jax_enable_compilation_cache", False)
    rules = registry.make(job["game"], **job["options"]).rules
    job |= {name: job[name] or rules.max_steps for name in ("period", "length")}
    script = _among(rules, job["moves"]) if job["moves"] else rules.bots[job["bot"] or rules.default_bot]

    def step(state: State, key: PRNGKeyArray) -> tuple[State, Array]:
        for_bots, for_chance = chance.split(key)
        return rules.step(state, gameplay.bot_actions(rules, script, state, for_bots), for_chance)

    for found in lanes.rounds(lanes.Engine(rules.init, step, rules.done), seeds.stream(job["copy"], "benchmark"), job):
        report(found)


def _among(rules: Game, moves: Sequence[int]) -> Bot:
    def bot(observation: Observation, key: PRNGKeyArray) -> Action:
        legal = rules.legal(observation)
        return named(bitsets.at_quantile(legal & np.isin(np.arange(len(legal)), moves), chance.uniform(key)))

    return bot
