"""95% intervals."""

from typing import TypedDict

import numpy as np
from scipy import stats

CONFIDENCE = 0.95


class Estimate(TypedDict):
    mean: float
    low: float | None  # None where one game gives no interval
    high: float | None


def estimate(values: np.ndarray) -> Estimate:
    """Wilson's interval for booleans, which holds up near 0% and 100%, and Student's for numbers."""
    count, mean = len(values), float(np.mean(values, dtype=np.float64))
    if values.dtype == bool:
        low, high = stats.binomtest(int(values.sum()), count).proportion_ci(CONFIDENCE, method="wilson")
        return Estimate(mean=mean, low=float(low), high=float(high))
    if count < 2:
        return Estimate(mean=mean, low=None, high=None)
    margin = float(stats.t.ppf((1 + CONFIDENCE) / 2, count - 1) * stats.sem(values.astype(np.float64)))
    return Estimate(mean=mean, low=mean - margin, high=mean + margin)
