"""A Gemma 4 E2B with a seventh of its layers, compiled for an H100 and held to a seventh of the whole model's budgets.

The weights' bytes are worked out by hand from the config. `make test-compile` installs the compiler and runs this.
"""

import json
import re

import pytest

from models import has_cuda_plugin, presets
from tests.commands import succeed
from tests.platforms.hlo import Program

SLIDING, FULL = "sliding_attention", "full_attention"
CONFIG = presets.CONFIGS[presets.GEMMA] | {
    "num_hidden_layers": 5,
    "num_kv_shared_layers": 3,
    "layer_types": [SLIDING, FULL, SLIDING, SLIDING, FULL],
    "vocab_size": 32768,
    "vocab_size_per_layer_input": 32768,
}
# In rows of 1,536 values: queries and output, keys and values, the MLP, and the three of the per-layer input.
LOWER = (2 * 8 + 2) * (256 + 512) + 2 * (3 * 6144 + 3 * 256)
UPPER = 2 * 8 * (256 + 256 + 512) + 3 * (3 * 12288 + 3 * 256)
ROW = 1536 * 2
WEIGHTS = (LOWER + UPPER + 32768) * ROW

pytestmark = pytest.mark.skipif(not has_cuda_plugin(), reason="the compile extra is not installed")


def compiled(folder, *flags):
    (folder / "config.json").write_text(json.dumps(CONFIG))
    flags = "--model", "config.json", "--groups", 1, "--group-size", 8, "--beta", 0.1, *flags
    flags = *flags, "--dry-run", "--hardware", "h100", "--compile", "hlo"
    said = succeed("train", *flags, cwd=folder, env={"XLA_FLAGS": ""}).stdout
    return said, {path.stem: Program(path.read_text()) for path in (folder / "hlo").iterdir()}


def test_a_free_step_keeps_to_its_budgets(tmp_path):
    said, programs = compiled(tmp_path, "--decoding", "free", "--free-tokens", 122)
    (token,) = programs["collect"].loops("sample")
    print(token, update := programs["update"].cost())
    assert programs.keys() == {"collect", "value", "rules", "update"}
    assert token["kernels"] <= 1500 / 7 + 50 and token["waits"] == 0
    assert WEIGHTS < token["bytes"] <= WEIGHTS * 5.8 / 4.6
    assert 3 * WEIGHTS < update["bytes"] <= 200e9 / 7
    assert programs["rules"].cost()["kernels"] < token["kernels"], "the rules pass through two layers of the five"
    peak, estimate = map(float, re.search(r"peak is ([\d.]+) GiB, and our estimate ([\d.]+)", said).groups())
    assert peak <= estimate


@pytest.mark.slow
def test_a_token_inside_a_form_reads_int8_weights_as_they_are(tmp_path):
    (token,) = compiled(tmp_path, "--quantize", "int8")[1]["collect"].loops("sample")
    print(token)
    assert token["waits"] == 1 and WEIGHTS / 2 < token["bytes"] < WEIGHTS
