"""A schematic map, in which two provinces share a border just where the rules say so.

Each province is given a rough place. Wherever three provinces meet, their outlines have a corner midway between them.
"""

import math
from functools import cache
from itertools import combinations

import numpy as np

from envs_jax.diplomacy.board import PROVINCES, REACHES, WITHIN
from jaxrl_games.games.svg import Point

WIDTH, HEIGHT = 800, 700
SWITZERLAND = "SWI"  # impassable, so the rules do not have it

_PLACES = """
    NAO 70 110, NWG 260 40, BAR 540 20, STP 620 120, MOS 700 230, SEV 700 370, ARM 775 520, SYR 770 630, EAS 620 670
    ION 450 690, TUN 270 670, NAF 130 660, MAO 20 450, CLY 140 110, EDI 215 135, LVP 135 190, YOR 215 210, WAL 140 265
    LON 210 280, IRI 60 265, ENG 150 335, NTH 285 190, NWY 390 85, SWE 440 150, FIN 520 100, BOT 510 180, SKA 360 145
    DEN 380 215, HEL 315 245, BAL 450 230, LVN 585 220, HOL 300 305, BEL 250 340, KIE 370 295, BER 435 305
    PRU 505 280, WAR 570 320, SIL 490 345, RUH 320 365, MUN 385 375, BOH 460 395, GAL 565 385, UKR 635 345
    PIC 195 380, BRE 120 400, PAR 185 435, BUR 265 420, GAS 150 485, MAR 240 490, SPA 110 550, SWI 325 440
    PIE 310 500, TYR 395 445, VIE 485 440, BUD 550 450, TRI 460 490, VEN 380 510, RUM 620 445, SER 545 510
    BUL 610 520, BLA 690 460, LYO 235 555, WES 180 610, TUS 310 555, ROM 345 595, APU 420 590, NAP 375 640
    TYS 280 615, ADR 450 545, ALB 505 560, GRE 540 600, AEG 600 600, CON 660 555, ANK 720 535, SMY 690 610
"""
# Clockwise around the frame: each province's stretch of it, but for the point where the next one's begins.
_RIM = """
    NAO 0 300 0 0, NWG 170 0, BAR 430 0, STP 640 0 800 0, MOS 800 170, SEV 800 310, ARM 800 460, SYR 800 590 800 700
    EAS 700 700, ION 550 700, TUN 310 700, NAF 210 700, MAO 60 700 0 700
"""
# It borders two provinces only, so it is laid along their common border.
PORTUGAL: tuple[str, list[Point]] = "POR", [(54, 502), (94, 498), (103, 535), (60, 548)]


def _read(table: str) -> dict[str, list[Point]]:
    rows = (row.split() for row in table.strip().replace("\n", ",").split(","))
    return {name: list(zip(map(int, rest[::2]), map(int, rest[1::2]), strict=True)) for name, *rest in rows}


@cache
def outlines() -> dict[str, list[Point]]:
    """Each province's corners, in the order in which they are to be drawn."""
    places, rim = _read(_PLACES), _read(_RIM)
    touching = WITHIN.T @ REACHES.any(0)
    borders = {frozenset((PROVINCES[one], PROVINCES[other])) for one, other in np.argwhere(touching)}
    borders |= {frozenset((SWITZERLAND, name)) for name in ("MAR", "BUR", "MUN", "TYR", "PIE")}
    corners: dict[str, list[Point]] = {name: [] for name in places}
    for three in combinations(places, 3):
        if all(frozenset(two) in borders for two in combinations(three, 2)):
            for name in three:
                corners[name].append(middle([places[each][0] for each in three]))
    for name, following in zip(rim, [*rim][1:] + [*rim][:1], strict=True):
        corners[name] += [*rim[name], rim[following][0]]
    return {name: _in_order(points, places[name][0]) for name, points in corners.items()} | dict([PORTUGAL])


def middle(points: list[Point]) -> Point:
    return sum(x for x, _ in points) / len(points), sum(y for _, y in points) / len(points)


def _in_order(points: list[Point], around: Point) -> list[Point]:
    x, y = middle([around, middle(points)])
    return sorted(points, key=lambda point: math.atan2(point[1] - y, point[0] - x))
