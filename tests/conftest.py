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
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="jaxrl-state-")  # where exports keep their whole cards
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"  # lowering is quicker without each line's origin
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
if not os.environ.get("JAXRL_TEST_PEERS"):
    os.environ["HF_HUB_OFFLINE"] = "1"
    collect_ignore = ["peers"]

import pytest

import jaxrl_games
from jaxrl_games.runtime import cli, plugins
from models.config import LoraConfig
from tests import tiny, training
from tests.platforms.processes import RECIPE
from train.stages import prepare

gc.set_threshold(cli.GC_THRESHOLD)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # `slow(but=[...])` leaves the cases with one of those words in their ids in `make test`.
        slow = item.get_closest_marker("slow")
        if slow and any(word in item.name.partition("[")[2] for word in slow.kwargs.get("but", [])):
            item.own_markers.remove(slow)
        # Tests that share compiled programs run in one process: those of a file, and all that use `quick`.
        item.add_marker(pytest.mark.xdist_group("quick" if "quick" in item.fixturenames else str(item.path.stem)))
    items.sort(key=lambda item: not item.nodeid.startswith(("tests/train", "tests/jaxrl_games")))  # the longest first


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def base(model_folder):
    return tiny.load(str(model_folder), LoraConfig(rank=4, alpha=6.0))


@pytest.fixture(scope="session")
def game():
    return jaxrl_games.make("boardroom", message_tokens=6)


@pytest.fixture(scope="session")
def quick(base):
    """A prepared stage of GRPO for the tests of the loop, which is compiled once for them all."""
    return prepare.prepare(training.QUICK, base, seed=0)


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
