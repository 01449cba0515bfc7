"""Each stage's data set. One that the recipe only describes is built before the first step, and kept with the run."""

import dataclasses
import json
import shutil
from pathlib import Path

from jaxrl_games import cli, files, games, seeds
from jaxrl_games.data import sources
from jaxrl_games.data.reading import DataSet, is_data_set
from jaxrl_games.errors import UsageError
from jaxrl_games.policies import BotPolicy
from jaxrl_games.records import documents
from models.sources import read_json
from train.recipe import Recipe, Stage

DATA, DIGESTS = "data", "data.json"


def check(recipe: Recipe, out: Path) -> None:
    """Find missing data without reading it."""
    for index, stage in enumerate(recipe.stages):
        if stage.reads_files and not is_data_set(_home(out, index)):
            documents.listed([Path(stage.data)])


def gather(recipe: Recipe, out: Path, scratch: Path) -> list[DataSet | None]:
    """New data sets are built in `scratch`, so that a fault in the data leaves no run folder behind."""
    gathered = [_data_set(stage, index, recipe.seed, out, scratch) for index, stage in enumerate(recipe.stages)]
    known = read_json(out / DIGESTS) if (out / DIGESTS).exists() else {}
    for index, data in enumerate(gathered):
        if data is None:
            continue
        if known.get(str(index), data.summary.digest) != data.summary.digest:
            raise UsageError(
                f"The data of stage {index}, {recipe.stages[index].data}, has changed since this run began.\n"
                "Put it back, or give another --out."
            )
        cli.log(f"Data of stage {index}: {data.summary}.")
        if "validation" not in data.summary.examples:
            cli.log("warning: that is too little to hold any out, so it is validated on what it trains on.")
    return gathered


def keep(gathered: list[DataSet | None], out: Path, scratch: Path) -> None:
    """Move the new data sets into the run folder, and note what every stage reads."""
    for index, data in enumerate(gathered):
        if data and data.folder.is_relative_to(scratch):
            home = _home(out, index)
            arriving = home.with_suffix(".partial")
            shutil.rmtree(arriving, ignore_errors=True)
            home.parent.mkdir(exist_ok=True)
            Path(shutil.move(data.folder, arriving)).rename(home)
            data.moved(home)
    if digests := {index: data.summary.digest for index, data in enumerate(gathered) if data}:
        files.write_whole(out / DIGESTS, json.dumps(digests, indent=2) + "\n")


def _home(out: Path, index: int) -> Path:
    return out / DATA / f"stage{index}"


def _data_set(stage: Stage, index: int, seed: int, out: Path, scratch: Path) -> DataSet | None:
    if not (stage.reads_files or stage.data_positions):
        return None
    for folder in (_home(out, index), Path(stage.data)):
        if is_data_set(folder):
            return DataSet(folder)
    from jaxrl_games.data import building

    game = games.configure(stage.game, stage.game_options, None)
    source: sources.Source
    if stage.reads_files:
        source = sources.Recorded(game, [Path(stage.data)])
    else:  # unrated: ratings that are made as they are needed are never used twice
        bot, key = BotPolicy(stage.data).script(game.rules), seeds.stream(seed, "data", index)
        source = sources.Generated(game, bot, stage.data_positions, stage.slips, 0, key)
    return building.build(source, _home(scratch, index), stage.game, dataclasses.asdict(game.rules))  # type: ignore[call-overload]
