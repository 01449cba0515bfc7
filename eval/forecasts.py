"""Scoring the probabilities that replies gave, beside the best constant one."""

import numpy as np

from eval.statistics import estimate
from jaxrl_games.games.protocol import Forecast

BINS = 5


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
    scores = {"base_rate": outcome, "brier": brier, "base_rate_brier": base_brier, "brier_gain": base_brier - brier}
    scores |= {"accuracy": right, "base_rate_accuracy": (outcome == (rate > 0.5)).astype(float)}
    bins = np.minimum((chance * BINS + 1e-4).astype(int), BINS - 1)
    calibration = [
        {"count": int(inside.sum()), "forecast": chance[inside].mean(), "frequency": outcome[inside].mean()}
        for inside in (bins == each for each in np.unique(bins))
    ]
    estimates = {name: estimate(values, deals) for name, values in scores.items()}
    return {"count": len(chance), **estimates, "calibration": calibration}
