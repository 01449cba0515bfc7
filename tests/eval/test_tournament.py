import json

import numpy as np
import pytest

from eval import forecasts
from eval.evaluation import Request, evaluate
from eval.tournament import tournament
from jaxrl_games.games.protocol import Forecast
from tests.commands import refuse, succeed


def test_cross_play_and_ratings_hold_the_values_worked_out_by_hand():
    """`honest` against `bet` loses 1 with two cards and wins 2 with the king: 0. Against `random` it gets -1
    with the jack and -1/2 with the queen. The king gets 3/2 in seat 0, and 7/4 in seat 1, where it can call a bet:
    1/24 in all. `bet` gets 1/2 from `random` in seat 0, and 1/4 in seat 1."""
    names = ["bot:bet", "bot:honest", "bot:random"]
    flags = "--game", "kuhn", "--episodes", 40_000, "--json"
    report = json.loads(succeed("eval.tournament", *names, *flags).stdout)
    table = [[report["cross_play"][row][column]["mean"] for column in names] for row in names]
    np.testing.assert_allclose(table, [[0, 0, 3 / 8], [0, 0, 1 / 24], [-3 / 8, -1 / 24, 0]], atol=0.02)
    for name, expected in zip(names, [1 / 8, 1 / 72, -10 / 72], strict=True):
        rating = report["ratings"][name]
        assert rating["mean"] == pytest.approx(expected, abs=0.015) and 0 < rating["high"] - rating["low"] < 0.03
    refuse("eval.tournament", "bot:bet", "bot:bet", "--game", "kuhn", naming=["different policies"])


@pytest.mark.slow
def test_a_model_takes_part(model_folder):
    report = tournament(names := [str(model_folder), "bot:nash"], Request(names[0], "kuhn", episodes=7))
    mine, its = (report["cross_play"][row][column]["mean"] for row, column in (names, names[::-1]))
    assert report["episodes"] == 8 and mine == -its


def test_duplicate_deals_cancel_the_luck_of_the_cards():
    report = evaluate(Request("bot:bet", "kuhn", opponents="bot:bet", episodes=200))
    assert report["metrics"]["reward"] == {"mean": 0, "low": 0, "high": 0}
    assert (report["deals"], report["lowest_reward"], report["highest_reward"]) == (100, -2, 2)
    assert report["baselines"]["bot:random"]["exploitability"]["mean"] == pytest.approx(0.458, abs=1e-3)


def test_forecasts_are_scored_beside_the_base_rate():
    made = Forecast(np.arange(5) < 4, np.float32([0.9, 0.6, 0.1, 0.1, 1]), np.array([1, 0, 0, 0, 0], bool))
    summary = forecasts.summary(made, np.arange(5))
    expected = {"base_rate": 1 / 4, "brier": 0.39 / 4, "base_rate_brier": 3 / 16, "brier_gain": 0.09, "accuracy": 3 / 4}
    assert {name: summary[name]["mean"] for name in expected} == pytest.approx(expected)
    bins = [list(each.values()) for each in summary["calibration"]]
    np.testing.assert_allclose(bins, [[2, 0.1, 0], [1, 0.6, 0], [1, 0.9, 1]], atol=1e-6)
    assert forecasts.summary(made._replace(counts=np.zeros(5, bool)), np.arange(5)) is None
