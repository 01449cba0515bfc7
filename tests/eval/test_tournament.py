import json

import numpy as np
import pytest

from eval import forecasts, tables
from eval.evaluation import Request, evaluate
from eval.tournament import tournament
from jaxrl_games.games.protocol import Forecast
from jaxrl_games.policies.matchup import Matchup, MatchupOptions
from jaxrl_games.runtime import plugins
from jaxrl_games.text import forms
from tests import runs
from tests.commands import refuse, succeed
from tests.eval.coverage import PROMISED, coverage
from train.recipe import Stage


@pytest.mark.slow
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


def test_a_few_deals_that_happen_to_agree_are_not_shown_as_an_exact_value():
    """The equilibrium wins a ninth of a chip a hand from a player who always bets."""
    report = tournament(names := ["bot:nash", "bot:bet"], Request(names[0], "kuhn", episodes=1))
    cell = report["cross_play"]["bot:nash"]["bot:bet"]
    assert cell["low"] < 1 / 9 < cell["high"] and f"({cell['low']:.3f} to " in tables.tournament(report)


@pytest.mark.slow
def test_by_default_there_are_enough_games_for_an_interval_in_a_game_without_bounds(desk):
    (desk / "open.py").write_text((desk / "own_game.py").read_text().replace("result_bounds", "unstated"))
    game = plugins.named("open.py:Game")
    few, usual = (evaluate(Request("bot:random", game, **count)) for count in ({"episodes": 8}, {}))
    assert few["metrics"]["reward"]["games_needed"] == 50 and usual["metrics"]["reward"]["low"] is not None
    assert Request("").counted(50 * 7).episodes == 350 and Request("", episodes=8).counted(350).episodes == 8


def test_the_intervals_of_forecasts_cover_near_even_odds():
    rng = np.random.default_rng(0)
    rate = 0.6
    truths = {"base_rate": rate, "base_rate_brier": 0.24, "base_rate_accuracy": rate, "brier_gain": 0.24 - 0.25}

    def draw(wanted):
        made = Forecast(np.ones(150, bool), np.full(150, 0.5), rng.random(150) < rate)
        summary = forecasts.summary(made, np.arange(150))
        return {name: summary[name] for name in wanted}

    assert min(each.share for each in coverage(draw, truths).values()) >= PROMISED


@pytest.mark.slow
def test_a_model_takes_part(model_folder):
    report = tournament(names := [str(model_folder), "bot:nash"], Request(names[0], "kuhn", episodes=7))
    mine, its = (report["cross_play"][row][column]["mean"] for row, column in (names, names[::-1]))
    assert report["episodes"] == 8 and mine == -its


def test_a_policy_keeps_the_choices_that_it_was_trained_to_make(model_folder, tmp_path):
    names = [str(tmp_path / "texts"), str(tmp_path / "names")]
    runs.fake(tmp_path / "texts", model_folder)
    options = {"turns": 2, "emails": 0, "claims": "names"}
    runs.fake(tmp_path / "names", model_folder, stages=(Stage(game_options=options),))
    matchup = Matchup.of(MatchupOptions(names[0]), names)
    (first, _), (second, _) = matchup.players(names)
    assert "press_release.claim" in forms.texts(first.game.form)
    assert "press_release.claim" in forms.choices(second.player.game.form)
    assert second.game is matchup.game  # its replies reach the table in the table's form


def test_duplicate_deals_cancel_the_luck_of_the_cards():
    report = evaluate(Request("bot:bet", "kuhn", opponents="bot:bet", episodes=200))
    margin = 2 * (1 - 0.025 ** (1 / 100))  # all that is left is the allowance for a deal that was not seen
    assert report["metrics"]["reward"] == pytest.approx({"mean": 0, "low": -margin, "high": margin})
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
