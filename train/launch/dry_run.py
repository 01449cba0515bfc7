"""What `--dry-run` says of a recipe on some hardware: the mesh, and memory by part. It reads no weights."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import starmap
from operator import or_
from pathlib import Path
from typing import NamedTuple

from jaxrl_games.policies import loader, nano, policy_card
from jaxrl_games.text.tokenizer import Vocabulary, load_tokenizer
from models import ModelError, hub, loading, peft, presets, sources
from models.config import LoraConfig, Numerics
from models.hardware import GIB, Hardware
from models.sources import Seeded
from train.recipe import Recipe, Stage
from train.run import datasets, init_policy
from train.stages import autotune, prepare
from train.stages.memory import Footprint


class Outline(NamedTuple):
    footprint: Footprint
    vocabulary: Vocabulary
    own_tokenizer: bool
    source: Seeded


def outline(recipe: Recipe, hardware: Hardware) -> Outline:
    folder, card = loader.split(recipe.model)[0], loader.read_card(recipe.model)
    base, rank, numerics = recipe.model, recipe.lora_rank, Numerics()
    if (folder / peft.CONFIG).exists():
        base, lora, quantize = peft.read_config(folder)
        rank, numerics = max(rank, lora.rank), Numerics(quantize=quantize)
    if card and not (folder / sources.CONFIG).exists():
        made_up = folder / policy_card.SEEDED_CONFIG
        base, rank, numerics = (
            str(made_up) if made_up.exists() else card.base_model,
            max(rank, card.lora_rank),
            card.numerics,
        )
    source, home = _shapes(base)
    home = next(
        (each for each in (folder / policy_card.TOKENIZER, home) if each and (each / loader.TOKENIZER_CONFIG).exists()),
        None,
    )
    tokenizer = load_tokenizer(home) if home else nano.tokenizer(frozenset(recipe.played))
    whole = init_policy.trains_whole(recipe, card)
    numerics = replace(
        numerics, masters=whole, **init_policy.methods(recipe, hardware), **init_policy.number_types(recipe, whole)
    )
    numerics = loading.resolved(numerics, source.config, hardware.platform)
    shape = loading.mesh_shape(source.config, numerics, hardware)
    footprint = Footprint(
        source.config,
        None if whole else LoraConfig(rank, recipe.lora_alpha * rank / recipe.lora_rank),
        numerics,
        shape,
        hardware,
    )
    return Outline(
        footprint, Vocabulary(tokenizer, source.config.vocab_size), bool(home) or base not in presets.CONFIGS, source
    )


def with_batches(recipe: Recipe, hardware: Hardware, stored: Recipe | None = None) -> Recipe:
    """The recipe with a number wherever it says `groups = 0`. A `stored` run keeps its own, on any hardware."""
    model = cache(partial(outline, recipe, hardware))

    def groups(part: Stage, number: int, index: int) -> int:
        if stored and number < len(stored.stages) and index < len(stored.stages[number].parts):
            return stored.stages[number].parts[index].groups
        if hardware.platform == "cpu" or part.kind == "sft":
            return part.fewest_groups
        _, load = prepare.writer_of(replace(part, groups=1), model().vocabulary)
        return autotune.groups(part, load, model().footprint, len(recipe.stages[number].parts))

    def chosen(number: int, stage: Stage) -> Stage:
        own, *others = (
            {} if part.groups else {"groups": groups(part, number, index)} for index, part in enumerate(stage.parts)
        )
        return replace(stage, **own, mix=tuple(map(or_, stage.mix, others)))  # type: ignore[arg-type]

    return replace(recipe, stages=tuple(starmap(chosen, enumerate(recipe.stages))))


def describe(recipe: Recipe, hardware: Hardware) -> Iterator[str]:
    yield f"Hardware: {hardware.devices} x {hardware.name}, {hardware.memory / GIB:.1f} GiB each."
    try:
        footprint, vocabulary, own_tokenizer, _ = outline(recipe, hardware)
    except hub.Unreachable:
        yield f"No estimate of memory: the config of {recipe.model} could not be fetched."
        return
    yield f"Mesh: {footprint.shape}."
    if not own_tokenizer:
        yield "The model's tokenizer could not be fetched, so tokens are counted with nano's, which needs fewer."
    for number, stage in enumerate(recipe.stages):
        for name, part in zip(datasets.names(stage, number), stage.parts, strict=True):
            generator, load = prepare.writer_of(part, vocabulary)
            generator.check_fits(footprint.config)
            fit = autotune.best(part, load, footprint)
            verdict = "fits" if fit.total <= hardware.memory else "does not fit"
            chosen = f"micro_batch_tokens = {fit.micro_batch_tokens} and wave_rows = {fit.wave_rows}"
            yield f"Stage {name} {verdict}, with {chosen}:"
            for what, size in (fit.parts | {"in all, on each device": fit.total}).items():
                yield f"{size / GIB:8.2f} GiB  {what}"
            if fit.total > hardware.memory:
                yield from autotune.shortfall(part, load, footprint).splitlines()


def _shapes(model: str) -> tuple[Seeded, Path | None]:
    """A model's config, and the folder where its tokenizer would be."""
    if model == nano.NAME:
        return Seeded(model, nano.CONFIG), None
    if sources.is_config(model):
        return Seeded(model, sources.read_config(Path(model))), Path(model).parent
    try:
        folder = hub.locate(model, weights=False)
    except ModelError:
        if model not in presets.CONFIGS:
            raise
        return Seeded(model, presets.CONFIGS[model]), None
    return Seeded(model, sources.read_config(folder / sources.CONFIG)), folder
