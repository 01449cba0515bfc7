"""The board on a schematic map, with the latest moves as arrows."""

import math
from collections.abc import Iterator

import numpy as np

from envs_jax.diplomacy import state as kinds
from envs_jax.diplomacy.board import CENTRE, NOBODY, PLACES, POWERS, PROVINCE_OF, PROVINCES, SEA
from envs_jax.diplomacy.state import Movement, Observation, Units
from jaxrl_games.games.diplomacy.outline import HEIGHT, SWITZERLAND, WIDTH, middle, outlines
from jaxrl_games.games.diplomacy.prompt import PHASES
from jaxrl_games.games.svg import INK, MUTED, PAPER, RED, Point, circle, line, polygon, rect, svg, text

# By power: its units, and the centres that it owns.
PAINT = ("#c9372c", "#5b3fb5", "#1f78c1", "#3d3d3d", "#1f8a4b", "#b5408f", "#a87400")
TINT = ("#f4bcb6", "#cfc4f0", "#9cc8f2", "#c4c4c4", "#b4e2c1", "#f1c2e2", "#f6e08f")
LAND, NEUTRAL, WATER, MOUNTAINS, BORDER, SEA_INK = "#f5f0e3", "#e2d5b4", "#e2eff7", "#8f8a80", "#9aa3ab", "#5f86a3"


def draw(observation: Observation) -> str:
    title = f"{PHASES[observation.phase]} {observation.year}"
    shapes = []
    for name, corners in outlines().items():
        shapes.append(polygon(corners, _ground(observation, name), stroke=BORDER, stroke_linejoin="round"))
    shapes += _arrows(observation.last)
    for province, name in enumerate(PROVINCES):
        (x, y), ink = _spot(province), SEA_INK if SEA[province] else INK
        style = {"font_weight": "bold"} if CENTRE[province] else {}
        shapes.append(text(x, y - 14, name + "•" * bool(CENTRE[province]), "middle", font_size=12, fill=ink, **style))
    shapes += [*_units(observation.units, dislodged=False), *_units(observation.dislodged, dislodged=True)]
    shapes += [text(12, 20, title, font_weight="bold", font_size=17)]
    for power, name in enumerate(POWERS):
        x, own = 12 + 113 * power, power == observation.seat
        count = f"{name.capitalize()} {(observation.owner == power).sum()}"
        shapes += [rect(x, HEIGHT + 12, 14, 14, PAINT[power], rx=3)]
        shapes += [text(x + 19, HEIGHT + 19, count, font_size=15, **({"font_weight": "bold"} if own else {}))]
    note = f"You are {POWERS[observation.seat].capitalize()}. • is a supply centre. Arrows are the last moves ordered."
    shapes.append(text(12, HEIGHT + 44, note, fill=MUTED, font_size=14))
    return svg(WIDTH, HEIGHT + 60, f"Diplomacy: {title}", shapes)


def _ground(observation: Observation, name: str) -> str:
    if name == SWITZERLAND:
        return MOUNTAINS
    if (owner := observation.owner[province := PROVINCES.index(name)]) != NOBODY:
        return TINT[owner]
    return WATER if SEA[province] else NEUTRAL if CENTRE[province] else LAND


def _spot(province: int) -> Point:
    """Where its unit stands, under its name."""
    x, y = middle(outlines()[PROVINCES[province]])
    return x, y + 7


def _units(units: Units, dislodged: bool) -> Iterator[str]:
    for province in np.flatnonzero(units.power != NOBODY).tolist():
        (x, y), paint = _spot(province), PAINT[units.power[province]]
        x, rim = x + 19 * dislodged, {"stroke": RED, "stroke_width": 3} if dislodged else {"stroke": PAPER}
        y += 2
        coast = PLACES[units.place[province]][4:].lower()
        if units.fleet[province]:
            half = 17 if coast else 12
            yield rect(x - half, y - 8, 2 * half, 16, paint, rx=3, **rim)
        else:
            yield circle(x, y, 9.5, paint, **rim)
        letter = f"F {coast}".strip() if units.fleet[province] else "A"
        yield text(x, y, letter, "middle", fill=PAPER, font_weight="bold", font_size=12)


def _arrows(last: Movement) -> Iterator[str]:
    moved = (last.units.power != NOBODY) & np.isin(last.orders.kind, (kinds.MOVE, kinds.MOVE_VIA))
    for province in np.flatnonzero(moved).tolist():
        start, end = (complex(*_spot(at)) for at in (province, PROVINCE_OF[last.orders.target[province]]))
        way, paint = (end - start) / abs(end - start), PAINT[last.units.power[province]]
        tip = end - 12 * way
        wings = [tip - 10 * way * complex(math.cos(turn), math.sin(turn)) for turn in (-0.45, 0.45)]
        yield line([(at.real, at.imag) for at in (start, tip - 8 * way)], paint, 2, opacity=0.6)
        yield polygon([(at.real, at.imag) for at in (tip, *wings)], paint, opacity=0.6)
