import math

import pytest

import jaxrl_games
from eval import bounds
from eval.statistics import Bounds


@pytest.mark.parametrize(
    ("name", "options", "result", "ends"),
    [("kuhn", {}, "reward", (-2, 2)), ("poker", {"players": 6, "stack": 50}, "reward", (-50, 250)),
     ("hanabi", {}, "fireworks", (0, 25)), ("hanabi", {}, "total", (0, 2)), ("diplomacy", {}, "centres", (0, 34)),
     ("haggle", {}, "return", (1, 100 / 59.5)), ("arbitrage", {}, "multiple", (7 / 20, 329 / 20))],
)  # fmt: skip
def test_the_bounds_are_those_of_the_rules(name, options, result, ends):
    assert bounds.of_game(jaxrl_games.make(name, **options))[result][:2] == pytest.approx(ends)


def test_a_weighted_sum_has_the_bounds_of_its_terms():
    known = {"score": Bounds(0, 1), "chips": Bounds(-2, 4), "income": Bounds(swing=3)}
    assert bounds.of_sum({"score": 2, "chips": -1, "income": 0}, known) == (-4, 4, 0)
    assert bounds.of_sum({"score": 1, "income": -2}, known) == (-math.inf, math.inf, 6)
