"""Tests against torch and real weights. `make test-peers` runs them."""

import pytest

from jaxrl_games.policies import load_model
from models.config import LoraConfig

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def smollm2():
    return load_model(SMOLLM2, LoraConfig())
