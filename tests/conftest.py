import gc
import os
import shutil
import tempfile
from pathlib import Path

# Before JAX and the hub client are imported. Subprocesses inherit these.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["TRANSFORMERS_VERBOSITY"] = "error"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", tempfile.mkdtemp(prefix="jaxrl-tests-"))
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
if not os.environ.get("JAXRL_TEST_PEERS"):
    os.environ["HF_HUB_OFFLINE"] = "1"
    collect_ignore = ["peers"]

import pytest

import jaxrl_games
from jaxrl_games.runtime import cli, plugins
from models.config import LoraConfig
from tests import tiny
from tests.platforms.processes import RECIPE

gc.set_threshold(cli.GC_THRESHOLD)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def base(model_folder):
    return tiny.load(str(model_folder), LoraConfig(rank=4, alpha=6.0))


@pytest.fixture(scope="session")
def game():
    return jaxrl_games.make("boardroom", message_tokens=6)


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """A working folder outside the checkout, with the examples in it, and none of them named yet."""
    folder = Path(shutil.copytree(Path(__file__).parents[1] / "examples", tmp_path / "my desk"))
    monkeypatch.chdir(folder)
    plugins.forget()
    yield folder
    plugins.forget()


@pytest.fixture(scope="session")
def flags(model_folder, tmp_path_factory):
    """For `python -m train`: a quick recipe on the tiny model."""
    (recipe := tmp_path_factory.mktemp("recipe") / "quick.toml").write_text(RECIPE)
    return "--recipe", recipe, "--model", model_folder
