"""A stage's real programs, made from shapes alone. `--dry-run --compile` compiles them, for any named card."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import jax
from jax.stages import Compiled, Traced
from jaxtyping import PyTree

from jaxrl_games.policies.loader import ModelPolicy
from jaxrl_games.runtime import files
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.text import forms
from models import cards, loading, sharding
from models.backbone import Adapter, Backbone
from models.hardware import GIB, Hardware
from train.algorithms.grpo import Progress
from train.algorithms.jax_collectors import Learner
from train.algorithms.mixture import Mixed, Mixture
from train.algorithms.objective import Reference
from train.algorithms.sft import SFTTrainer
from train.launch import dry_run
from train.launch.dry_run import Outline
from train.recipe import Recipe, Stage
from train.stages import autotune, prepare

Shapes: TypeAlias = PyTree[jax.ShapeDtypeStruct]
Finish = Callable[[str, Traced], Shapes]
"""Lowers or compiles a named program, and returns the shapes of its results, which the next program takes."""


class _Collected(NamedTuple):
    reference: Reference
    progress: Progress
    batch: Shapes
    sampled: Shapes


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
        if any(map(prepare.is_hosted, stage.parts)):
            yield f"Stage {number} is not compiled, since the host plays its games one call at a time."
            continue
        if stage.kind == "sft" and stage.reads_files:
            yield f"Stage {number} is not compiled, since its shapes depend on its data."
            continue
        prefix = f"stage{number}-" * (len(recipe.stages) > 1)
        found: list[_Found] = []
        trace(stage, model, devices, partial(_compile, folder, prefix, found))
        yield f"Stage {number}, compiled for {hardware.name}:"
        for each in found:
            yield f"{each.peak / GIB:8.2f} GiB  {each.file}, in {each.seconds:.0f} s"
        loads = (prepare.writer_of(part, model.vocabulary)[1] for part in stage.parts)
        estimate = max(autotune.best(*each, model.footprint).total for each in zip(stage.parts, loads, strict=True))
        peak = max(each.peak for each in found)
        yield f"XLA's peak is {peak / GIB:.2f} GiB, and our estimate {estimate / GIB:.2f} ({estimate / peak - 1:+.0%})."


def trace(stage: Stage, model: Outline, devices: Sequence[jax.Device], finish: Finish) -> None:
    """Hand each program of the stage's step to `finish`, in the order in which they run."""
    config, lora, numerics = model.footprint.config, model.footprint.lora, model.footprint.numerics
    mesh = sharding.mesh(model.footprint.shape, devices)
    backbone = loading.outline(config, lora, numerics, mesh, model.footprint.layout)
    adapter = _placed(backbone, {each.path: jax.ShapeDtypeStruct(each.shape, "float32") for each in backbone.trainable})
    policy = ModelPolicy(model.source.name, model.source, "", backbone, adapter, model.vocabulary)
    learner, _ = prepare.prepared(stage, policy, adapter, model.footprint.hardware, seed=0)
    if isinstance(learner, SFTTrainer):
        progress = _placed(backbone, jax.eval_shape(learner.beginning, adapter))
        examples = jax.eval_shape(lambda: learner.lessons.batch("train", 0))
        finish("update", learner.update.trace(backbone, adapter, progress, examples))
    elif isinstance(learner, Mixture):
        parts = [_collect(part, adapter, f"part{index}-", finish) for index, part in enumerate(learner.parts)]
        references, progresses, batches, sampled = zip(*parts, strict=True)
        mixed = Mixed(progresses[0].step, [each._replace(descent=None) for each in progresses], progresses[0].descent)
        finish("update", learner.update.trace(backbone, adapter, list(references), mixed, batches, sampled))
    else:
        finish("update", learner.update.trace(backbone, adapter, *_collect(learner, adapter, "", finish)))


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


def _collect(learner: object, adapter: Adapter, prefix: str, finish: Finish) -> _Collected:
    """The programs that come before the update."""
    assert isinstance(learner, Learner)
    stage, backbone, odds = learner.stage, learner.backbone, learner.rollouts.odds
    key = jax.random.key_data(jax.random.key(0))
    progress = _placed(backbone, jax.eval_shape(learner.beginning, adapter, odds, key, key, 0))
    given = jax.eval_shape(partial(learner.feed.batch, "train", 0, stage.groups)) if learner.feed else None
    inputs = backbone, adapter, progress, odds, given
    if learner.parses_on_the_host:
        games, spoken, sampled = finish(prefix + "collect", learner.branch.trace(*inputs))
        rows, silence = stage.groups * stage.group_size, forms.silence(learner.rollouts.generator.game.form)
        replies = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape), x.dtype), silence)
        batch, *_ = finish(prefix + "value", learner.value.trace(progress, odds, given, games, spoken, replies))
    else:
        batch, _, sampled, _ = finish(prefix + "collect", learner.collect.trace(*inputs))
    rules = finish(prefix + "rules", learner.read_rules.trace(backbone, adapter)) if stage.beta else None
    return _Collected(Reference(adapter, rules), progress, batch, sampled)


def _placed(backbone: Backbone, shapes: Shapes) -> Shapes:
    return jax.tree.map(lambda x, home: x.update(sharding=home), shapes, backbone.shardings(shapes))
