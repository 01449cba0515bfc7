import shutil
import sys

import pytest

from train.recipe import Recipe, Stage
from train.run import loggers


@pytest.fixture
def logs(tmp_path, monkeypatch):
    """Gives the files that would be sent, each named after its run's id."""
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "BASE_URL": "http://127.0.0.1:9"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    yield lambda pattern="*.wandb": list(tmp_path.glob(f"wandb/offline-run-*/{pattern}"))
    sys.modules["wandb"].teardown()


def logged(out, recipe, step):
    out.mkdir(exist_ok=True)
    with loggers.opened(["wandb"], out, recipe, step - 1) as log:
        print("A line of progress", file=sys.stderr)
        log(step, {"rewards/game": 1234.5})


def test_a_run_keeps_its_id_when_resumed_and_a_new_one_in_its_place_gets_another(tmp_path, logs):
    logged(tmp_path / "run", Recipe(), 1)
    logged((tmp_path / "run").rename(tmp_path / "moved"), Recipe(remat="layers"), 2)
    assert len({log.name for log in logs()}) == 1
    assert all(b"rewards/game" in log.read_bytes() and b"1234.5" in log.read_bytes() for log in logs())
    shutil.rmtree(tmp_path / "moved")
    logged(tmp_path / "run", Recipe(), 1)
    assert len({log.name for log in logs()}) == 2


def test_no_secret_option_path_or_output_is_sent(tmp_path, logs, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train", "--game-options", "api_key=Zq81xw"])
    stage = Stage(game="/private-folder/game.py:Game", game_options={"api_key": "Zq81xw"})
    logged(tmp_path / "run", Recipe(model="/private-folder/base", stages=(stage,)), 1)
    sent = b"".join(path.read_bytes() for path in logs() + logs("files/*"))
    assert b"game.py:Game" in sent
    assert not [word for word in (b"Zq81xw", b"private-folder", b"A line of progress") if word in sent]
