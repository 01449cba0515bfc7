import shutil
import threading

import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_games import UsageError
from jaxrl_games.policies import scores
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


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """Step 2 is the best, and step 4 the latest."""
    run = tmp_path_factory.mktemp("two")
    writer = Checkpoints(run, writable=True)
    writer.save(2, 1.0, adapter=tree(2))
    writer.save(4, 0.0, adapter=tree(4))
    return run


@pytest.fixture
def run(two, tmp_path):
    return shutil.copytree(two, tmp_path / "run")


def test_a_lost_best_checkpoint_is_announced_until_a_better_one_is_saved(run, capsys):
    shutil.rmtree(run / "checkpoints" / "2")
    assert Checkpoints(run).find("latest") == 4 and not capsys.readouterr().err
    assert Checkpoints(run).find("best") == 4
    assert "lost its checkpoint 'best', step 2. Step 4 is used instead" in capsys.readouterr().err

    writer = Checkpoints(run, writable=True)
    writer.save(6, 0.5, adapter=tree(6))
    assert writer.find("best") == 6 and "step 2. Step 6 is used" in capsys.readouterr().err
    writer.save(8, 2.0, adapter=tree(8))
    assert writer.find("best") == 8 and not capsys.readouterr().err


def test_a_lost_stage_is_not_replaced_by_an_earlier_one_in_silence(run, capsys):
    Checkpoints(run, writable=True).save(6, -5.0, 1, adapter=tree(6))
    shutil.rmtree(run / "checkpoints" / "6")
    assert Checkpoints(run).find("best") == 2 and "step 6. Step 2 is used" in capsys.readouterr().err
    with pytest.raises(UsageError, match="lost its checkpoint 'stage1', step 6"):
        Checkpoints(run).find("stage1")


@pytest.mark.parametrize("content", [b"", b'{"form', b"[]", b"\xff\x00", b'{"format": 1, "validation": "x"}'])
def test_damaged_metrics_are_named_and_the_checkpoints_still_load(run, capsys, content):
    (damaged := run / "checkpoints" / "2" / "metrics" / "metrics").write_bytes(content)
    step, items = Checkpoints(run).read("best", adapter=tree(0))
    assert (step, items["adapter"]["a.b"].tolist()) == (2, [2, 2])
    assert str(damaged) in capsys.readouterr().err


def test_a_checkpoint_whose_score_is_lost_is_neither_picked_nor_deleted(run, capsys):
    (run / "scores.json").unlink()
    (run / "checkpoints" / "2" / "metrics" / "metrics").write_bytes(b"")
    writer = Checkpoints(run, writable=True)
    writer.save(6, -1.0, adapter=tree(6))
    writer.save(8, -1.0, adapter=tree(8))
    assert (writer.find("best"), writer.find("2")) == (4, 2)
    assert "2/metrics/metrics cannot be read, so it cannot be the best" in capsys.readouterr().err


def test_scores_from_before_the_inputs_changed_pick_nothing(run):
    writer = Checkpoints(run, writable=True)
    writer.save(5, None, since=4, adapter=tree(5))
    assert writer.find("best") == writer.find("stage0") == 5
    writer.save(6, -9.0, since=4, adapter=tree(6))
    writer.save(8, -10.0, since=4, adapter=tree(8))
    assert (writer.find("best"), writer.find("stage0"), writer.find("2")) == (6, 6, 2)


def test_what_is_kept_always_holds_the_best_of_all_that_was_saved():
    generator = np.random.default_rng(0)
    for _ in range(200):
        kept = {}
        values = generator.integers(4, size=8).tolist()
        for step, value in enumerate(values, 1):
            kept[step] = scores.Score(value or None, 0)
            kept = {each: kept[each] for each in scores.worth_keeping(kept)}
        last_of_the_highest = len(values) - values[::-1].index(max(values))
        assert set(kept) == {last_of_the_highest, 8} and scores.names(kept)["best"] == last_of_the_highest


def test_a_checkpoint_that_is_replaced_while_it_is_read_gives_way_to_the_new_one(run, monkeypatch):
    restore = Checkpoints.restore

    def overtaken(self, step, **like):
        if step == 2:
            Checkpoints(run, writable=True).save(6, 5.0, adapter=tree(6))
        return restore(self, step, **like)

    monkeypatch.setattr(Checkpoints, "restore", overtaken)
    step, items = Checkpoints(run).read("best", adapter=tree(0))
    assert (step, items["adapter"]["a.b"].tolist()) == (6, [6, 6])


@pytest.mark.slow
def test_a_run_that_saves_without_pause_is_always_read_whole(run, capsys):
    writer = Checkpoints(run, writable=True)
    saving = threading.Thread(target=lambda: [writer.save(n, n, adapter=tree(n)) for n in range(5, 100)])
    saving.start()
    seen = set()
    while saving.is_alive():
        step, items = Checkpoints(run).read("best", adapter=tree(0))
        assert items["adapter"]["a.b"].tolist() == [step, step]
        seen.add(step)
    assert len(seen) > 5 and "warning" not in capsys.readouterr().err
