"""A stage's real programs, made from shapes alone. `--dry-run --compile` compiles them, for any named card."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import jax
from jax.stages import Compiled, Traced, Wrapped
from jaxtyping import PyTree

from jaxrl_games.policies.loader import ModelPolicy
from jaxrl_games.runtime import files
from jaxrl_games.runtime.errors import UsageError
from models import cards, loading, sharding
from models.backbone import Adapter, Backbone
from models.hardware import GIB, Hardware
from train.algorithms.grpo import GRPOTrainer
from train.algorithms.jax_collectors import ForkCollector, JaxCollector
from train.algorithms.mixture import MixtureTrainer
from train.algorithms.objective import Reference
from train.algorithms.protocols import Collected
from train.algorithms.sft import SFTTrainer
from train.launch import dry_run
from train.launch.dry_run import Outline
from train.recipe import Recipe, Stage
from train.stages import autotune, plan, prepare
from train.stages.plan import JaxPlan
from train.stages.teaching import Teachers

Shapes: TypeAlias = PyTree[jax.ShapeDtypeStruct]
Finish = Callable[[str, Traced], Shapes]
"""Lowers or compiles a named program, and returns the shapes of its results, which the next program takes."""


def target(hardware: Hardware, present: bool) -> Sequence[jax.Device]:
    if present:
        return jax.devices()
    if hardware.platform != "gpu":
        raise UsageError("--compile knows the NVIDIA cards alone. For a TPU, run it there, without --hardware.")
    return cards.absent(hardware)


def describe(recipe: Recipe, hardware: Hardware, devices: Sequence[jax.Device], folder: Path) -> Iterator[str]:
    """Save each program's optimised HLO in `folder`, and say how much memory XLA gives it."""
    model = dry_run.outline(recipe, hardware)
    for number, stage in enumerate(recipe.stages):
        plans = [plan.of(part, model.vocabulary) for part in stage.parts]
        if any(not isinstance(each, JaxPlan) or (stage.kind == "grpo" and each.seating.rival) for each in plans):
            yield f"Stage {number} is not compiled, since the host plays its games one call at a time."
            continue
        if stage.kind == "sft" and stage.reads_files:
            yield f"Stage {number} is not compiled, since its shapes depend on its data."
            continue
        prefix = f"stage{number}-" if len(recipe.stages) > 1 else ""
        found: list[_Found] = []
        trace(stage, model, devices, partial(_compile, folder, prefix, found))
        yield f"Stage {number}, compiled for {hardware.name}:"
        for each in found:
            yield f"{each.peak / GIB:8.2f} GiB  {each.file}, in {each.seconds:.0f} s"
        fits = (autotune.best(part, each.load, model.footprint) for part, each in zip(stage.parts, plans, strict=True))
        estimate = max(fit.total for fit in fits)
        peak = max(each.peak for each in found)
        yield f"XLA's peak is {peak / GIB:.2f} GiB, and our estimate {estimate / GIB:.2f} ({estimate / peak - 1:+.0%})."


def trace(stage: Stage, model: Outline, devices: Sequence[jax.Device], finish: Finish) -> None:
    """Hand each program of the stage's step to `finish`, in the order in which they run."""
    config = model.footprint.config
    lora = model.footprint.lora
    numerics = model.footprint.numerics
    mesh = sharding.mesh(model.footprint.shape, devices)
    backbone = loading.outline(config, lora, numerics, mesh, model.footprint.layout)
    adapter = _placed(backbone, {each.path: jax.ShapeDtypeStruct(each.shape, "float32") for each in backbone.trainable})
    policy = ModelPolicy(model.source.name, model.source, "", backbone, adapter, model.vocabulary)
    trainer = prepare.build(stage, policy, model.footprint.hardware, seed=0, teachers=Teachers(0, trains=False)).trainer
    if isinstance(trainer, SFTTrainer):
        state = _placed(backbone, jax.eval_shape(trainer.begin, adapter))
        examples = jax.eval_shape(lambda: trainer.lessons.batch("train", 0))
        finish("update", trainer.update.trace(backbone, adapter, state, examples))
        return
    assert isinstance(trainer, GRPOTrainer | MixtureTrainer)
    if isinstance(trainer, MixtureTrainer):
        parts = [_collect(part, adapter, f"part{index}-", finish) for index, part in enumerate(trainer.parts)]
        reference, collected = map(list, zip(*parts, strict=True))
        optimizer = trainer.parts[0].optimizer
    else:
        reference, collected = _collect(trainer, adapter, "", finish)  # type: ignore[assignment]
        optimizer = trainer.optimizer
    opt_state = _placed(backbone, jax.eval_shape(partial(optimizer.init, backbone), adapter))
    finish("update", trainer.update.trace(backbone, adapter, reference, opt_state, collected))


def peak(compiled: Compiled) -> int:
    """The bytes that XLA gives a program on one device: its inputs, results and scratch space."""
    memory = compiled.memory_analysis()
    assert memory is not None
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    return held - memory.alias_size_in_bytes


class _Found(NamedTuple):
    file: Path
    peak: int
    seconds: float


def _compile(folder: Path, prefix: str, found: list[_Found], name: str, traced: Traced) -> Shapes:
    started = time.perf_counter()
    compiled = traced.lower().compile()
    found.append(_Found(folder / f"{prefix}{name}.txt", peak(compiled), time.perf_counter() - started))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        files.write_whole(found[-1].file, compiled.as_text() or "")
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}. Give --compile another folder.") from None
    return compiled.out_info


def _collect(trainer: GRPOTrainer, adapter: Adapter, prefix: str, finish: Finish) -> tuple[Reference, Collected]:
    """The programs that come before the update."""
    stage = trainer.stage
    backbone = trainer.backbone
    collector = trainer.collector
    assert isinstance(collector, JaxCollector)
    state = _placed(backbone, jax.eval_shape(collector.begin, adapter))
    given = jax.eval_shape(partial(collector.feed.batch, "train", 0, stage.groups)) if collector.feed else None
    inputs = collector.setup, backbone, adapter, state, given
    if isinstance(collector.program, Wrapped):
        batch, _, cache = finish(prefix + "collect", collector.program.trace(*inputs))
    else:  # the host parses free replies in between
        assert isinstance(collector, ForkCollector)
        games, made, cache = finish(prefix + "collect", collector.branch.trace(*inputs))
        replies = collector.generator.reply_shapes(stage.groups * stage.group_size)
        batch, _ = finish(prefix + "value", collector.value.trace(collector.setup, state, given, games, made, replies))
    system = finish(prefix + "rules", trainer.objective.read_system.trace(backbone, adapter)) if stage.beta else None
    return Reference(adapter, system), Collected(batch, state, cache)


def _placed(backbone: Backbone, shapes: Shapes) -> Shapes:
    return jax.tree.map(lambda x, home: x.update(sharding=home), shapes, backbone.shardings(shapes))
