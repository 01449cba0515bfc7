import math
from types import SimpleNamespace

import numpy as np
import pytest

import jaxrl_games
from eval.matches import PLAYER
from train.recipe import Stage
from train.stages import validation


def validated(monkeypatch, returns):
    """A stage of haggling that goes by the return, which a game without a deal lacks."""
    results = SimpleNamespace(
        scores={"reward": np.zeros(len(returns)), "return": np.array(returns)}, judged={PLAYER: {}}
    )
    monkeypatch.setattr(validation, "ModelPlayer", lambda *_: SimpleNamespace(use=lambda adapter: None))
    monkeypatch.setattr(validation.Referee, "play", lambda *_: results)
    stage = Stage(game="haggle", best_by="return", validation_games=len(returns))
    generator = SimpleNamespace(game=jaxrl_games.make("haggle"))
    return validation.Validator(stage, generator, None, None, seed=0)(None, 7.0)


def test_the_merit_is_the_mean_over_the_games_that_have_the_result(monkeypatch):
    figures, merit = validated(monkeypatch, [1.2, np.nan, 1.4, np.nan])
    assert merit == figures["validation/games/return"] == pytest.approx(1.3)


def test_a_checkpoint_without_the_result_has_no_merit_and_says_so(monkeypatch, capsys):
    _, merit = validated(monkeypatch, [np.nan, np.nan])
    assert math.isnan(merit) and "no validation game has a return" in capsys.readouterr().err
