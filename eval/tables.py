"""An evaluation as plain text."""

from typing import Any

from eval.statistics import Estimate

OF_REPLIES = ("valid_replies", "thinking_cut_off")


def to_text(report: dict[str, Any]) -> str:
    lines = _games(report) if report["episodes"] else []
    if part := report.get("positions"):
        title = f"{part['count']} positions from {part['source']}, seed {report['seed']}, with 95% intervals"
        lines += [*[""] * bool(lines), f"{report['game']}: {title}", "", *_table(report, part), ""]
    if "memory" in report:
        whose = "the model's own" if report["memory"] == "own" else "the engine's"
        lines.append(f"The last belief in each prompt was {whose}.")
    if report.get("step"):
        lines.append(f"The checkpoint is that of step {report['step']}.")
    for seat in report.get("seats", []):
        lines += ["", f"Seat {seat['seat']}", *_table(report, seat)]
    return "\n".join(lines).rstrip()


def _games(report: dict[str, Any]) -> list[str]:
    others = "in self-play" if report["opponents"] == "self" else f"beside {report['opponents']}"
    lines = [
        f"{report['game']}: {report['episodes']} games in seat {report['seat']} of {report['players']} {others}, "
        f"seed {report['seed']}, with 95% intervals",
        "",
        *_table(report, report),
        "",
        f"Lowest reward {report['lowest_reward']:.2f}, highest {report['highest_reward']:.2f}.",
    ]
    if valid := report["metrics"].get("valid_replies"):
        setting = f"{report['decoding']} decoding at temperature {report['temperature']}"
        lines.append(f"Valid replies {_cell(valid, rate=True)}, with {setting}.")
    if cut_off := report["metrics"].get("thinking_cut_off"):
        lines.append(f"Thinking was cut off in {_cell(cut_off, rate=True)} of the replies.")
    return lines


def _table(report: dict[str, Any], part: dict[str, Any]) -> list[str]:
    names, rates = [name for name in part["metrics"] if name not in OF_REPLIES], report.get("rates", [])
    cells = [["policy", *names]]
    for who, row in ({report["policy"]: part["metrics"]} | part["baselines"] | part.get("reply_baselines", {})).items():
        if row.keys() & set(names):
            cells.append([who, *(_cell(row[name], name in rates) if name in row else "" for name in names)])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _cell(value: Estimate, rate: bool) -> str:
    form = "{:.1%}" if rate else "{:.3f}" if abs(value["mean"]) < 2 else "{:.2f}"
    interval = "" if value["low"] is None else f" ({form.format(value['low'])} to {form.format(value['high'])})"
    return form.format(value["mean"]) + interval
