"""Choosing the micro-batch and the waves so that a stage fits its hardware, or saying what would make it fit."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from jaxrl_games.generation.data_parallel import UPDATE_SHARE
from jaxrl_games.generation.micro_batches import ceiling
from jaxrl_games.policies.players import ModelPlayer
from jaxrl_games.runtime import cli
from jaxrl_games.runtime.errors import UsageError
from models import loading
from models.config import Numerics
from models.hardware import GIB
from train.recipe import Stage
from train.stages.memory import Footprint, Load, Parts

USABLE = 0.8  # of the memory, by the estimate, for as long as there is a choice
MICRO_BATCHES = {"cpu": (512, 256, 128), "gpu": (4096, 2048, 1024, 512, 256, 128), "tpu": (1024, 512, 256, 128)}
BUSY_ROWS = 256  # with about so many replies at once, sampling is bound by arithmetic, and more gain nothing
BUSY_MICRO_BATCH = 1024


class Fit(NamedTuple):
    micro_batch_tokens: int
    wave_rows: int
    parts: Parts

    @property
    def total(self) -> int:
        return sum(self.parts.values())


def best(stage: Stage, load: Load, footprint: Footprint) -> Fit:
    """The largest waves that fit, and with them the largest micro-batch; or else the smallest of both."""
    rows = max(UPDATE_SHARE * ceiling(load.groups * load.size, footprint.shape.data), ModelPlayer.rows)
    waves = [stage.wave_rows] if stage.wave_rows else [rows >> halvings for halvings in range(rows.bit_length())]
    sizes = [stage.micro_batch_tokens] if stage.micro_batch_tokens else MICRO_BATCHES[footprint.hardware.platform]
    at_play = load._replace(groups=ModelPlayer.rows * footprint.shape.data, size=1, waves=1, samples=True)
    for wave_rows in waves:
        for size in sizes:
            phases = [footprint.peak(load, size, wave_rows)]
            if stage.validation_games or stage.validation_positions:
                phases.append(footprint.sampler(at_play, size, wave_rows))
            fit = Fit(size, wave_rows, max(phases, key=lambda parts: sum(parts.values())))
            if fit.total <= USABLE * footprint.hardware.memory:
                return fit
    return fit


def groups(stage: Stage, fewest: int, one_group: Load, footprint: Footprint, parts: int = 1) -> int:
    """For an accelerator: doubled for as long as a device takes its share in one wave, with a micro-batch that keeps
    it busy, and has no more replies than `BUSY_ROWS`. The `parts` of a mix share both.

    In SFT, a group is one example.
    """
    shards = footprint.shape.data
    count = shards * ceiling(fewest, shards)
    while (rows := 2 * count * parts * one_group.groups * one_group.size // shards) <= BUSY_ROWS:
        load = one_group._replace(groups=2 * count * parts * one_group.groups)
        peak = footprint.peak(load, stage.micro_batch_tokens or BUSY_MICRO_BATCH, UPDATE_SHARE * rows)
        if sum(peak.values()) > USABLE * footprint.hardware.memory:
            break
        count *= 2
    return count


def fitted(stage: Stage, load: Load, footprint: Footprint) -> Stage:
    """A user who sets `wave_rows` may know better than the estimate, and is only warned."""
    fit = best(stage, load, footprint)
    if fit.total > footprint.hardware.memory:
        if not stage.wave_rows:
            raise UsageError(shortfall(stage, load, footprint))
        cli.log(f"warning: {shortfall(stage, load, footprint)}")
    return replace(stage, micro_batch_tokens=fit.micro_batch_tokens, wave_rows=fit.wave_rows)


def shortfall(stage: Stage, load: Load, footprint: Footprint) -> str:
    need = best(stage, load, footprint).total
    have = footprint.hardware.memory
    cures = (
        flags for flags, thrifty, smaller in _economies(stage, footprint) if best(thrifty, load, smaller).total <= have
    )
    least = load._replace(groups=footprint.shape.data, size=min(load.size, 2))
    if (found := next(cures, None)) is not None:
        cure = f"It would fit with {found}."
    elif best(stage, least, footprint).total <= have:
        cure = f"Lower {'--batch-size' if stage.kind == 'sft' else '--groups or --group-size'}."
    else:
        cure = "Use more devices, a smaller model or shorter replies."
    return (
        f"The {stage.game} stage needs about {need / GIB:.1f} GiB on each device, which has {have / GIB:.1f}.\n{cure}"
    )


def _economies(stage: Stage, footprint: Footprint) -> Iterator[tuple[str, Stage, Footprint]]:
    """Ever more of them, starting with those that leave the results alone."""
    flags = [f"--{key.replace('_', '-')} 0" for key in ("wave_rows", "micro_batch_tokens") if getattr(stage, key)]
    stage = replace(stage, wave_rows=0, micro_batch_tokens=0)
    numerics = footprint.numerics

    def economy(numerics: Numerics, *more: str) -> tuple[str, Stage, Footprint]:
        shape = loading.mesh_shape(footprint.config, numerics, footprint.hardware)
        return " ".join([*flags, *more]), stage, replace(footprint, numerics=numerics, shape=shape)

    yield " ".join(flags), stage, footprint
    if not numerics.remat:
        flags.append("--remat layers")
    yield economy(replace(numerics, remat=True))
    if not footprint.lora:
        return
    if numerics.dtype == "float32":
        flags.append("--dtype bfloat16")
    halved = replace(numerics, remat=True, dtype="bfloat16")
    yield economy(halved)
    for kind in ("int8", "nf4"):
        yield economy(replace(halved, quantize=kind), f"--quantize {kind}")
