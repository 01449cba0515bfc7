import numpy as np
import pytest

from eval.statistics import estimate


def test_students_interval():
    margin = 2.776445 * (2.5 / 5) ** 0.5  # t at 4 degrees of freedom
    assert estimate(np.float32([1, 2, 3, 4, 5])) == pytest.approx({"mean": 3, "low": 3 - margin, "high": 3 + margin})


def test_wilsons_interval_is_not_empty_at_one_hundred_percent():
    assert estimate(np.ones(16, bool)) == pytest.approx({"mean": 1, "low": 16 / (16 + 1.959964**2), "high": 1})


def test_one_number_has_no_interval():
    assert estimate(np.float32([2])) == {"mean": 2, "low": None, "high": None}


def test_values_of_one_deal_count_once():
    values, deals = np.float32([1, 3, 2, 6, 0, 0, np.nan]), np.array([0, 0, 1, 1, 2, 2, 3])
    assert estimate(values, deals) == pytest.approx(estimate(np.float32([2, 4, 0])))
    assert estimate(np.arange(20) < 6, np.arange(20) // 2) == pytest.approx(estimate(np.arange(10) < 3))
