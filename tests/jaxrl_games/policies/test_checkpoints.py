import jax.numpy as jnp
import pytest

from jaxrl_games import UsageError
from jaxrl_games.policies.checkpoints import Checkpoints


def tree(value):
    return {"a.b": jnp.full(2, value), "nothing": [jnp.zeros((3, 0))]}


def test_the_latest_and_the_best_are_kept_across_restarts(tmp_path):
    for step, validation in [(1, None), (2, -3.0), (3, 5.0), (4, 5.0), (5, 1.0), (6, None)]:
        Checkpoints(tmp_path, writable=True).save(step, validation, adapter=tree(step), training=tree(-step))
    checkpoints = Checkpoints(tmp_path)
    assert (checkpoints.find("best"), checkpoints.find("latest"), checkpoints.find("4")) == (4, 6, 4)
    assert sorted(path.name for path in checkpoints.folder.iterdir()) == ["4", "6"]
    assert checkpoints.restore(4, adapter=tree(0))["adapter"]["a.b"].tolist() == [4, 4]


def test_a_missing_or_damaged_checkpoint_is_a_clear_error(tmp_path):
    with pytest.raises(UsageError, match="no checkpoint yet"):
        Checkpoints(tmp_path).find("best")
    Checkpoints(tmp_path, writable=True).save(1, 0.0, adapter=tree(1))
    for file in tmp_path.glob("checkpoints/1/adapter/**/d/*"):
        file.write_bytes(b"")
    with pytest.raises(UsageError, match="Cannot read the checkpoint"):
        Checkpoints(tmp_path).restore(1, adapter=tree(0))
