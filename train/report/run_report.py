"""A run's HTML report, made from what its folder holds."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxrl_games.runtime import cli, files, plugins, remote_dir
from jaxrl_games.runtime.errors import UsageError
from models import textfiles
from train import recipe as recipes
from train.recipe import Recipe
from train.run import directory

if TYPE_CHECKING:
    from eval.report.page import Section

SAME_GAMES = ("game", "game_options", "opponents", "seat", "validation_games")  # the keys that validation games go by
MOST_SAMPLES, MOST_CHARACTERS = 32, 200_000_000


def refresh(run: Path, details: Sequence[dict[str, Any]] = ()) -> None:
    """Keep the `details` of the closing evaluations, and write the report. No failure here may end a run."""
    try:
        if details:
            files.write_whole(run / directory.DETAILS, json.dumps(details, separators=(",", ":")) + "\n")
        files.write_whole(run / directory.PAGE, render(run))
    except Exception as error:
        for name in (directory.DETAILS, directory.PAGE):
            with suppress(OSError):
                (run / f"{name}.partial").unlink()
        cause = f"{type(error).__name__}: {error}"
        cli.log(f"warning: {directory.PAGE} was not written ({cause}). `python -m train.report RUN` tries again.")


def render(run: Path) -> str:
    from eval.report import page
    from train.report import curves

    recipe, rows = recipes.load(str(run / directory.RECIPE), {}), directory.logged(run / directory.METRICS)
    reports, details = _listed(run / directory.REPORTS), _listed(run / directory.DETAILS)
    closing = list(zip(reports, [*details, *[{}] * len(reports)], strict=False))
    warnings, sections = [], list["Section"]()
    reached = sorted({row["stage"] for row in rows})
    for number in reversed(reached):
        stage, name = recipe.stages[number], f"Stage {number}"
        before, shut = recipe.last_steps[number] - stage.steps, number != reached[-1]
        own_rows = [row for row in rows if row["stage"] == number]
        start = next((row.get(curves.PLAYED) for row in _started_from(recipe, number, rows, reports)), None)
        history = curves.History(stage, before, own_rows, start)
        judged = [(report, detail) for report, detail in closing if report["stage"] == number]
        sections.append(
            page.Section(
                f"{name}: {stage.kind.upper()} on {plugins.label(stage.game)}",
                figures=list(curves.figures(history, [report for report, _ in judged])),
                samples=None if any("games" in detail for _, detail in judged) else _training_samples(run, number),
            )
        )
        warnings += [f"{name}: {warning}" for warning in curves.parting(history)]
        for index, (report, detail) in enumerate(judged):
            which = _setting(report) * (len(judged) > 1)
            made = page.section(f"{name}: closing evaluation{which}", "the model", report, detail)
            sections.append(made._replace(shut=shut or index > 0))
            warnings += [f"{name}{which}: {warning}" for warning in page.constant_bots(report, detail, "the model")]
    sections += [page.Section("Probes", verbatim=text) for text in _probes(recipe, run)]
    return page.render(f"Run {remote_dir.home(run.absolute()).name}", _facts(recipe, rows, reports), warnings, sections)


def _facts(recipe: Recipe, rows: Sequence[dict[str, Any]], reports: Sequence[dict[str, Any]]) -> dict[str, str]:
    done, total = rows[-1]["step"] if rows else 0, recipe.last_steps[-1]
    facts = {"Model": recipe.model, "Seed": str(recipe.seed)}
    facts["Steps"] = str(total) if done == total else f"{done} of {total}, unfinished"
    facts["Time in steps"] = f"{sum(row.get('seconds') or 0 for row in rows) / 60:.1f} minutes"
    return facts | {"Closing evaluation": "" if reports else "none, so there are no baselines"}


def _started_from(
    recipe: Recipe, number: int, rows: Sequence[dict[str, Any]], reports: Sequence[dict[str, Any]]
) -> list[dict[str, Any]]:
    """The row of the best checkpoint of the stage before, if that was validated on the same games."""
    earlier, stage = recipe.stages[number - 1], recipe.stages[number]
    steps = {report.get("step") for report in reports if report["stage"] == number - 1}
    alike = all(getattr(earlier, key) == getattr(stage, key) for key in SAME_GAMES)
    return [row for row in rows if alike and row["step"] in steps]


def _setting(report: dict[str, Any]) -> str:
    if "memory" in report:
        return ", with its own memory" if report["memory"] == "own" else ", with the engine's memory"
    return f", against {report['opponents']}"


def _training_samples(run: Path, number: int) -> dict[str, Any] | None:
    """The replies that were logged last and first, for a stage without an evaluation's games."""
    rows = (row for row in directory.logged(run / directory.SAMPLES) if row["stage"] == number)
    by_step = {step: list(group)[:MOST_SAMPLES] for step, group in groupby(rows, lambda row: row["step"])}
    games = [
        {"title": f"Training replies at step {step}", "frames": list(map(_frame, by_step[step]))}
        for step in dict.fromkeys([*by_step][-1:] + [*by_step][:1])
    ]
    return {"games": games} if games else None


def _frame(row: dict[str, Any]) -> dict[str, Any]:
    return {key.removesuffix("s"): row[key] for key in ("seat", "prompt", "reply", "rewards") if key in row}


def _probes(recipe: Recipe, run: Path) -> Iterator[str]:
    if made := _listed(run / directory.TRANSFER_TABLE):
        from train.probes import transfer_table

        yield transfer_table.to_text(recipe, made)


def _listed(path: Path) -> list[dict[str, Any]]:
    try:
        return textfiles.from_json(textfiles.read(path, MOST_CHARACTERS)) if path.exists() else []
    except textfiles.Unreadable as error:
        raise UsageError(f"{path} is {error}. Move it away, or run the training command again.") from None
