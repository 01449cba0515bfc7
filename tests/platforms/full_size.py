"""A recipe's real step at full size, from shapes alone. It needs a process of its own, with the hardware's devices.

python -m tests.platforms.full_size lower|compile HARDWARE[:MESH]|here RECIPE [KEY=VALUE ...]
"""

import json
import sys

import jax

from jaxrl_games.runtime import cli
from models import hardware
from train import recipe as recipes
from train.launch import compiling, dry_run
from train.stages import autotune, plan

if __name__ == "__main__":
    work, named, name, *pairs = sys.argv[1:]
    named, _, mesh = named.partition(":")
    hardware.fix_mesh(cli.mesh(mesh) if mesh else {})
    devices = hardware.present() if named == "here" else hardware.named(named)
    recipe = recipes.settled(recipes.load(name, dict(map(cli.pair, pairs))), devices.platform)
    stage = next(stage for stage in dry_run.with_batches(recipe, devices).stages if stage.kind == "grpo")
    model, texts, peaks = dry_run.outline(recipe, devices), {}, []

    def lower(name, traced):
        texts[name] = traced.lower(lowering_platforms=({"gpu": "cuda", "tpu": "tpu"}[devices.platform],)).as_text()
        return traced.out_info

    def compile_here(name, traced):
        peaks.append(compiling.peak(compiled := traced.lower().compile()))
        return compiled.out_info

    compiling.trace(stage, model, jax.devices(), lower if work == "lower" else compile_here)
    load = plan.of(stage, model.vocabulary).load
    fit = autotune.best(stage, load, model.footprint)
    parts = model.footprint.peak(load, fit.micro_batch_tokens, fit.wave_rows)
    found = {"mesh": model.footprint.shape, "memory": devices.memory, "estimate": sum(parts.values()), "parts": parts}
    if work == "lower":
        found["kernels"] = [texts[name].count("tpu_custom_call") for name in ("collect", "update")]
        found["bfloat16"] = any("dot_general" in line and "bf16" in line for line in texts["update"].splitlines())
        found["loops"] = [text.count("stablehlo.while") for text in texts.values()]
    print(json.dumps(found | {"xla": peaks}))
