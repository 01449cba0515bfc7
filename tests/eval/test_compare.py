import csv

import numpy as np
import pytest
from scipy import stats

from eval import compare
from jaxrl_games import UsageError
from tests import runs
from tests.commands import succeed
from train import api


def test_the_intervals_are_scipys_paired_and_welch_ones():
    rng = np.random.default_rng(0)
    luck = rng.normal(0, 5, 40)
    a, b = (
        luck + rng.normal(shift, 1, (count, 1)) + rng.normal(0, 1, (count, 40)) for shift, count in [(0, 3), (1, 4)]
    )
    groups = ({f"{name}{at}": {"reward": row} for at, row in enumerate(each)} for name, each in [("a", a), ("b", b)])
    rows = {row["row"]: row for row in compare.summary(*groups, np.arange(40))}
    tests = {
        "games": stats.ttest_rel(b.mean(0), a.mean(0)),
        "runs": stats.ttest_ind(b.mean(1), a.mean(1), equal_var=False),
    }
    for over, test in tests.items():
        row = rows[f"b - a, over {over}"]
        assert (row["low"], row["high"]) == pytest.approx(tuple(test.confidence_interval()))
    assert rows["a"]["deviation"] == pytest.approx(stats.tstd(a.mean(1)))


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
