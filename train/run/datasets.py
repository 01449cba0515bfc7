"""Each stage's data set. One that the recipe only describes is built before the first step, and kept with the run."""

import dataclasses
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from jaxtyping import PRNGKeyArray

from jaxrl_games.data import sources
from jaxrl_games.data.reading import SUMMARY, DataSet, is_data_set
from jaxrl_games.games import registry
from jaxrl_games.records import documents, irc
from jaxrl_games.rollouts import opponent_mix
from jaxrl_games.runtime import cli, files, seeds
from jaxrl_games.runtime.errors import UsageError
from models.sources import read_json
from train.recipe import Recipe, Stage
from train.run import directory

DATA = "data"
SOURCES = "data/sources.json"  # the digest of the files that each data set was built from


def check(recipe: Recipe, out: Path) -> None:
    """Find missing data without reading it. The run's own copy serves if the files that it was built from are gone."""
    stored = directory.stored_recipe(out)
    built_from = {name: Path(stage.data).name for name, _, stage in parts(stored)} if stored else {}
    for name, _, stage in parts(recipe):
        source = Path(stage.data)
        if not stage.reads_files:
            continue
        if source.exists():
            documents.listed([source])
        elif not is_data_set(_home(out, name)) or source.name != built_from.get(name):
            raise UsageError(f"Stage {name} reads {stage.data}, which does not exist. Name its data with --data.")


def names(stage: Stage, number: int) -> list[str]:
    """Of the stage and of the parts of its mix."""
    return [str(number), *(f"{number}-part{index}" for index in range(1, len(stage.parts)))]


def parts(recipe: Recipe) -> Iterator[tuple[str, int, Stage]]:
    for number, stage in enumerate(recipe.stages):
        yield from ((name, number, part) for name, part in zip(names(stage, number), stage.parts, strict=True))


def gather(recipe: Recipe, seed: int, out: Path, scratch: Path) -> dict[str, DataSet]:
    """New data sets are built in `scratch`, so that a fault in the data leaves no run folder behind."""
    gathered = {}
    built_from = read_json(out / SOURCES) if (out / SOURCES).exists() else {}
    for name, number, stage in parts(recipe):
        if not (stage.reads_files or stage.data_positions):
            continue
        source = Path(stage.data)
        kept = DataSet(_home(out, name)) if is_data_set(_home(out, name)) else None
        digest = _digest(source) if stage.reads_files and source.exists() and not is_data_set(source) else None
        if kept and digest and name not in built_from and _untouched(source, name, out):
            built_from[name] = digest
        if is_data_set(source):
            data = DataSet(source)
        elif kept and (stage.data_bot or not source.exists() or (digest and digest == built_from.get(name))):
            data = kept
        else:
            data = _built(stage, seeds.stream(seed, "data", number), _home(scratch, name))
            if kept and kept.summary.digest == data.summary.digest:
                data = kept
            built_from[name] = digest
        gathered[name] = data
        cli.log(f"Data of stage {name}: {data.summary}.")
        if "validation" not in data.summary.examples:
            cli.log("warning: that is too little to hold any out, so it is validated on what it trains on.")
        if recipe.probes and name == str(number) and "test" not in data.summary.examples:
            cli.log(f"warning: it has no test split, so the probes cannot tell whether stage {name} learnt anything.")
    if built_from:
        (scratch / DATA).mkdir(exist_ok=True)
        (scratch / SOURCES).write_text(json.dumps(built_from, indent=2) + "\n")
    return gathered


def keep(gathered: dict[str, DataSet], out: Path, scratch: Path) -> None:
    """Move the new data sets into the run folder, each in place of the one that was built from other content."""
    for name, data in gathered.items():
        if data.folder.is_relative_to(scratch):
            home = _home(out, name)
            arriving = home.with_suffix(".partial")
            leaving = home.with_suffix(".replaced")
            for leftover in (arriving, leaving):
                shutil.rmtree(leftover, ignore_errors=True)
            home.parent.mkdir(exist_ok=True)
            shutil.move(data.folder, arriving)
            (out / SOURCES).unlink(missing_ok=True)  # or a crash here would leave it speaking of the old set
            if home.exists():
                home.rename(leaving)
            arriving.rename(home)
            shutil.rmtree(leaving, ignore_errors=True)
            data.moved(home)
    if (scratch / SOURCES).exists():
        files.write_whole(out / SOURCES, (scratch / SOURCES).read_text())


def _home(out: Path, name: str) -> Path:
    return out / DATA / f"stage{name}"


def _files(source: Path) -> Iterator[Path]:
    for file in documents.listed([source]):
        yield file
        if irc.hands_beside(file):
            yield from filter(Path.is_file, [file.parent / irc.ROSTER, *sorted((file.parent / irc.PLAYERS).glob("*"))])


def _digest(source: Path) -> str | None:
    """None if it cannot be read twice, as a pipe, or cannot be read at all, which the building reports."""
    found = list(_files(source))
    try:
        return files.digest(found) if all(map(Path.is_file, found)) else None
    except OSError:
        return None


def _untouched(source: Path, name: str, out: Path) -> bool:
    """For a run that holds no digest of its sources: whether they are where they were, and older than its data set.

    To build the set again would not tell, since another release may read the same files differently.
    """
    stored = directory.stored_recipe(out)
    if not stored or (name, str(source)) not in [(each, stage.data) for each, _, stage in parts(stored)]:
        return False
    built = (_home(out, name) / SUMMARY).stat().st_mtime
    return all(path.stat().st_mtime <= built for path in (source, *_files(source)))


def _built(stage: Stage, key: PRNGKeyArray, folder: Path) -> DataSet:
    from jaxrl_games.data import building

    game = registry.configure(stage.game, stage.game_options, None)
    source: sources.Source
    if stage.data_bot:  # unrated: ratings that are made as they are needed are never used twice
        bot = stage.data_bot.script(game.rules)
        mix = opponent_mix.of(game.rules, stage.opponents, stage.lineup)[0]
        lineup = opponent_mix.lineups(game.rules, mix, stage.seat) if stage.names_opponents else None
        source = sources.Generated(game, bot, stage.data_positions, stage.slips, 0, key, lineup)
    else:
        source = (sources.Press if stage.examples == "messages" else sources.Recorded)(game, [Path(stage.data)])
    return building.build(source, folder, stage.game, dataclasses.asdict(game.rules))  # type: ignore[call-overload]
