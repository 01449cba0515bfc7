import csv

import numpy as np
import pytest
from scipy import stats

from eval import compare
from jaxrl_games import UsageError
from tests import runs
from tests.commands import succeed
from train import api


def rows_of(a, b, known):
    groups = ({f"{name}{at}": {"reward": row} for at, row in enumerate(each)} for name, each in [("a", a), ("b", b)])
    rows = compare.summary(*groups, np.arange(len(a[0])), known)
    return {row["policy"] or row["row"]: row for row in rows}


def test_the_intervals_hold_scipys_paired_and_welch_ones_and_shared_luck_cancels():
    rng = np.random.default_rng(0)
    luck = rng.normal(0, 5, 1000)
    a, b = (
        luck + rng.normal(shift, 1, (count, 1)) + rng.normal(0, 1, (count, 1000)) for shift, count in [(0, 3), (1, 4)]
    )
    rows = rows_of(a, b, {})
    tests = {
        "games": (stats.ttest_rel(b.mean(0), a.mean(0)), 1.25),
        "runs": (stats.ttest_ind(b.mean(1), a.mean(1), equal_var=False), 1.7),  # t is 4.30 at 2, and 2.57 at 5
    }
    for over, (test, widening) in tests.items():
        row = rows[f"b - a, over {over}"]
        low, high = test.confidence_interval()
        assert row["low"] < low < high < row["high"] < row["low"] + widening * (high - low)
    assert rows["a"]["deviation"] == pytest.approx(stats.tstd(a.mean(1)))


def test_a_run_keeps_the_games_that_another_run_has_no_result_in():
    rows = rows_of(np.array([[1, 2, np.nan], [np.nan] * 3]), np.array([[np.nan, 3, 5]]), {})
    means = {name: row["mean"] for name, row in rows.items()}
    assert means == {"a0": 1.5, "a": 1.5, "b0": 4, "b": 4, "b - a, over games": 1, "b - a, over runs": 2.5}
    assert (rows["a0"]["games_needed"], rows["b - a, over runs"]["runs_needed"]) == (75, 2)
    assert "1.500 (no interval under 75 games)" in compare.to_text(list(rows.values()))


@pytest.mark.slow
def test_the_command_prints_a_table_and_writes_the_same_rows(tmp_path):
    """A Kuhn game pays at most 2, and the bots differ by about a seventh of a chip against the equilibrium."""
    flags = "--game", "kuhn", "--a", "bot:random", "--b", "bot:nash", "bot:honest", "--episodes", 4000
    table = succeed("eval.compare", *flags, "--csv", tmp_path / "rows.csv").stdout
    with (tmp_path / "rows.csv").open() as file:
        rows = {row["policy"] or row["row"]: row for row in csv.DictReader(file) if row["metric"] == "reward"}
    paired = rows["b - a, over games"]
    assert float(paired["mean"]) == pytest.approx(float(rows["b"]["mean"]) - float(rows["a"]["mean"]), abs=1e-6)
    assert float(paired["low"]) > 0 and f"{float(paired['mean']):.3f}" in table
    assert rows["b - a, over runs"]["low"] == "" == rows["a"]["deviation"] and float(rows["b"]["deviation"]) > 0


def test_runs_of_different_rules_are_not_paired(model_folder, tmp_path):
    runs.fake(tmp_path / "short", model_folder)
    with pytest.raises(UsageError, match=r"turns=2.*turns=12"):
        api.compare([tmp_path / "short"], ["bot:hold"])
