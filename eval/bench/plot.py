"""The games' speed against batch size, as a small SVG with both axes logarithmic."""

import math
import statistics
from collections.abc import Iterator, Sequence
from html import escape
from itertools import cycle, groupby
from typing import Any

WIDTH, HEIGHT = 720, 400
LEFT, RIGHT, TOP, BOTTOM = 64, 530, 20, 350  # of the plot; the legend is to its right
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#b0508f", "#8a6d00", "#555555")
LINE = 18  # of the legend


def svg(rows: Sequence[dict[str, Any]]) -> str:
    """A solid line for each game, and a dashed one for its peer."""
    batches = [row["batch"] for row in rows]
    rates = [row[side] for row in rows for side in ("ours", "peer") if side in row]
    across, up = _Axis(batches, 4, LEFT, RIGHT), _Axis(rates, 10, BOTTOM, TOP)
    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>', *_frame(across, up)]
    legend = TOP + 6
    for colour, (_, group) in zip(cycle(COLOURS), groupby(rows, lambda row: row["game"])):
        own = sorted(group, key=lambda row: row["batch"])
        first = own[0]
        lines = [(f"{first['game']} {first['unit'].removesuffix('/s')}", [row["ours"] for row in own], "none")]
        if "peer" in first:
            theirs = [row["peer"] for row in own]
            flat = [statistics.median(theirs)] * len(own)  # a peer without batches was only timed again
            lines += [(first["peer_name"], theirs if first["peer_batched"] else flat, "5 4")]
        for name, values, dashes in lines:
            points = [(across.at(row["batch"]), up.at(value)) for row, value in zip(own, values, strict=True)]
            style = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
            fill = colour if dashes == "none" else "white"
            parts += [f'<polyline points="{" ".join(f"{x},{y}" for x, y in points)}" {style}/>']
            parts += [f'<circle cx="{x}" cy="{y}" r="3" fill="{fill}" stroke="{colour}"/>' for x, y in points]
            parts += [f'<path d="M{RIGHT + 16} {legend}h24" {style}/>', _text(RIGHT + 46, legend + 4, name, "start")]
            legend += LINE
        legend += LINE // 2
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, "<title>Steps a second against batch size</title>", *parts, "</svg>\n"])


class _Axis:
    """From a power of `base` to a higher one, with the values between them."""

    def __init__(self, values: Sequence[float], base: int, start: int, end: int) -> None:
        low, high = (round(math.log(extreme(values), base), 6) for extreme in (min, max))
        self.ticks = [base**power for power in range(math.floor(low), max(math.ceil(high), math.floor(low) + 1) + 1)]
        self.start, self.end = start, end

    def at(self, value: float) -> float:
        share = math.log(value / self.ticks[0]) / math.log(self.ticks[-1] / self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


def _frame(across: _Axis, up: _Axis) -> Iterator[str]:
    for tick in across.ticks:
        yield f'<path d="M{across.at(tick)} {TOP}V{BOTTOM}" stroke="#e4e4e4"/>'
        yield _text(across.at(tick), BOTTOM + 18, f"{tick:,}")
    for tick in up.ticks:
        yield f'<path d="M{LEFT} {up.at(tick)}H{RIGHT}" stroke="#e4e4e4"/>'
        short = f"{tick // 10**6}M" if tick >= 10**6 else f"{tick // 1000}k" if tick >= 1000 else f"{tick:g}"
        yield _text(LEFT - 8, up.at(tick) + 4, short, "end")
    yield _text((LEFT + RIGHT) / 2, HEIGHT - 12, "games in a batch")
    yield f'<g transform="translate(18 {(TOP + BOTTOM) / 2}) rotate(-90)">{_text(0, 0, "steps a second")}</g>'


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(words)}</text>'
