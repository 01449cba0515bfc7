"""Our side of `python -m eval.bench train`: a recipe's GRPO step, timed in its two halves."""

import json
import tempfile
import time
import timeit
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl_games.data import feeds
from jaxrl_games.games import registry
from jaxrl_games.runtime import cli, platforms
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.runtime.trees import unstack
from jaxrl_games.text.tokenizer import Chat
from models import hardware
from train import recipe as recipes
from train.algorithms.grpo import GRPOTrainer
from train.algorithms.jax_collectors import JaxCollector
from train.check import workload
from train.launch import dry_run, resolve
from train.recipe import Recipe, Stage
from train.run import init_policy
from train.stages import prepare

MATMUL = {"cpu": 2048, "gpu": 8192, "tpu": 8192}  # the side of the matrices whose product gives the machine's rate
READ = {"cpu": 2**26, "gpu": 2**28, "tpu": 2**28}  # the float32 values whose sum gives its bandwidth
HOLLOW = {"model_type": "llama", "num_hidden_layers": 1, "num_attention_heads": 1, "tie_word_embeddings": True}
HOLLOW |= {"hidden_size": 8, "intermediate_size": 8}


def run(job: dict[str, Any], report: Callable[[Mapping[str, object]], None]) -> None:
    cli.run(lambda: _run(job, report))


def _run(job: dict[str, Any], report: Callable[[Mapping[str, object]], None]) -> None:
    device = platforms.start(job["platform"])
    jax.config.update("jax_enable_compilation_cache", False)  # so that the first step pays for compiling
    recipe, stage = _chosen(job, device.platform)
    with tempfile.TemporaryDirectory() as scratch:
        policy = init_policy.begin(recipe)
        real = policy.backbone
        if job["exact"]:  # with no token that ends a reply, each is as long as it may be
            policy.vocabulary.stop_ids = []
        if job["hollow"]:
            shapes = {"vocab_size": policy.vocabulary.size, "max_position_embeddings": policy.backbone.config.context}
            (path := Path(scratch, "config.json")).write_text(json.dumps(HOLLOW | shapes))
            policy = replace(init_policy.begin(replace(recipe, model=str(path))), vocabulary=policy.vocabulary)
    trainer, _, adapter, *_ = prepare.prepare(stage, policy, recipe.seed)
    assert isinstance(trainer, GRPOTrainer) and isinstance(trainer.collector, JaxCollector)
    collector = trainer.collector
    settings = asdict(recipe) | asdict(stage) | {"dtype": policy.backbone.numerics.dtype, "platform": device.platform}
    settings["free_tokens"] = stage.free_tokens or collector.setup.game.free_tokens
    settings["chats"] = _chats(collector, job["steps"]) if job["peers"] else []
    if job["peers"]:
        policy.vocabulary.tokenizer.save_pretrained(job["scratch"])
        settings |= {"tokenizer": job["scratch"], "config": None if policy.source.folder else policy.source.raw}
    compiling = time.perf_counter()
    progress, opt_state = trainer.begin(adapter)
    for step in count():
        started = time.perf_counter() if step else compiling
        collected = jax.block_until_ready(collector.collect(adapter, progress))
        halfway = time.perf_counter()
        found = {"collect_seconds": halfway - started}
        if job["hollow"]:
            progress = collected.state._replace(step=progress.step + 1)
        else:
            updated = trainer.update(trainer.backbone, adapter, trainer.reference, opt_state, collected)
            adapter, (progress, opt_state), _ = jax.block_until_ready(updated)
            found["update_seconds"] = time.perf_counter() - halfway
        batch = jax.device_get(collected.batch)
        found |= workload.of(trainer.stage, real, batch, collected.cache is not None)
        del collected  # its cache would take the next step's room
        live = int(batch.live.sum())
        found |= _yardsticks(device.platform, policy.backbone.compute)
        found |= {"count": live, "seconds": found["collect_seconds"] + found.get("update_seconds", 0)}
        report(found | {"reply_tokens": int(batch.samples.lengths.sum()) / live} | ({} if step else {"job": settings}))


def _chosen(job: dict[str, Any], platform: str) -> tuple[Recipe, Stage]:
    for key in job["flags"].keys() - (known := recipes.keys(Recipe) | recipes.keys(Stage)).keys():
        raise UsageError(f"There is no recipe key {key!r}{cli.suggest(key, known)}.")
    recipe = recipes.settled(resolve.chosen(None, job["flags"] | {"game": job["game"]})[0], platform)
    registry.in_jax(recipe.stages[0].game)
    recipe = dry_run.with_batches(recipe, hardware.present())
    stage = replace(next((each for each in recipe.stages if each.kind == "grpo"), recipe.stages[0]), mix=())
    return recipe, replace(stage, kind="grpo")


def _chats(collector: JaxCollector, steps: int) -> list[Chat]:
    """The prompts of the first steps if those come from a feed, and else others like them."""
    game = collector.setup.game
    size = collector.stage.groups
    feed = collector.feed or feeds.Played(game, game.rules.bots[game.rules.default_bot], 0.0, 0)
    batches = [jax.device_get(feed.batch("train", step, size)) for step in range(steps)]
    positions = [unstack(batch, row) for batch in batches for row in range(size)]
    return [game.messages(position.state, int(position.seat)) for position in positions]


def _yardsticks(platform: str, dtype: str) -> dict[str, float]:
    """At best: the FLOP/s of all devices in a large matrix product, and the bytes a second of one in a long sum."""

    def fastest(work: Callable[[], jax.Array]) -> float:
        return min(timeit.repeat(lambda: work().block_until_ready(), number=1, repeat=6))

    side = MATMUL[platform]
    values = jnp.ones(READ[platform], jnp.float32)
    matrix = jax.random.normal(jax.random.key(0), (side, side), dtype)
    return {
        "matmul_rate": jax.device_count() * 2 * side**3 / fastest(lambda: matrix @ matrix),
        "read_rate": values.nbytes / fastest(values.sum),
    }
