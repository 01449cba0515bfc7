"""A recipe's real step at full size, from shapes alone. It needs a process of its own, with the hardware's devices.

python -m tests.platforms.full_size lower|compile HARDWARE[:MESH]|here RECIPE [KEY=VALUE ...]
"""

import json
import sys
from unittest import mock

import jax

from jaxrl_games import cli, forms
from jaxrl_games.policies import ModelPolicy
from models import adapters, hardware, loading, sharding
from train import fitting, planning, setup
from train import recipe as recipes


def programs(name, flags, devices):
    """The traced sampler and update of the recipe's first stage of live GRPO, and the estimate for each."""
    recipe = recipes.settled(recipes.load(name, flags), devices.platform)
    stage = next(stage for stage in recipe.stages if stage.kind == "grpo")
    footprint, vocabulary, _ = planning.outline(recipe, devices)
    backbone = loading.outline(footprint.config, footprint.lora, footprint.numerics, sharding.mesh(footprint.shape))

    def placed(values):
        return jax.tree.map(lambda x, home: x.update(sharding=home), values, backbone.homes(values))

    adapter = placed({each.path: jax.ShapeDtypeStruct(each.shape, "float32") for each in backbone.trainable})
    with mock.patch.object(hardware, "present", lambda: devices), mock.patch.object(adapters, "revive"):
        learner = setup.course(stage, ModelPolicy("", None, "", backbone, adapter, vocabulary), 0).learner
    key = jax.random.key_data(jax.random.key(0))
    progress = placed(jax.eval_shape(learner._beginning, adapter, learner.odds, key, key, 0))
    given = [jax.eval_shape(lambda: learner.feed.batch("train", 0, stage.groups))] if learner.feed else []
    split = hasattr(learner, "branch")  # free replies are parsed between two programs
    collect = (learner.branch if split else learner.collect).trace(
        backbone, adapter, progress, learner.odds, *given or [None]
    )
    load = fitting.load_of(stage, learner.rollouts.speaker, learner.rollouts.model_seats)
    sizes = load, learner.stage.micro_batch_tokens, learner.stage.wave_rows

    def update(collected):
        """The programs that follow the sampler."""
        batch, middle = collected[0], []
        if split:
            rows, silence = stage.groups * stage.group_size, forms.silence(learner.rollouts.speaker.game.form)
            replies = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape), x.dtype), silence)
            middle = [learner.value.trace(progress, learner.odds, *given or [None], *collected[:2], replies)]
            batch = middle[0].out_info[0]
        return [learner.update.trace(backbone, adapter, adapter, progress, batch, collected[2]), *middle]

    return collect, update, footprint, sizes


def peak(compiled):
    memory = compiled.memory_analysis()
    return memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes


if __name__ == "__main__":
    work, named, name, *pairs = sys.argv[1:]
    named, _, mesh = named.partition(":")
    hardware.fix_mesh(cli.mesh(mesh) if mesh else {})
    devices = hardware.present() if named == "here" else hardware.named(named)
    mock.patch("models.backbone.has_bfloat16", lambda _: devices.bfloat16).start()
    mock.patch("jax.default_backend", lambda: devices.platform).start()  # a CPU has kernels of its own
    collect, update, footprint, sizes = programs(name, dict(map(cli.pair, pairs)), devices)
    estimate = footprint.peak(*sizes)
    found = {"mesh": footprint.shape, "memory": devices.memory, "estimate": sum(estimate.values()), "parts": estimate}
    if work == "lower":
        platform = {"gpu": "cuda", "tpu": "tpu"}[devices.platform]
        texts = [each.lower(lowering_platforms=(platform,)).as_text() for each in (collect, *update(collect.out_info))]
        found["kernels"] = [text.count("tpu_custom_call") for text in texts[:2]]
        found["bfloat16"] = any("dot_general" in line and "bf16" in line for line in texts[1].splitlines())
        found["loops"] = [text.count("stablehlo.while") for text in texts]
    else:
        sampler = collect.lower().compile()
        found["xla"] = [peak(sampler), *(peak(each.lower().compile()) for each in update(sampler.out_info))]
    print(json.dumps(found | {"sizes": sizes}))
