"""How often intervals cover: draw samples from a pool of deals, whose mean is then the truth."""

from typing import NamedTuple

import numpy as np
from scipy import special

PROMISED = 0.92
SIZES = (8, 16, 100, 1000)
ROUND, MOST_DRAWS = 20, 3000
DOUBT = 0.01  # drawing stops once so few misses would be this unlikely at the promised coverage


class Coverage(NamedTuple):
    share: float  # of the intervals that were shown, which is never more than that of all the draws
    shown: int
    width: float  # the median


def coverage(draw, truths):
    """`draw()` gives estimates by name, for the names that it is passed. Each gets as many draws as its case needs."""
    ends = {name: [] for name in truths}
    open_names = set(truths)
    for number in range(MOST_DRAWS // ROUND):
        for _ in range(ROUND):
            for name, found in draw(open_names).items():
                if found["low"] is None:
                    assert found["high"] is None and found["games_needed"] > 0, name
                else:
                    assert found["low"] < found["high"], name
                    ends[name].append((found["low"], found["high"]))
        open_names = {name for name in open_names if _in_doubt(ends[name], truths[name]) or not number}
        if not open_names:
            break
    return {name: _summed(each, truths[name]) for name, each in ends.items() if each}


def _misses(ends, truth):
    low, high = np.transpose(ends)
    rounding = 1e-6 * (1 + abs(truth))
    return int(((truth < low - rounding) | (high + rounding < truth)).sum())


def _in_doubt(ends, truth):
    return bool(ends) and special.bdtr(_misses(ends, truth), len(ends), 1 - PROMISED) > DOUBT


def _summed(ends, truth):
    return Coverage(1 - _misses(ends, truth) / len(ends), len(ends), float(np.median(np.diff(ends))))
