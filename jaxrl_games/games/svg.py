"""SVG shapes as strings, with all text escaped. They use no style sheet, so a picture looks the same on any page."""

import math
from collections.abc import Iterable
from html import escape
from typing import SupportsInt

INK = "#1f2933"
MUTED = "#66727f"
FAINT = "#dde2e8"
PAPER = "#ffffff"
BLUE = "#2563c9"
ORANGE = "#d9730d"
GREEN = "#1f8a5b"
RED = "#c9372c"
CARD_BACK = "#55616e"

Point = tuple[float, float]


def svg(width: float, height: float, title: str, shapes: Iterable[str]) -> str:
    """A whole picture, with a shape on each line. `title` is for those who cannot see it."""
    about = _attributes(xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}", role="img")
    about += _attributes(aria_label=title, font_family="Helvetica, Arial, sans-serif", font_size=13, fill=INK)
    return "\n".join([f"<svg{about}>", rect(0, 0, width, height, PAPER), *shapes, "</svg>"])


def text(x: float, y: float, words: object, anchor: str = "start", **style: str | float) -> str:
    """`y` is the middle of the line."""
    aligned = {} if anchor == "start" else {"text_anchor": anchor}
    return f"<text{_attributes(x=x, y=y, dy='.35em', **aligned, **style)}>{_escaped(words)}</text>"


def heading(words: str) -> str:
    return text(14, 20, words, font_weight="bold", font_size=15)


def turn_of(turn: SupportsInt, turns: int) -> str:
    return "The end" if int(turn) >= turns else f"Turn {int(turn) + 1} of {turns}"


def rect(x: float, y: float, width: float, height: float, fill: str, **style: str | float) -> str:
    return _shape("rect", x=x, y=y, width=width, height=height, fill=fill, **style)


def circle(x: float, y: float, radius: float, fill: str, **style: str | float) -> str:
    return _shape("circle", cx=x, cy=y, r=radius, fill=fill, **style)


def line(points: Iterable[Point], stroke: str, width: float = 1, dashed: bool = False, **style: str | float) -> str:
    style |= {"stroke_dasharray": "5 4"} if dashed else {}
    return _shape("polyline", points=_listed(points), fill="none", stroke=stroke, stroke_width=width, **style)


def polygon(points: Iterable[Point], fill: str, **style: str | float) -> str:
    return _shape("polygon", points=_listed(points), fill=fill, **style)


def ticks(low: float, high: float, most: int = 5) -> list[float]:
    """Round values for an axis, from at or below `low` to at or above `high`."""
    span = high - low if high - low > 1e-6 * max(abs(low), abs(high)) else abs(high) or 1.0
    power = 10.0 ** math.floor(math.log10(span / most))
    step = next(power * times for times in (1, 2, 5, 10) if power * times * most >= span)
    first = math.floor(low / step)
    return [at * step for at in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _shape(tag: str, **attributes: str | float) -> str:
    return f"<{tag}{_attributes(**attributes)}/>"


def _attributes(**attributes: str | float) -> str:
    return "".join(
        f' {name.replace("_", "-")}="{_escaped(value) if isinstance(value, str) else _short(value)}"'
        for name, value in attributes.items()
    )


def _listed(points: Iterable[Point]) -> str:
    return " ".join(f"{_short(x)},{_short(y)}" for x, y in points)


def _short(value: float) -> str:
    return f"{round(float(value), 1):g}"


def _escaped(words: object) -> str:
    """XML has no way to write most control characters."""
    return escape("".join(char if char.isprintable() else " " for char in str(words)))
