"""What `--dry-run` says of a recipe on some hardware: the mesh, and memory by part. It reads no weights."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from jaxrl_games.policies import loader, nano
from jaxrl_games.policies.loader import Origin
from jaxrl_games.text.tokenizer import Vocabulary, load_tokenizer
from models import ModelError, hub, loading, presets, sources
from models.hardware import GIB, Hardware
from models.sources import Seeded
from train.recipe import Recipe, Stage
from train.run import datasets, init_policy
from train.stages import autotune, plan
from train.stages.memory import Footprint


class Outline(NamedTuple):
    footprint: Footprint
    vocabulary: Vocabulary
    own_tokenizer: bool
    source: Seeded


def outline(recipe: Recipe, hardware: Hardware) -> Outline:
    _, origin = init_policy.located(recipe)
    lora, changes = init_policy.tuning(recipe, origin, hardware)
    source, base_folder = (origin.made_up, None) if origin.made_up else _config_alone(origin)
    folder = origin.tokenizer_folder(base_folder)
    has_tokenizer = folder is not None and (folder / loader.TOKENIZER_CONFIG).exists()
    tokenizer = load_tokenizer(folder) if folder and has_tokenizer else nano.tokenizer(frozenset(recipe.played))
    numerics = loading.resolved(replace(origin.numerics, **changes), source.config, hardware.platform)
    footprint = Footprint(
        source.config, lora, numerics, loading.mesh_shape(source.config, numerics, hardware), hardware
    )
    vocabulary = Vocabulary(tokenizer, source.config.vocab_size)
    return Outline(footprint, vocabulary, has_tokenizer or origin.base not in presets.CONFIGS, source)


def with_batches(recipe: Recipe, hardware: Hardware, stored: Recipe | None = None) -> Recipe:
    """The recipe with a number wherever it says `groups = 0` or `batch_size = 0`.

    A `stored` run keeps its own, on any hardware.
    """
    model = cache(partial(outline, recipe, hardware))

    def chosen(key: str, fewest: int, used: bool, part: Stage, number: int, index: int) -> int:
        if stored and number < len(stored.stages) and index < len(stored.stages[number].parts):
            return int(getattr(stored.stages[number].parts[index], key))
        if hardware.platform == "cpu" or not used:
            return fewest
        load = plan.of(replace(part, groups=1, batch_size=1), model().vocabulary).load
        return autotune.groups(part, fewest, load, model().footprint, len(recipe.stages[number].parts))

    def sizes(part: Stage, number: int, index: int) -> dict[str, int]:
        found = {}
        if not part.groups:
            found["groups"] = chosen("groups", part.fewest_groups, part.kind == "grpo", part, number, index)
        if not part.batch_size and not index:  # the parts of a mix share their stage's
            found["batch_size"] = chosen("batch_size", part.fewest_examples, part.kind == "sft", part, number, index)
        return found

    return recipe.with_parts(sizes)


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
            _, generator, load = plan.of(part, vocabulary)
            generator.check_fits(footprint.config)
            fit = autotune.best(part, load, footprint)
            verdict = "fits" if fit.total <= hardware.memory else "does not fit"
            chosen = f"micro_batch_tokens = {fit.micro_batch_tokens} and wave_rows = {fit.wave_rows}"
            yield f"Stage {name} {verdict}, with {chosen}:"
            for what, size in (fit.parts | {"in all, on each device": fit.total}).items():
                yield f"{size / GIB:8.2f} GiB  {what}"
            if fit.total > hardware.memory:
                yield from autotune.shortfall(part, load, footprint).splitlines()


def _config_alone(origin: Origin) -> tuple[Seeded, Path | None]:
    """A published model's config, and the folder where its tokenizer would be."""
    model = origin.base
    try:
        folder = origin.base_folder(weights=False)
    except ModelError:
        if model not in presets.CONFIGS:
            raise
        return Seeded(model, presets.CONFIGS[model]), None
    return Seeded(model, sources.read_config(folder / sources.CONFIG)), folder
