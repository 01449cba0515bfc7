"""From a TOML file and the flags over it to a recipe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl_games.runtime import cli, files, formats, plugins, spelling
from jaxrl_games.runtime.errors import UsageError
from models import textfiles
from train.recipe import values
from train.recipe.resuming import with_files
from train.recipe.schema import FORMAT, OF_THE_BATCH, OF_THE_GAME, Probe, Recipe, Stage, keys, renamed

BUILT_IN = Path(__file__).parents[1] / "recipes"
MOST_TABLES = 100  # stages, probes, or parts of a mix
TABLES_WITHIN = {Recipe: ["stages", "probes"], Stage: ["mix"], Probe: []}


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}


def load(name: str, flags: Mapping[str, object], first_stage: int = 0) -> Recipe:
    """A built-in recipe or a TOML file, under `flags`. A stage's key applies to every stage, but if some stages
    read files, `data` replaces just those."""
    path = built_in().get(name if Path(name).is_file() else spelling.Known(built_in())(name), Path(name))
    table = _table(path)
    stages = _tables(table, "stages", path, [{}])[first_stage:]
    probes = _tables(table, "probes", path, [])
    mixes = [tuple(_part(part, path) for part in _tables(stage, "mix", path, [])) for stage in stages]

    def built(flags: Mapping[str, object]) -> Recipe:
        return Recipe(
            **_values(Recipe, table, flags, path),
            stages=tuple(
                Stage(**_values(Stage, each, flags, path), mix=mix) for each, mix in zip(stages, mixes, strict=True)
            ),
            probes=tuple(Probe(**_values(Probe, probe, {}, path)) for probe in probes),
        )

    as_saved = built({key: value for key, value in flags.items() if key != "data"})
    if "data" in flags and any(part.reads_files for stage in as_saved.stages for part in stage.parts):
        return with_files(as_saved, lambda _: built(flags).stages[0].data)
    return built(flags)


def _table(path: Path) -> dict[str, object]:
    if not path.is_file():
        raise UsageError(f"There is no recipe {str(path)!r}. Give a TOML file, or one of: {', '.join(built_in())}.")
    try:
        table = values.folded_keys(textfiles.from_toml(files.read_text(path)), path)
    except textfiles.Unreadable as error:
        raise UsageError(f"{path} is {error}.") from None
    formats.check(path, textfiles.unquoted(table.pop(formats.KEY, FORMAT)), FORMAT)
    if not table:
        raise UsageError(f"{path} is empty. `python -m train --dry-run` prints a recipe to start from.")
    return table


def _tables(table: dict[str, object], key: str, path: Path, default: list[object]) -> list[dict[str, object]]:
    found = table.pop(key, default)
    if not isinstance(found, list) or (default and not found) or not all(isinstance(each, dict) for each in found):
        heading = "stages.mix" if key == "mix" else key
        raise UsageError(f"{path} must give its {key} as one or more [[{heading}]] tables.")
    if len(found) > MOST_TABLES:
        raise UsageError(f"{path} has {len(found)} tables of {key}, and the limit is {MOST_TABLES}.")
    return [values.folded_keys(each, path) for each in found]


def _part(table: Mapping[str, object], path: Path) -> dict[str, object]:
    found = _values(Stage, table, {}, path)
    for key in found.keys() - {*OF_THE_GAME, *OF_THE_BATCH}:
        raise UsageError(f"The parts of a mix share their stage's {key}. In {path}, move it up to [[stages]].")
    return found


def _values(kind: type, table: Mapping[str, object], flags: Mapping[str, object], path: Path) -> dict[str, Any]:
    fields = keys(kind)
    for key in table.keys() - fields.keys():
        if kind is not Probe and key in keys(Recipe) | keys(Stage):
            hint = "; it belongs under [[stages]]" if kind is Recipe else "; it belongs above [[stages]]"
        else:
            hint = cli.suggest(key, [*fields, *TABLES_WITHIN[kind]])
        raise UsageError(f"Unknown key {key!r} in {path}{hint}. See `python -m train --help` for the keys.")
    ours = plugins.is_built_in(str(flags.get("game", table.get("game", ""))))
    found = {key: renamed(key, values.read(fields[key], value, ours), path.parent) for key, value in table.items()}
    for key in fields.keys() & flags.keys():
        value = renamed(key, values.read(fields[key], flags[key], ours), Path())
        held = found.get(key, getattr(kind(), key))
        if key == "rewards":
            found[key] = _reweighed(held, value)
        else:
            found[key] = held | value if isinstance(value, dict) else value
    return found


def _reweighed(held: dict[str, float], given: dict[str, float]) -> dict[str, float]:
    """A term is the same one wherever its file lies. A weight of 0 takes it out, as a flag has no other way to."""
    labels = set(map(plugins.label, given))
    kept = {name: weight for name, weight in held.items() if name in given or plugins.label(name) not in labels}
    return {name: weight for name, weight in (kept | given).items() if given.get(name) != 0}
