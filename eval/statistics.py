"""95% intervals."""

import math
from typing import TypedDict

import numpy as np

CONFIDENCE = 0.95


class Estimate(TypedDict):
    mean: float
    low: float | None  # None where one game gives no interval
    high: float | None


def estimate(values: np.ndarray, deals: np.ndarray | None = None) -> Estimate:
    """Wilson's interval for booleans, which holds up near 0% and 100%, and Student's for numbers. NaNs are left out.

    Values of the same deal are not independent, so the interval counts deals.
    """
    given = ~np.isnan(values)
    values, deals = values[given], (np.arange(len(values)) if deals is None else deals)[given]
    _, members, sizes = np.unique(deals, return_inverse=True, return_counts=True)
    count, mean = len(sizes), float(np.mean(values, dtype=np.float64))
    if values.dtype == bool:  # as if a deal's values always agreed, which can only widen it
        pull = _quantile(math.inf) ** 2 / count
        centre, margin = (mean + pull / 2) / (1 + pull), math.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
        return Estimate(mean=mean, low=centre - margin if mean else 0.0, high=centre + margin if mean < 1 else 1.0)
    if count < 2:
        return Estimate(mean=mean, low=None, high=None)
    residues = np.bincount(members, values.astype(np.float64) - mean)
    error = math.sqrt((residues**2).sum() * count / (count - 1)) / len(values)
    margin = _quantile(count - 1) * error
    return Estimate(mean=mean, low=mean - margin, high=mean + margin)


def welch(one: np.ndarray, other: np.ndarray) -> Estimate:
    """The difference of two independent samples' means, whose variances may differ."""
    mean, sizes = float(one.mean() - other.mean()), np.array([len(one), len(other)])
    if sizes.min() < 2:
        return Estimate(mean=mean, low=None, high=None)
    if not (parts := np.array([one.var(ddof=1), other.var(ddof=1)], float) / sizes).any():
        return exact(mean)
    freedom = parts.sum() ** 2 / (parts**2 / (sizes - 1)).sum()
    margin = _quantile(freedom) * math.sqrt(parts.sum())
    return Estimate(mean=mean, low=mean - margin, high=mean + margin)


def exact(value: float) -> Estimate:
    return Estimate(mean=value, low=value, high=value)


def _quantile(freedom: float) -> float:
    """Of Student's distribution, which with infinite freedom is the normal one."""
    from scipy import special  # `scipy.stats` would add seconds to the start of every command

    level = (1 + CONFIDENCE) / 2
    return float(special.ndtri(level) if math.isinf(freedom) else special.stdtrit(freedom, level))
