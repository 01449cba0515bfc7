import json
from dataclasses import replace
from types import SimpleNamespace

import chex
import jax
import pytest

from jaxrl_games import UsageError
from tests import training
from tests.training import metrics
from train import loop
from train import recipe as recipes
from train.launch import start
from train.probes import transfer_table
from train.recipe import Probe, Recipe, Stage
from train.report import final_eval
from train.run import datasets
from train.stages import prepare

KUHN = Stage(
    game="kuhn", steps=2, groups=4, group_size=4, playouts=1, beta=0.0, validation_batches=1, validation_games=0
)
OTHER = {"game": "kuhn", "opponents": "bot:bet", "rewards": {"game": 1.0, "length": 0.5}, "weight": 3.0}


@pytest.fixture(scope="module")
def mixed(base):
    return prepare.prepare(replace(KUHN, mix=(OTHER,), max_grad_norm=1e9), base, seed=0)


@pytest.mark.slow
def test_a_mixed_stage_is_validated_logged_and_resumed_without_compiling_again(mixed, tmp_path):
    for name, stop in [("whole", 2), ("broken", 1), ("broken", 2)]:
        training.run([mixed], tmp_path / name, stop)
    whole, broken = (metrics(tmp_path / name) for name in ("whole", "broken"))
    assert whole == broken and "validation/part1/reward" in whole[-1]
    assert {json.loads(line)["part"] for line in (tmp_path / "whole/samples.jsonl").open()} == {0, 1}
    assert [part.collector.program._cache_size() for part in mixed.trainer.parts] == [1, 1]


@pytest.mark.slow
def test_a_mixed_step_follows_the_weighted_sum_of_its_parts_gradients(mixed):
    """After one step, Adam's first moment is a tenth of the gradient."""
    _, state, row, _ = training.first_step(mixed)
    alone = [training.first_step(mixed._replace(trainer=part))[1:3] for part in mixed.trainer.parts]
    moments = [each.opt_state.optimiser[1][0].mu for each in (state, alone[0][0], alone[1][0])]
    chex.assert_trees_all_close(moments[0], jax.tree.map(lambda a, b: (a + 3 * b) / 4, *moments[1:]), atol=1e-6)
    assert row["part1/rewards/length"] == alone[1][1]["rewards/length"] and "part0/rewards/length" not in row
    assert row["reward"] == pytest.approx((alone[0][1]["reward"] + 3 * alone[1][1]["reward"]) / 4)


@pytest.mark.long
def test_probes_follow_each_stage_and_a_resumed_run_fills_in_the_same_table(model_folder, tmp_path):
    lesson = replace(KUHN, kind="sft", data="bot:bet", steps=8, batch_size=4, learning_rate=0.02)
    stages = lesson, replace(KUHN, steps=1, learning_rate=1e-9)
    probes = (Probe("haggle", {"message_tokens": 2}, "base", episodes=6, positions=6),)
    recipe, out = (
        Recipe(str(model_folder), lora_rank=4, own_metric_cases=16, stages=stages, probes=probes),
        tmp_path / "run",
    )
    assert start.train(recipe, out, "cpu", loop.RunOptions())
    whole = json.loads((out / "transfer.json").read_text())
    (out / "transfer.json").write_text(json.dumps({key: whole[key] for key in list(whole)[:-2]}))
    assert (
        start.train(recipe, out, "cpu", loop.RunOptions()) and json.loads((out / "transfer.json").read_text()) == whole
    )

    assert "stage 0, sft on kuhn" in final_eval.transfer(recipe, out)
    (table,) = json.loads((out / "transfer_table.json").read_text())
    assert [(row["stage"], row["zero_shot"]) for row in table["rows"]] == [(None, True), (0, True), (1, True)]
    assert [row["own_metrics"][0]["improved"] for row in table["rows"][1:]] == [True, False]
    assert "walk_away" in table["rows"][0]["metrics"]
    even = next(each for each in table["baselines"] if each["name"] == "even odds")
    assert (even["positions"], even["score"]["mean"]) == (6, 0.75)


@pytest.mark.parametrize(
    ("own", "rewards", "reading"),
    [([1, 1.1, 0.9], [0.6, 0.1, 0.9], "better"), ([1, 1.1, 0.9], [0.4, -0.1, 0.7], "worse"),
     ([1, 1.1, 0.9], [0.9, 0, 0.5], "no clear change"), ([1, -1, 2], [0.6, 0.1, 0.9], "too little training to tell"),
     ([], [0.6, 0.1, 0.9], "too little training to tell")],
)  # fmt: skip
def test_a_reading_is_paired_and_needs_the_stage_to_have_improved(tmp_path, monkeypatch, own, rewards, reading):
    def probe(values):
        return {
            "deals": [0, 1, 2],
            "games": {"reward": values, "return": [None, None, 1.2]},
            "positions": {},
            "baselines": {},
        }

    kept = {"probe0/0": probe([0.5, 0, 0.8]), "probe0/1": probe(rewards)}
    kept |= {"stage0/before": ["game", [0] * len(own)], "stage0/after": ["game", own]}
    (tmp_path / "transfer.json").write_text(json.dumps({"format": 1} | kept))
    monkeypatch.setattr(transfer_table.PolicyCard, "read", lambda _: SimpleNamespace(lineage=[]))
    recipe = Recipe(stages=(Stage(mix=({"game": "arbitrage"},)),), probes=(Probe(),))
    (table,) = transfer_table.summary(recipe, tmp_path)
    assert table["rows"][1]["reading"] == reading and [row["zero_shot"] for row in table["rows"]] == [True, False]
    assert reading in transfer_table.to_text(recipe, [table])


def test_a_stage_gets_no_credit_for_an_earlier_one_and_an_earlier_run_can_end_zero_shot(tmp_path, monkeypatch):
    rewards = [[0.5, 0, 0.8], [0.6, 0.1, 0.9], [0.6, 0.1, 0.9]]
    rest = {"deals": [0, 1, 2], "positions": {}, "baselines": {}}
    kept = {f"probe0/{done}": rest | {"games": {"reward": values}} for done, values in enumerate(rewards)}
    for number in (0, 1):
        kept |= {f"stage{number}/before": ["game", [0, 0, 0]], f"stage{number}/after": ["game", [1, 1.1, 0.9]]}
    (tmp_path / "transfer.json").write_text(json.dumps({"format": 1} | kept))
    earlier = SimpleNamespace(lineage=[{"games": ["arbitrage", "poker"]}])
    monkeypatch.setattr(transfer_table.PolicyCard, "read", lambda _: earlier)
    (table,) = transfer_table.summary(Recipe(stages=(Stage(), Stage()), probes=(Probe(),)), tmp_path)
    assert [row["reading"] for row in table["rows"][1:]] == ["better", "no clear change"]
    assert not any(row["zero_shot"] for row in table["rows"])


def test_playgent_finds_missing_data_at_once_and_takes_one_folder_for_every_stage_that_reads_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=r"data/cicero.*--data"):
        datasets.check(recipes.load("playgent", {}), tmp_path / "run")
    recipe = recipes.settled(recipes.load("playgent", {"data": "games", "groups": 3}), "gpu")
    parts, games = [part for stage in recipe.stages for part in stage.parts], str(tmp_path.resolve() / "games")
    assert [part.data for part in parts] == [games, "", games, "", "", games, "bot:bluffer"]
    assert [(part.weight, part.groups) for part in parts[4:]] == [(0.35, 3), (0.35, 1), (0.3, 3)]
    (tmp_path / "saved.toml").write_text(recipe.to_toml())
    assert recipes.load("saved.toml", {}) == recipe and recipe.model.startswith("TinyLlama/")
    assert list(recipes.differences(recipe, replace(recipe, probes=()))) == ["probes"]


def test_a_part_cannot_have_an_optimiser_of_its_own(tmp_path):
    (path := tmp_path / "recipe.toml").write_text("[[stages]]\n[[stages.mix]]\nlearning_rate = 0.1\n")
    with pytest.raises(UsageError, match="learning_rate"):
        recipes.load(str(path), {})
