"""An evaluation as plain text."""

from typing import Any

from eval.statistics import Estimate


def to_text(report: dict[str, Any]) -> str:
    lines = [
        f"{report['game']}: {report['episodes']} games in seat {report['seat']} against {report['opponents']}, "
        f"seed {report['seed']}, with 95% intervals",
        "",
        *_table(report["policy"], report),
        "",
        f"Lowest reward {report['lowest_reward']:.2f}, highest {report['highest_reward']:.2f}.",
    ]
    if "decoding" in report:
        valid = _cell("valid_replies", report["metrics"]["valid_replies"])
        lines.append(
            f"Valid replies {valid}, with {report['decoding']} decoding at temperature {report['temperature']}."
        )
    if cut_off := report["metrics"].get("thinking_cut_off"):
        lines.append(f"Thinking was cut off in {_cell('thinking_cut_off', cut_off)} of the replies.")
    if report.get("step"):
        lines.append(f"The checkpoint is that of step {report['step']}.")
    for seat in report.get("seats", []):
        lines += ["", f"Seat {seat['seat']}", *_table(report["policy"], seat)]
    return "\n".join(lines)


def _table(policy: str, part: dict[str, Any]) -> list[str]:
    rows = {policy: part["metrics"]} | part["baselines"]
    names = [name for name in part["metrics"] if name not in ("valid_replies", "thinking_cut_off")]
    cells = [["policy", *names], *([who, *(_cell(name, row[name]) for name in names)] for who, row in rows.items())]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _cell(name: str, value: Estimate) -> str:
    form = "{:.2f}" if name == "reward" else "{:.1%}"
    interval = "" if value["low"] is None else f" ({form.format(value['low'])} to {form.format(value['high'])})"
    return form.format(value["mean"]) + interval
