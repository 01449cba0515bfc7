"""Compare two groups of runs on the same games: paired differences, and the spread across training seeds."""

import csv
import dataclasses
import gc
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from eval import tables
from eval.counts import MOST_GAMES
from eval.statistics import SHARE, Bounds, Estimate, bounds_of, estimate, mean, paired, present, unpaired
from jaxrl_games.runtime import cli, files, platforms, plugins
from jaxrl_games.runtime.errors import UsageError

if TYPE_CHECKING:
    from eval.request import Request

COLUMNS = ("metric", "row", "policy", "mean", "low", "high", "deviation", "games_needed", "runs_needed")
MISHAPS = ("failed_replies", "prompts_shortened", "lost_episodes")  # as in an evaluation's report
OVER_GAMES = "b - a, over games"
OVER_RUNS = "b - a, over runs"
NOTE = """\
a and b: the mean of the runs, with an interval over the games, and the standard deviation across the runs.
b - a, over games: paired on each deal. It says whether these very runs differ.
b - a, over runs: it says whether the methods differ, on these games, and needs two runs a side that differ."""
Runs = Mapping[str, Mapping[str, np.ndarray]]


def compare(a: Sequence[str], b: Sequence[str], request: "Request") -> list[dict[str, object]]:
    """Rows with the keys of COLUMNS and of MISHAPS. The latter are None but in the rows of single runs."""
    from eval import bounds, evaluation, external
    from jaxrl_games.games import registry
    from jaxrl_games.policies import matchup

    if not a or not b or len({*a, *b}) < len(a) + len(b):
        raise UsageError("Each group needs a policy, and none may be given twice.")
    if not request.episodes:
        raise UsageError("A comparison is of whole games. Give a number of episodes.")
    name = matchup.game_name(request, [*a, *b])
    common = dataclasses.replace(request, game=name, baselines=False, keep_scores=True)
    requests = [dataclasses.replace(common, policy=policy) for policy in (*a, *b)]
    spec = registry.find(name)
    rules: list[object]
    known: dict[str, Bounds] = {}
    if isinstance(spec, registry.JaxSpec):
        configured = [matchup.Matchup.of(each, [each.policy]).game for each in requests]
        rules = [game.rules for game in configured]
        known = bounds.of_game(configured[0])
    else:
        games, options = zip(*(external.configured(spec, each) for each in requests), strict=True)
        rules = list(options)
        known = {"games_cut_off": SHARE}
        if games[0].players > 1 and request.opponents in (None, "self"):
            raise UsageError(
                f"{name} has no bots, and in self-play each run would meet another opponent. Give --opponents."
            )
    for each, played in zip(requests, rules, strict=True):
        if played != rules[0]:
            raise UsageError(f"{a[0]} would play {rules[0]}, and {each.policy} {played}.\nGive --game-options for all.")
    scores = {}
    mishaps = {"": dict.fromkeys(MISHAPS)}
    for each in requests:
        gc.collect()  # the last policy's weights
        report = evaluation.evaluate(each)
        evaluation.conclude(report)
        scores[each.policy] = report["scores"]
        mishaps[each.policy] = {key: report.get(key, 0) for key in MISHAPS}
    rows = summary({run: scores[run] for run in a}, {run: scores[run] for run in b}, report["dealt"], known)
    return [row | mishaps[str(row["policy"])] for row in rows]


def summary(a: Runs, b: Runs, deals: np.ndarray, known: Mapping[str, Bounds]) -> Iterator[dict[str, object]]:
    """`a` and `b` have each run's scores, game by game. A row leaves out the games in which it has no value."""
    for metric, first in next(iter(a.values())).items():
        bounds = bounds_of(metric, first, known)
        of_a, of_b = (np.array([scores[metric] for scores in runs.values()], float) for runs in (a, b))
        for label, runs, table in [("a", a, of_a), ("b", b, of_b)]:
            for run, scores in zip(runs, table, strict=True):
                yield from _row(metric, f"run of {label}", estimate(scores, deals, bounds), policy=run)
            pooled = estimate(table.ravel(), np.tile(deals, len(table)), bounds, games=len(deals))
            yield from _row(metric, label, pooled, spread=_deviation(_means(table)))
        yield from _row(metric, OVER_GAMES, paired(_by_game(of_b), _by_game(of_a), deals, bounds))
        yield from _row(metric, OVER_RUNS, unpaired(_means(of_b), _means(of_a)))


def _means(table: np.ndarray) -> np.ndarray:
    return np.array([mean(scores) for scores in table])


def _by_game(table: np.ndarray) -> np.ndarray:
    """Each game's mean over the runs that have a value for it, or NaN."""
    kept = present(table)
    return table.sum(0, where=kept) / np.where(kept.any(0), kept.sum(0), np.nan)


def _deviation(means: np.ndarray) -> float | None:
    kept = means[present(means)]
    return float(kept.std(ddof=1)) if len(kept) > 1 else None


def _row(
    metric: str, row: str, found: Estimate, policy: str = "", spread: float | None = None
) -> Iterator[dict[str, object]]:
    """Nothing, if there was no value to take a mean of."""
    if not math.isnan(found["mean"]):
        yield dict.fromkeys(COLUMNS) | {"metric": metric, "row": row, "policy": policy, **found, "deviation": spread}


def to_text(rows: Sequence[Any]) -> str:
    metrics = list(dict.fromkeys(row["metric"] for row in rows))
    cells: dict[str, dict[str, str]] = {}
    for row in rows:
        spread = "" if row["deviation"] is None else f", sd {row['deviation']:.3f}"
        name = f"  {row['policy']}" if row["policy"] else row["row"]
        cells.setdefault(name, {})[row["metric"]] = tables.cell(row, False) + spread
    lines = [[name, *(shown.get(metric, "") for metric in metrics)] for name, shown in cells.items()]
    runs = {row["policy"]: row for row in rows if row["policy"]}
    remarks = [f"{run}: {line}" for run, row in runs.items() for line in tables.mishaps(row)]
    return "\n".join([*tables.aligned([["95% intervals", *metrics], *lines]), "", NOTE, *remarks])


def write_csv(path: Path, rows: Sequence[dict[str, object]]) -> None:
    def inert(value: object) -> object:
        """A spreadsheet would run a name that begins like a formula."""
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *([inert(row[column]) for column in COLUMNS] for row in rows)])


@cli.command
def main() -> None:
    parser = cli.Parser("python -m eval.compare", __doc__)
    add = parser.add_argument
    add("--a", nargs="+", required=True, metavar="POLICY", help="one run for each training seed, or any other policy")
    add("--b", nargs="+", required=True, metavar="POLICY")
    add("--game", type=plugins.named, help="default: the game of the first policy that was trained on one")
    add("--game-options", type=cli.pair, nargs="+", action="extend", metavar="KEY=VALUE", help="default: as trained")
    add("--opponents", metavar="POLICY|self", help="default: as in python -m eval")
    add("--seat", type=cli.seat, metavar="N|all")
    add("--players", type=int, metavar="N", help="the number of seats")
    add("--episodes", type=cli.ranged(int, 1, MOST_GAMES), metavar="N", help="games for each run (default: as in eval)")
    add("--seed", type=cli.ranged(int, 0, cli.MOST_SEED), metavar="N", help="default: 0")
    add("--temperature", type=cli.ranged(float, 0), metavar="T", help="0 is greedy (default: the game's)")
    add("--decoding", choices=["form", "free"], help="default: as each was trained")
    add("--csv", type=Path, metavar="FILE.csv", help="write the rows to a new file too")
    add("--json", action="store_true", help="print the rows as one JSON list")
    parser.add_platform()
    flags = {key: value for key, value in vars(parser.parse_args()).items() if value is not None}
    a, b, as_json, path = flags.pop("a"), flags.pop("b"), flags.pop("json"), flags.pop("csv", None)
    flags["game_options"] = dict(flags.get("game_options", []))
    if path:
        files.check_new(path, "--csv", folder=False)
    platforms.start_from(flags)
    from eval.request import Request

    rows = compare(a, b, Request(a[0], **flags))
    print(json.dumps(rows) if as_json else cli.printable(to_text(rows)), flush=True)
    if path:
        write_csv(path, rows)


if __name__ == "__main__":
    main()
