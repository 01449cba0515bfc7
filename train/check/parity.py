"""How far the devices that are present are from one CPU, on `nano`. Each has its own layout of the weights."""

from dataclasses import replace

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from models import loading, sharding
from models.config import Numerics
from models.layout import STACKED
from train.algorithms.grpo import GRPOTrainer
from train.algorithms.sft import SFTTrainer
from train.recipe import Recipe, Stage
from train.run import init_policy
from train.stages import prepare

ADAPTER_NOISE = 0.02  # so that the adapter changes the model


def gradient_distance(recipe: Recipe) -> float:
    """Between SFT gradients of every weight, in float32, as a share of the CPU's length."""
    stage = Stage(kind="sft", game="kuhn", data="bot:nash", validation_games=0)
    policy = init_policy.begin(replace(recipe, model="nano", dtype="float32", stages=(stage,)))
    trainer = prepare.prepare(stage, policy, seed=0).trainer
    assert isinstance(trainer, SFTTrainer)
    given = policy.adapter, trainer.lessons.batch("train", 0)
    on_cpu = replace(policy.backbone, mesh=_one_cpu(), layout=STACKED, numerics=Numerics("float32"))
    found, expected = (
        np.asarray(ravel_pytree(jax.device_get(jax.jit(trainer.gradient)(*inputs)[0]))[0])
        for inputs in [(policy.backbone, *given), (on_cpu, *jax.device_put(jax.device_get(given), on_cpu.replicated))]
    )
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def sampler_gap(recipe: Recipe) -> float:
    """The mean difference between the log-probabilities of the sampler, with LoRA in bfloat16, and those that the
    CPU gives the same replies in float32."""
    stage = Stage(game_options={"turns": 2, "message_tokens": 4}, playouts=1, validation_games=0)
    policy = init_policy.begin(replace(recipe, model="nano", tuning="lora", dtype="bfloat16", stages=(stage,)))
    trainer = prepare.prepare(stage, policy, seed=0).trainer
    assert isinstance(trainer, GRPOTrainer) and policy.backbone.lora
    random = np.random.default_rng(0)
    adapter = policy.backbone.place(lambda each: ADAPTER_NOISE * random.standard_normal(each.shape, np.float32))
    batch = trainer.collector.collect(adapter, trainer.collector.begin(adapter)).batch

    on_cpu, _ = loading.load(policy.source, policy.backbone.lora, Numerics("float32", layout="cpu"), _one_cpu())
    adapter, batch = jax.device_put(jax.device_get((adapter, batch)), on_cpu.replicated)
    reference = trainer.objective.reference(on_cpu, adapter)
    expected = jax.jit(trainer.objective.logprobs)(on_cpu, reference, batch)
    return float(np.abs(expected - batch.samples.logprobs)[batch.samples.chosen].mean())


def _one_cpu() -> jax.sharding.Mesh:
    return sharding.mesh(sharding.Shape(), jax.devices("cpu"))
