"""Scoring the probabilities that replies gave, beside the best constant one."""

from collections.abc import Callable

import numpy as np

from eval.statistics import Bounds, Estimate, estimate, paired
from jaxrl_games.games.protocol import Forecast

BINS = 5
# Fitting the base rate to the same cases hides some of their spread, so the unseen case is always put at a bound.
CHANCE = Bounds(0, 1, swing=1)


def summary(made: Forecast, deals: np.ndarray) -> dict[str, object] | None:
    """`deals` says which deal each forecast comes from: those of one deal are not independent.

    The base rate is that of these very forecasts, so no constant could have scored better.
    """
    if not made.counts.any():
        return None
    chance, outcome, deals = (np.asarray(x[made.counts], float) for x in (made.chance, made.outcome, deals))
    rate = outcome.mean()
    brier, base_brier = (chance - outcome) ** 2, (rate - outcome) ** 2
    right = np.where(chance == 0.5, 0.5, (chance > 0.5) == outcome)
    base_rate = estimate(outcome, deals, CHANCE)
    estimates = {
        "base_rate": base_rate,
        "brier": estimate(brier, deals, CHANCE),
        "base_rate_brier": _of_base_rate(base_rate, lambda each: each * (1 - each)),
        "brier_gain": paired(base_brier, brier, deals, CHANCE),
        "accuracy": estimate(right, deals, CHANCE),
        "base_rate_accuracy": _of_base_rate(base_rate, lambda each: max(each, 1 - each)),
    }
    bins = np.minimum((chance * BINS + 1e-4).astype(int), BINS - 1)
    calibration = [
        {"count": int(inside.sum()), "forecast": chance[inside].mean(), "frequency": outcome[inside].mean()}
        for inside in (bins == each for each in np.unique(bins))
    ]
    return {"count": len(chance), **estimates, "calibration": calibration}


def _of_base_rate(rate: Estimate, score: Callable[[float], float]) -> Estimate:
    """The range of a score that depends on the base rate alone, and turns at one half, over that rate's interval."""
    low, high = rate["low"], rate["high"]
    assert low is not None and high is not None  # a result with bounds always has an interval
    scores = [score(each) for each in (low, high, min(max(0.5, low), high))]
    return Estimate(mean=score(rate["mean"]), low=min(scores), high=max(scores))
