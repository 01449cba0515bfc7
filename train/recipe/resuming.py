"""What makes two recipes the same run: names that hold from any folder, and the keys that may not change."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxrl_games.runtime.policy_names import without_endpoint_options
from train.recipe.schema import CPU_MODEL, OF_THE_HARDWARE, Recipe, keys


def settled(recipe: Recipe, platform: str) -> Recipe:
    """The recipe with its model and data named so that the run opens on any platform and from any folder."""
    model = recipe.model
    if model == "auto":
        model = CPU_MODEL if platform == "cpu" else recipe.accelerator_model
    elif (Path(model).exists() and model != "nano") or ("@" in model and Path(model.rpartition("@")[0]).is_dir()):
        model = str(Path(model).resolve())
    return with_files(dataclasses.replace(recipe, model=model), lambda data: str(Path(data).resolve()))


def with_files(recipe: Recipe, renamed: Callable[[str], str]) -> Recipe:
    return recipe.with_parts(lambda part, *_: {"data": renamed(part.data)} if part.reads_files else {})


def differences(old: Recipe, new: Recipe) -> Iterator[str]:
    """The keys in which two recipes differ, with their values."""
    old = old.labelled
    new = new.labelled
    if len(old.stages) != len(new.stages):
        yield f"the number of stages ({len(old.stages)} there, {len(new.stages)} here)"
    for index, (before, after) in enumerate([(old, new), *zip(old.stages, new.stages, strict=False)], -1):
        where = f"stage {index}'s " if index >= 0 and len(new.stages) > 1 else ""
        for key in [*keys(type(before)), "mix" if index >= 0 else "probes"]:
            was = getattr(before, key)
            now = getattr(after, key)
            if _compared(key, was) != _compared(key, now) and key not in (*OF_THE_HARDWARE, "fewest_groups"):
                too_long = key in ("system_prompt", "mix", "probes")
                yield f"{where}{key}" if too_long else f"{where}{key} ({was!r} there, {now!r} here)"


def _compared(key: str, value: object) -> object:
    """An endpoint's options, such as the variable with its key, may change when a run goes on."""
    if key == "opponents" and isinstance(value, str):
        return without_endpoint_options(value)
    if key == "lineup" and isinstance(value, dict):
        return {seat: _compared("opponents", names) for seat, names in value.items()}
    if key in ("mix", "probes") and isinstance(value, tuple):
        tables = (each if isinstance(each, dict) else vars(each) for each in value)
        return [{name: _compared(name, item) for name, item in table.items()} for table in tables]
    return value
