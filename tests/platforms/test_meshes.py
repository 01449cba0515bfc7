"""No result depends on the mesh, the waves or the layout."""

import pickle

import chex
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_games.generation.data_parallel import BatchPartition
from models import ModelError, presets, sharding
from models.families import from_hugging_face
from models.hardware import GIB
from tests.commands import succeed
from tests.platforms.processes import full_size

ALONE = "1,1,1,0"
long = pytest.mark.long


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "cases"),
    [
        ("fork", ["2,2,2,4", "2,2,1,0:gpu"]),
        pytest.param("fork", ["8,1,1,0", "1,8,1,0", "1,1,8,0", "4,1,2,0", "1,1,1,3", "2,2,2,4:gpu"], marks=long),
        pytest.param("episode", ["8,1,1,0", "2,2,2,3"], marks=long),
        pytest.param("sft", ["8,1,1,0", "2,2,2,8", "4,2,1,0:gpu"], marks=long),
    ],
)
def test_every_mesh_gives_the_samples_and_the_gradient_of_one_device(model_folder, tmp_path, kind, cases):
    out = tmp_path / "found.pickle"
    succeed("tests.platforms.meshes", model_folder, kind, out, ALONE, *cases, env={"JAX_NUM_CPU_DEVICES": "8"})
    found = pickle.loads(out.read_bytes())
    alone = found.pop(ALONE)
    largest = max(np.abs(each).max() for each in alone["gradient"].values())
    assert largest > 1e-3
    for case, spread in found.items():
        np.testing.assert_array_equal(spread["tokens"], alone["tokens"], case)
        chex.assert_trees_all_close(spread["gradient"], alone["gradient"], atol=1e-4 * largest)
        chex.assert_trees_all_close(spread["metrics"], alone["metrics"], rtol=1e-3, atol=1e-5)
        assert spread["replies"] == alone["replies"] and spread["compilations"] == 1
        _, fsdp, tensor, _ = map(int, case.partition(":")[0].split(","))
        if tensor <= 4:  # the tiny vocabulary does not divide by 8
            assert spread["weights"] == pytest.approx(alone["weights"] / fsdp / tensor, rel=0.02)


@pytest.mark.slow
def test_rows_come_back_in_order_and_no_wave_is_too_large():
    rng = np.random.default_rng(0)
    for groups, size, shards, most in rng.integers([1, 1, 1, 0], [9, 13, 9, 20], (25, 4)).tolist():
        spread, rows = BatchPartition.of(groups, size, shards, most), np.arange(groups * size) + 1
        parts = np.asarray(spread.by_row(jnp.asarray(rows)))
        assert len(parts) % shards == 0 and parts.shape[1] <= (most or groups * size)
        np.testing.assert_array_equal(spread.joined(parts), rows)
        owners = np.repeat(spread.by_group(np.arange(groups) + 1), size // spread.cuts, axis=1)
        np.testing.assert_array_equal(owners, -(-parts // size))


def test_one_group_is_cut_over_the_shards_and_whole_groups_are_not():
    assert BatchPartition.of(1, 16, 8, 0) == BatchPartition(groups=1, size=16, cuts=8, shards=8, waves=1, units=1)
    assert BatchPartition.of(64, 8, 4, 32) == BatchPartition(groups=64, size=8, cuts=1, shards=4, waves=4, units=4)


def test_weights_are_copied_if_small_and_else_split_by_tensor_first():
    qwen = from_hugging_face(presets.CONFIGS["Qwen/Qwen3-8B"])
    assert sharding.choose(qwen, 16 * GIB, 8, 80 * GIB, {}) == (8, 1, 1)
    assert sharding.choose(qwen, 16 * GIB, 16, 16 * GIB, {}) == (4, 1, 4)
    assert sharding.choose(qwen, 128 * GIB, 64, 16 * GIB, {}) == (2, 4, 8)
    assert sharding.choose(qwen, 16 * GIB, 8, 80 * GIB, {"fsdp": 2}) == (4, 2, 1)
    with pytest.raises(ModelError, match="needs 6 devices, and there are 8"):
        sharding.choose(qwen, 16 * GIB, 8, 80 * GIB, {"tensor": 3})


@long
@pytest.mark.parametrize("mesh", ["fsdp=8", "tensor=8"])
def test_no_device_gathers_all_the_weights(mesh):
    """XLA's own account of the real step of TinyLlama, whose 1.1 billion weights take 4.4 GB."""
    keys = "model=TinyLlama/TinyLlama-1.1B-Chat-v1.0", "dtype=float32", "group_size=2", "micro_batch_tokens=32"
    found = full_size("compile", f"v5e-8:{mesh}", 8, "kuhn", "groups=1", *keys)
    assert max(found["xla"]) < 4.4e9 / 3
