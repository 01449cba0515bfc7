"""Each stage's data set. One that the recipe only describes is built before the first step, and kept with the run."""

import dataclasses
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from jaxtyping import PRNGKeyArray

from jaxrl_games.data import sources
from jaxrl_games.data.reading import DataSet, is_data_set
from jaxrl_games.games import registry
from jaxrl_games.records import documents
from jaxrl_games.runtime import cli, files, seeds
from jaxrl_games.runtime.errors import UsageError
from models.sources import read_json
from train.recipe import Recipe, Stage

DATA = "data"
DIGESTS = "data.json"


def check(recipe: Recipe, out: Path) -> None:
    """Find missing data without reading it."""
    for name, _, stage in _parts(recipe):
        if stage.reads_files and not is_data_set(_home(out, name)):
            if not Path(stage.data).exists():
                raise UsageError(f"Stage {name} reads {stage.data}, which does not exist. Name its data with --data.")
            documents.listed([Path(stage.data)])


def names(stage: Stage, number: int) -> list[str]:
    """Of the stage and of the parts of its mix."""
    return [str(number), *(f"{number}-part{index}" for index in range(1, len(stage.parts)))]


def _parts(recipe: Recipe) -> Iterator[tuple[str, int, Stage]]:
    for number, stage in enumerate(recipe.stages):
        yield from ((name, number, part) for name, part in zip(names(stage, number), stage.parts, strict=True))


def gather(recipe: Recipe, out: Path, scratch: Path) -> dict[str, DataSet]:
    """New data sets are built in `scratch`, so that a fault in the data leaves no run folder behind."""
    gathered = {}
    known = read_json(out / DIGESTS) if (out / DIGESTS).exists() else {}
    for name, number, stage in _parts(recipe):
        if not (stage.reads_files or stage.data_positions):
            continue
        gathered[name] = data = _data_set(stage, name, seeds.stream(recipe.seed, "data", number), out, scratch)
        if known.get(name, data.summary.digest) != data.summary.digest:
            raise UsageError(
                f"The data of stage {name}, {stage.data}, has changed since this run began.\n"
                "Put it back, or give another --out."
            )
        cli.log(f"Data of stage {name}: {data.summary}.")
        if "validation" not in data.summary.examples:
            cli.log("warning: that is too little to hold any out, so it is validated on what it trains on.")
        if recipe.probes and name == str(number) and "test" not in data.summary.examples:
            cli.log(f"warning: it has no test split, so the probes cannot tell whether stage {name} learnt anything.")
    return gathered


def keep(gathered: dict[str, DataSet], out: Path, scratch: Path) -> None:
    """Move the new data sets into the run folder, and note what every stage reads."""
    for name, data in gathered.items():
        if data.folder.is_relative_to(scratch):
            home = _home(out, name)
            arriving = home.with_suffix(".partial")
            shutil.rmtree(arriving, ignore_errors=True)
            home.parent.mkdir(exist_ok=True)
            Path(shutil.move(data.folder, arriving)).rename(home)
            data.moved(home)
    if digests := {name: data.summary.digest for name, data in gathered.items()}:
        files.write_whole(out / DIGESTS, json.dumps(digests, indent=2) + "\n")


def _home(out: Path, name: str) -> Path:
    return out / DATA / f"stage{name}"


def _data_set(stage: Stage, name: str, key: PRNGKeyArray, out: Path, scratch: Path) -> DataSet:
    for folder in (_home(out, name), Path(stage.data)):
        if is_data_set(folder):
            return DataSet(folder)
    from jaxrl_games.data import building

    game = registry.configure(stage.game, stage.game_options, None)
    source: sources.Source
    if stage.teacher:  # unrated: ratings that are made as they are needed are never used twice
        source = sources.Generated(game, stage.teacher.script(game.rules), stage.data_positions, stage.slips, 0, key)
    else:
        source = (sources.Press if stage.examples == "messages" else sources.Recorded)(game, [Path(stage.data)])
    return building.build(source, _home(scratch, name), stage.game, dataclasses.asdict(game.rules))  # type: ignore[call-overload]
