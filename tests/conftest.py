import gc
import os
import tempfile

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
from jaxrl_games import cli
from jaxrl_games.policies import load_model
from models.config import LoraConfig
from tests import tiny

gc.set_threshold(cli.GC_THRESHOLD)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def base(model_folder):
    return load_model(str(model_folder), LoraConfig(rank=4, alpha=6.0))


@pytest.fixture(scope="session")
def game():
    return jaxrl_games.make("boardroom", message_tokens=6)
