import os
import subprocess
import sys

import jax
import pytest
from jaxlib import xla_client

from jaxrl_games.runtime import cli, platforms

CACHED = """
import sys, jax
from jaxrl_games.runtime import platforms
platforms.start("cpu", cache=sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
print(jax.jit(lambda x: x + 1)(1))
"""


@pytest.mark.parametrize(
    ("given", "share"),
    [({}, 0.9), ({"XLA_CLIENT_MEM_FRACTION": "0.4"}, 0.4), ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.3"}, 0.3)],
)
def test_the_users_share_of_a_cards_memory_stands(monkeypatch, given, share):
    others = {name: value for name, value in os.environ.items() if "MEM_FRACTION" not in name}
    monkeypatch.setattr(os, "environ", others | given)
    platforms.start("cpu")
    assert xla_client.generate_pjrt_gpu_plugin_options()["memory_fraction"] == share


@pytest.mark.slow
def test_a_cache_entry_that_was_cut_short_is_replaced(tmp_path):
    def compiled():
        result = subprocess.run([sys.executable, "-c", CACHED, tmp_path], capture_output=True, text=True, check=True)
        return result.stdout, "Error reading" in result.stderr

    compiled()
    (entry,) = tmp_path.glob("*lambda*-cache")
    whole = entry.stat().st_size
    os.truncate(entry, whole // 2)
    assert compiled() == ("2\n", False)
    assert entry.stat().st_size > 0.9 * whole


@pytest.mark.parametrize("allocate", [bytearray, lambda size: jax.numpy.zeros(size, "int8").block_until_ready()])
def test_a_size_beyond_the_memory_gets_a_short_error(capsys, allocate):
    with pytest.raises(SystemExit) as ended:
        cli.run(lambda: allocate(2**50))
    lines = capsys.readouterr().err.splitlines()
    assert ended.value.code == 1 and "not enough memory" in lines[0] and len(lines) <= 2
