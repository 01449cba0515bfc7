"""The training step and the loop around it, on the tiny model."""

from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_games import UsageError
from jaxrl_games.policies.checkpoints import Checkpoints
from jaxrl_games.rollouts import opponent_mix
from models import hardware
from tests import training
from tests.training import begun, metrics, saved
from train import loop
from train.algorithms.optimizer import learning_rates
from train.launch import compiling, dry_run
from train.recipe import Recipe, Stage
from train.stages import prepare

STAGE = Stage(game_options={"message_tokens": 4}, steps=6, group_size=4, playouts=8, save_every=2, validation_batches=1,
              learning_rate=1e-2, updates=2, schedule="cosine", validation_games=0,
              rewards={"game": 1.0, "length": 0.01})  # fmt: skip


@pytest.fixture(scope="module")
def prepared(quick):
    return quick


@pytest.fixture(scope="module")
def trainer(prepared):
    return prepared.trainer


def altered(monkeypatch, trainer, change):
    """Pass every collected batch through `change`."""
    program = trainer.collector.program

    def changed(*args):
        batch, *rest = program(*args)
        return jax.device_put(change(batch), trainer.backbone.replicated), *rest

    monkeypatch.setattr(trainer.collector, "program", changed)


def test_a_resumed_run_is_bit_identical_and_compiles_nothing_new(prepared, trainer, tmp_path):
    """Pitfalls 13 and 24. The broken run also loses a step and half a line after its checkpoint."""
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert training.run([prepared], whole, 6) == 6
    assert training.run([prepared], broken, 3) == 3
    with (broken / "metrics.jsonl").open("a") as file:
        file.write('{"stage": 0, "step": 4, "loss": 0}\n{"stage": 0, "st')
    training.run([prepared], broken, 6)

    chex.assert_trees_all_equal(saved(prepared, broken, 6), saved(prepared, whole, 6))
    rows = metrics(whole)
    assert metrics(broken) == rows and [row["step"] for row in rows] == [1, 2, 3, 4, 5, 6]
    assert (broken / "samples.jsonl").read_text() == (whole / "samples.jsonl").read_text()
    assert trainer.collector.program._cache_size() == trainer.update._cache_size() == 1

    _, best = max((row["validation/reward"], row["step"]) for row in rows[1::2])  # a tie goes to the later step
    assert Checkpoints(whole).find("best") == Checkpoints(broken).find("best") == best
    assert {int(path.name) for path in (whole / "checkpoints").iterdir()} == {best, 6}
    for row in rows:
        assert row["reward"] == pytest.approx(row["rewards/game"] + 0.01 * row["rewards/length"], abs=1e-5)
    assert rows[-1]["kl"] > 0 and rows[-1]["form_loss"] < rows[0]["form_loss"]


def test_a_checkpoint_names_its_arrays_as_format_1_does(prepared):
    """These are from a checkpoint of the first release, which must go on resuming."""
    names = begun(prepared)[1].stored().keys()
    assert {name.split(".")[0] for name in names} == {"step", "key", "games", "descent", "flat_in_a_row"}
    assert names >= {"games.match.earned", "games.match.said.readable", "games.seat"}
    assert names >= {"games.cast", "descent.skipped", "descent.skipped_in_a_row", "descent.optimiser.1.0.count"}


def test_a_new_opponent_changes_the_rewards_and_compiles_nothing(prepared, trainer, monkeypatch):
    """Pitfall 24."""
    rewards = set()
    for opponents in ("bot:bet", "bot:honest", "bot:nash,bot:random"):
        setup = replace(
            trainer.collector.setup, mix=opponent_mix.of(trainer.collector.setup.game.rules, opponents, {})[0]
        )
        monkeypatch.setattr(trainer.collector, "setup", setup)
        monkeypatch.setattr(trainer.collector, "on_device", jax.device_put(setup, trainer.backbone.replicated))
        rewards.add(float(training.first_step(prepared).metrics["reward"]))
    assert len(rewards) == 3 and trainer.collector.program._cache_size() == trainer.update._cache_size() == 1


def test_logs_are_not_wiped_when_the_checkpoints_are_missing(prepared, tmp_path):
    (tmp_path / "metrics.jsonl").write_text(log := '{"step": 5}\n')
    with pytest.raises(UsageError, match="checkpoints are gone"):
        training.run([prepared], tmp_path, 6)
    assert (tmp_path / "metrics.jsonl").read_text() == log


def test_a_step_takes_nothing_from_the_host_and_calls_nothing_there(prepared, trainer):
    adapter, state = training.first_step(prepared)[:2]
    with jax.transfer_guard("disallow_explicit"):
        jax.block_until_ready(trainer.step(adapter, state))
        with pytest.raises(Exception, match="Disallowed host-to-device"):
            trainer.step(adapter, state._replace(progress=state.progress._replace(step=np.int32(1))))
    collector = trainer.collector
    collect = collector.program.lower(collector.on_device, trainer.backbone, adapter, state.progress, None)
    collected = collector.collect(adapter, state.progress)
    update = trainer.update.lower(trainer.backbone, adapter, trainer.reference, state.opt_state, collected)
    for program in (collect.as_text(), update.as_text()):
        assert "stablehlo.while" in program
        assert not any(
            word in program for word in ("callback", "infeed", "outfeed", "stablehlo.send", "stablehlo.recv")
        )


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "platform"), [("gpu", "cuda"), ("tpu", "tpu")])
def test_the_same_programs_lower_for_a_gpu_and_a_tpu(model_folder, layout, platform):
    recipe = Recipe(model=str(model_folder), layout=layout, stages=(STAGE,))
    texts = {}

    def lower(name, traced):
        texts[name] = traced.lower(lowering_platforms=(platform,)).as_text()
        return traced.out_info

    compiling.trace(STAGE, dry_run.outline(recipe, hardware.present()), jax.devices(), lower)
    assert list(texts) == ["collect", "rules", "update"]
    assert all("stablehlo.while" in text for text in texts.values())


@pytest.mark.slow
def test_free_decoding_is_parsed_between_two_programs_and_fined(base):
    stage = replace(STAGE, decoding="free", free_tokens=12, updates=1, rewards={"format": 1.0})
    free = prepare.prepare(stage, base, seed=0)
    collector, (adapter, state) = free.trainer.collector, begun(free)
    branch = collector.branch.lower(collector.on_device, base.backbone, adapter, state.progress, None)
    assert "callback" not in branch.as_text()
    row = free.trainer.step(adapter, state).metrics
    assert (row["valid_replies"], row["reward"], row["frac_reward_zero_std"], row["form_loss"]) == (0, -1, 1, 0)


def test_the_same_prompt_gets_new_random_numbers_in_each_step_and_row(prepared, trainer):
    """Pitfall 28."""
    adapter, (progress, _) = begun(prepared)
    twins = jax.device_put(jax.tree.map(lambda x: jnp.stack([x[0], x[0]]), progress.games), trainer.backbone.replicated)
    one, again, two = (
        trainer.collector.collect(adapter, progress._replace(games=twins, step=progress.step + n)).batch.trees
        for n in (0, 0, 1)
    )
    np.testing.assert_array_equal(one.prompts[0, 0], two.prompts[0, 1])
    np.testing.assert_array_equal(one.replies, again.replies)
    assert (one.replies != two.replies).any() and (one.replies[0, 0] != one.replies[0, 1]).any()


def test_a_nan_gradient_is_skipped_and_counted_and_repeated_stops_the_run(prepared, trainer, tmp_path, monkeypatch):
    """Pitfall 27."""
    training.run([prepared], tmp_path, 2)
    before, earlier = saved(prepared, tmp_path, 2)
    altered(monkeypatch, trainer, lambda batch: batch._replace(terms=jax.tree.map(lambda x: x * jnp.nan, batch.terms)))
    adapter, state, row, _ = trainer.step(before, earlier)
    chex.assert_trees_all_equal(adapter, before)
    chex.assert_trees_all_equal(state.opt_state.optimiser, earlier.opt_state.optimiser)
    assert row["skipped_updates"] == trainer.stage.updates
    with pytest.raises(loop.Diverged, match="not finite"):
        training.run([prepared], tmp_path, 6)
    assert [row["grad_norm"] is None for row in metrics(tmp_path)] == [False, False, True, True, True]
    chex.assert_trees_all_equal(saved(prepared, tmp_path, Checkpoints(tmp_path).latest)[0], before)


def test_equal_rewards_are_logged_and_warned_of(prepared, trainer, tmp_path, monkeypatch, capsys):
    """Pitfall 2."""
    altered(monkeypatch, trainer, lambda batch: batch._replace(terms=jax.tree.map(lambda x: x * 0 + 0.35, batch.terms)))
    training.run([prepared], tmp_path, 4)
    assert "warning" not in capsys.readouterr().err
    training.run([prepared], tmp_path, 6)
    assert "rewards were equal" in capsys.readouterr().err
    assert all(row["frac_reward_zero_std"] == 1 for row in metrics(tmp_path))


@pytest.mark.slow
def test_a_reward_teaches_what_it_pays_for(base):
    """Paid for brevity alone, and then for length alone, the same start moves in opposite directions."""
    stage = replace(STAGE, steps=25, group_size=8, updates=1, exploration=0.0, form_weight=0.0, beta=0.0, playouts=1,
                    rewards={"length": 1.0}, schedule="constant")  # fmt: skip
    prepared, lengths = prepare.prepare(stage, base, seed=0), []
    trainer = prepared.trainer
    for sign in (1, -1):
        adapter, state = begun(prepared)
        for _ in range(stage.steps):
            collected = trainer.collector.collect(adapter, state.progress)
            batch = collected.batch._replace(terms={"length": sign * collected.batch.terms["length"]})
            adapter, state, row = trainer.update(
                base.backbone, adapter, trainer.reference, state.opt_state, collected._replace(batch=batch)
            )
        lengths.append(row["completion_length"])
    assert lengths[1] > 2 * lengths[0]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("constant", [1, 2, 3, 3, 3, 3]),
        ("linear", [1, 2, 3, 2.25, 1.5, 0.75]),
        ("cosine", [1, 2, 3, 2.5607, 1.5, 0.4393]),
    ],
)
def test_schedules(schedule, expected):
    rates = learning_rates(Stage(steps=6, warmup_steps=2, learning_rate=3.0, schedule=schedule))
    np.testing.assert_allclose([rates(step) for step in range(6)], expected, rtol=1e-3)
