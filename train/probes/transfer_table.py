"""The transfer table: each probe after each stage, paired with earlier rows, beside what the stage did for itself."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from eval import tables
from eval.statistics import Estimate, estimate
from jaxrl_games.games import registry
from jaxrl_games.policies.policy_card import PolicyCard
from jaxrl_games.runtime import formats, plugins
from train.recipe import Recipe
from train.run.directory import TRANSFER

FORMAT = 1
MOST_CHARACTERS = 1_000_000_000  # it has numbers for every game of every probe
TOO_LITTLE = "too little training to tell"


def measurements(out: Path) -> dict[str, Any]:
    return formats.read(out / TRANSFER, FORMAT, MOST_CHARACTERS)


def summary(recipe: Recipe, out: Path) -> list[dict[str, object]]:
    """A table for each probe. Changes are case by case. A reading goes by the reward's change since the row above, so
    that a stage gets no credit for an earlier one's work."""
    kept = measurements(out)
    earlier = [game for each in PolicyCard.read(out).lineage for game in each["games"]]
    made = []
    for index, probe in enumerate(recipe.probes):
        kin = {plugins.label(probe.game), *registry.in_jax(probe.game).text.kin}
        rows = []
        dones = recipe.probed_after(probe)
        for previous, done in zip([0, *dones], dones, strict=False):
            trained = [*earlier, *(part.game for stage in recipe.stages[:done] for part in stage.parts)]
            row: dict[str, object] = {"stage": done - 1 if done else None}
            row["zero_shot"] = kin.isdisjoint(map(plugins.label, trained))
            row |= _compared(kept[f"probe{index}/{done}"], kept[f"probe{index}/0"] if done else None)
            if done:
                gains = [_own_gain(kept, number) for number in range(previous, done)]
                step = _compared(kept[f"probe{index}/{done}"], kept[f"probe{index}/{previous}"])["changes"]["reward"]
                row |= {"own_metrics": gains, "since_previous": step, "reading": _reading(gains, step)}
            rows.append(row)
        about: dict[str, object] = {"game": probe.game, "opponents": probe.opponents, "episodes": probe.episodes}
        made.append(about | {"rows": rows, "baselines": _baselines(kept[f"probe{index}/0"])})
    return made


def to_text(recipe: Recipe, made: list[dict[str, object]]) -> str:
    return "\n".join(line for table in made for line in _lines(recipe, table)).rstrip()


def _compared(now: dict[str, Any], start: dict[str, Any] | None) -> dict[str, Any]:
    metrics = {}
    changes = {}
    rates = []
    for part, deals in [("games", np.array(now["deals"])), ("positions", None)]:
        for name, listed in now[part].items():
            values = np.array(listed, bool if isinstance(listed[0], bool) else float)
            if values.dtype == bool:
                rates.append(name)
            if not np.isnan(values).all():
                metrics[name] = estimate(values, deals)
            if start and not np.isnan(change := values - np.array(start[part][name], float)).all():
                changes[name] = estimate(change, deals)
    return {"metrics": metrics, "changes": changes, "rates": rates}


def _baselines(start: dict[str, Any]) -> list[dict[str, object]]:
    """What constant replies score on the probe's positions."""
    return [
        {"name": name, "term": term, "positions": len(values), "score": estimate(np.array(values))}
        for name, scores in start["baselines"].items()
        for term, listed in scores.items()
        if (values := [value for value in listed if value is not None])
    ]


def _own_gain(kept: dict[str, Any], number: int) -> dict[str, object]:
    name, before = kept[f"stage{number}/before"]
    _, after = kept[f"stage{number}/after"]
    gain = estimate(np.subtract(after, before)) if after else None
    return {"stage": number, "name": name, "gain": gain, "improved": bool(gain and (gain["low"] or 0) > 0)}


def _reading(gains: list[dict[str, object]], change: Estimate) -> str:
    if not any(gain["improved"] for gain in gains):
        return TOO_LITTLE
    if (change["low"] or 0) > 0:
        return "better"
    return "worse" if (change["high"] or 0) < 0 else "no clear change"


def _lines(recipe: Recipe, table: dict[str, Any]) -> Iterator[str]:
    rows = table["rows"]
    against = f" against {table['opponents']}" if table["opponents"] else ""
    names = list(dict.fromkeys(name for row in rows for name in row["metrics"]))
    cells = [["after", "", *names, "reward less the start's", "less the row above's", "own gain", "reading"]]
    for row in rows:
        stage = None if row["stage"] is None else recipe.stages[row["stage"]]
        line = [f"stage {row['stage']}, {stage.kind} on {stage.game}" if stage else "the start"]
        line += ["zero-shot" if row["zero_shot"] else "trained on it"]
        shown = {name: tables.cell(value, name in row["rates"]) for name, value in row["metrics"].items()}
        line += [shown.get(name, "") for name in names]
        if stage:
            line += [tables.cell(change, False) for change in (row["changes"]["reward"], row["since_previous"])]
            line += [_gains(row["own_metrics"]), row["reading"]]
        cells.append(line + [""] * (len(cells[0]) - len(line)))
    yield from [f"{table['game']}{against}: the same {table['episodes']} games throughout, with 95% intervals", ""]
    yield from tables.aligned(cells)
    for each in table["baselines"]:
        yield f"{each['term']} of {each['name']}, on {each['positions']} positions: {tables.cell(each['score'], False)}"
    yield ""


def _gains(gains: list[dict[str, Any]]) -> str:
    if len(gains) > 1:
        return f"in stages {', '.join(str(own['stage']) for own in gains if own['improved']) or 'none'}"
    return f"{gains[0]['name']} {tables.cell(gains[0]['gain'], False) if gains[0]['gain'] else 'has no test split'}"
