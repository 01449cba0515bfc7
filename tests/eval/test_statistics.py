import math

import numpy as np
import pytest
from scipy import stats

from eval import tables
from eval.statistics import SHARE, UNKNOWN, Bounds, estimate, mean, paired, unpaired
from tests.eval.coverage import PROMISED, coverage

POKER = Bounds(-100, 100)


@pytest.mark.parametrize(("hits", "games"), [(0, 16), (1, 8), (6, 20), (16, 16), (3, 1000), (500, 1000)])
def test_a_rate_has_clopper_and_pearsons_interval(hits, games):
    found = estimate(np.arange(games) < hits)
    assert (found["low"], found["high"]) == pytest.approx(tuple(stats.binomtest(hits, games).proportion_ci()))


def test_the_ends_are_near_those_of_drawing_the_weights():
    rng = np.random.default_rng(0)
    values = rng.beta(2, 5, 30)
    weights = rng.dirichlet(np.ones(31), 20_000)
    low = np.quantile(weights @ np.append(values, 0), 0.025)
    high = np.quantile(weights @ np.append(values, 1), 0.975)
    found = estimate(values, bounds=SHARE)
    assert (found["low"], found["high"]) == pytest.approx((low, high), abs=0.06 * (high - low))


def test_equal_results_allow_for_the_games_that_were_not_seen():
    """A result with a chance over 1 - 0.025^(1/16) would have shown in 16 games, 39 times in 40."""
    margin = 100 * (1 - 0.025 ** (1 / 16))
    assert estimate(np.zeros(16), bounds=POKER) == pytest.approx({"mean": 0, "low": -margin, "high": margin})


@pytest.mark.parametrize(
    ("values", "needed"),
    [([2], 50), (range(49), 50), ([1, 2, np.nan, np.nan], 100), ([3] * 60, 120), ([0.1, 0.1 + 1e-8] * 30, 120)],
)
def test_an_unbounded_result_says_how_many_games_it_needs(values, needed):
    found = estimate(np.array(values, float))
    assert (found["low"], found["high"], found["games_needed"]) == (None, None, needed)
    assert tables.cell(found, rate=False).endswith(f"(no interval under {needed} games)")


def test_the_games_that_are_needed_are_enough():
    rewards = np.random.default_rng(0).normal(size=1000)
    deals = np.arange(1000) // 7
    needed = estimate(rewards[:14], deals[:14])["games_needed"]
    assert needed == 350 and estimate(rewards[:needed], deals[:needed])["low"] is not None


def test_bounds_that_the_results_break_are_not_believed():
    assert estimate(np.array([0.0, 1, 5]), bounds=SHARE)["low"] is None


def test_values_of_one_deal_count_once():
    values, deals = np.float32([1, 3, 2, 6, 0, 0, np.nan]), np.array([0, 0, 1, 1, 2, 2, 3])
    assert estimate(values, deals, POKER) == pytest.approx(estimate(np.float32([2, 4, 0]), bounds=POKER))
    assert estimate(np.arange(20) < 6, np.arange(20) // 2) == pytest.approx(estimate(np.arange(10) < 3))


def test_a_missing_result_is_left_out():
    assert mean(np.array([1, np.nan, 2, np.inf])) == 1.5 and math.isnan(mean(np.array([np.nan])))
    assert paired(np.array([3, np.nan, 5]), np.array([1, 1, np.nan]), None, POKER)["mean"] == 2


def test_a_large_sample_has_nearly_students_interval():
    values = np.random.default_rng(0).normal(size=1000)
    usual = np.diff(stats.ttest_1samp(values, 0).confidence_interval())
    for known in (UNKNOWN, POKER):
        found = estimate(values, bounds=known)
        assert 1 < (found["high"] - found["low"]) / usual < 1.25


def test_runs_are_compared_with_the_freedom_of_the_smaller_group():
    margin = 12.7062 * math.sqrt(2 / 2 + 1 / 3)  # t at 1 degree of freedom
    found = unpaired(np.array([4.0, 6]), np.array([1.0, 2, 3]))
    assert found == pytest.approx({"mean": 3, "low": 3 - margin, "high": 3 + margin}, abs=1e-3)
    assert unpaired(np.ones(2), np.zeros(2)) == {"mean": 1, "low": None, "high": None, "runs_needed": 3}


def test_a_narrow_interval_is_not_rounded_away():
    assert tables.cell({"mean": 12.131, "low": 12.1302, "high": 12.1318}, rate=False) == "12.131 (12.130 to 12.132)"


def _pools():
    rng = np.random.default_rng(1)
    size = 20_000
    rare = rng.random(size) < 0.02
    yield "a rare win", rare, SHARE
    yield "blinds and a rare all-in", np.where(rare, 100, rng.choice([-1, -0.5, 0.5, 1], size)), POKER
    yield "a steady income and a rare lost prize", rng.normal(8, 0.02, size) - 3 * rare, Bounds(swing=3)
    yield "mostly missing", np.where(rng.random(size) < 0.1, 1 + rng.beta(1, 8, size), np.nan), Bounds(1, 2)
    yield "skewed, without bounds", rng.lognormal(size=size), UNKNOWN
    yield "a very rare loss, without bounds", np.where(rng.random(size) < 0.003, -1.0, 1.0), UNKNOWN


@pytest.mark.parametrize("games", [8, 16, 100, 1000])
def test_intervals_cover_awkward_results(games):
    rng = np.random.default_rng(games)
    pools = {name: (pool, known) for name, pool, known in _pools()}

    def draw(wanted):
        return {name: estimate(rng.choice(pools[name][0], games), bounds=pools[name][1]) for name in sorted(wanted)}

    found = coverage(draw, {name: np.nanmean(pool) for name, (pool, _) in pools.items()})
    assert len(found) == (6 if games >= 100 else 4)
    assert not {name: each for name, each in found.items() if each.share < PROMISED}


def test_intervals_cover_when_a_games_cases_agree_and_games_differ_in_length():
    rng = np.random.default_rng(2)
    lengths = rng.integers(1, 40, 5000)
    chances = rng.beta(0.3, 0.3, 5000) ** (lengths / 20)

    def draw(wanted):
        games = rng.integers(5000, size=12)
        deals = np.repeat(np.arange(12), lengths[games])
        return {"valid": estimate(rng.random(len(deals)) < chances[games][deals], deals)}

    assert coverage(draw, {"valid": np.average(chances, weights=lengths)})["valid"].share >= PROMISED
