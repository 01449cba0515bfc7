import json
from dataclasses import replace
from types import SimpleNamespace

import chex
import jax
import pytest

from jaxrl_games import UsageError
from tests import training
from tests.endpoint import completion, serving
from tests.training import metrics
from train import loop
from train import recipe as recipes
from train.launch import start
from train.probes import recorder, transfer_table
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
        Recipe(str(model_folder), lora_rank=4, own_metric_cases=56, stages=stages, probes=probes),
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


def tabled(out, monkeypatch, kept, stages, earlier=()):
    (out / "transfer.json").write_text(json.dumps({"format": 1} | kept))
    monkeypatch.setattr(transfer_table.PolicyCard, "read", lambda _: SimpleNamespace(lineage=earlier))
    recipe = Recipe(stages=stages, probes=(Probe(),))
    (table,) = transfer_table.summary(recipe, out)
    return table, transfer_table.to_text(recipe, [table])


def probed(rewards, times=100):
    games = {"reward": rewards * times, "return": [None, None, 1.2] * times}
    return {"deals": list(range(3 * times)), "games": games, "positions": {}, "baselines": {}}


def gained(number, gains, name="game"):
    return {f"stage{number}/before": [name, [0] * len(gains)], f"stage{number}/after": [name, gains]}


STEADY = [1, 1.1, 0.9] * 20


@pytest.mark.parametrize(
    ("own", "rewards", "reading"),
    [(STEADY, [0.6, 0.1, 0.9], "better"), (STEADY, [0.4, 0, 0.6], "worse"), (STEADY, [0.8, 0, 0.5], "no clear change"),
     ([1, -3, 2] * 20, [0.6, 0.1, 0.9], "too little training to tell"),
     (STEADY[:3], [0.6, 0.1, 0.9], "too few games to tell"), ([], [0.6, 0.1, 0.9], "too few games to tell")],
)  # fmt: skip
def test_a_reading_is_paired_and_needs_the_stage_to_have_improved(tmp_path, monkeypatch, own, rewards, reading):
    kept = {"probe0/0": probed([0.5, 0, 0.8]), "probe0/1": probed(rewards)} | gained(0, own)
    table, text = tabled(tmp_path, monkeypatch, kept, (Stage(mix=({"game": "arbitrage"},)),))
    assert table["rows"][1]["reading"] == reading and [row["zero_shot"] for row in table["rows"]] == [True, False]
    assert reading in text and table["rows"][1]["metrics"]["return"]["mean"] == pytest.approx(1.2)


def test_the_same_small_change_in_three_games_is_no_clear_change(tmp_path, monkeypatch):
    kept = {"probe0/0": probed([0.5, 0, 0.8], 1), "probe0/1": probed([0.6, 0.1, 0.9], 1)} | gained(0, STEADY)
    assert tabled(tmp_path, monkeypatch, kept, (Stage(),))[0]["rows"][1]["reading"] == "no clear change"


@pytest.mark.parametrize(
    ("games", "improved", "needed"), [(list(range(60)), True, None), ([0, 1] * 30, False, 50), (None, False, None)]
)
def test_the_examples_of_one_recorded_game_count_once(tmp_path, monkeypatch, games, improved, needed):
    kept = {"probe0/0": probed([0.5, 0, 0.8]), "probe0/1": probed([0.6, 0.1, 0.9])}
    kept |= gained(0, STEADY, "log-likelihood") | ({"stage0/games": games} if games else {})
    table, _ = tabled(tmp_path, monkeypatch, kept, (Stage(kind="sft", data="records"),))
    (own,) = table["rows"][1]["own_metrics"]
    assert own["gain"]["mean"] == pytest.approx(1)
    assert (own["improved"], own["gain"].get("games_needed")) == (improved, needed)


def test_a_table_that_was_stored_with_students_intervals_claims_nothing(tmp_path, monkeypatch):
    kept = {"probe0/0": probed([0.5, 0, 0.8]), "probe0/1": probed([0.6, 0.1, 0.9])} | gained(0, STEADY)
    table, text = tabled(tmp_path, monkeypatch, kept, (Stage(),))
    del table["intervals"]
    shown = transfer_table.to_text(Recipe(probes=(Probe(),)), [table])
    assert "better" in text and "better" not in shown and "0.100 (no interval)" in shown


def test_a_stage_gets_no_credit_for_an_earlier_one_and_an_earlier_run_can_end_zero_shot(tmp_path, monkeypatch):
    rewards = [[0.5, 0, 0.8], [0.6, 0.1, 0.9], [0.6, 0.1, 0.9]]
    kept = {f"probe0/{done}": probed(values) for done, values in enumerate(rewards)}
    kept |= gained(0, STEADY) | gained(1, STEADY)
    table, _ = tabled(tmp_path, monkeypatch, kept, (Stage(), Stage()), [{"games": ["arbitrage", "poker"]}])
    assert [row["reading"] for row in table["rows"][1:]] == ["better", "no clear change"]
    assert not any(row["zero_shot"] for row in table["rows"])


def test_playgent_finds_missing_data_at_once_and_takes_one_folder_for_every_stage_that_reads_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=r"data/cicero.*--data"):
        datasets.check(recipes.load("playgent", {}), tmp_path / "run")
    recipe = recipes.settled(recipes.load("playgent", {"data": "games", "groups": 3}), "gpu")
    parts, games = [part for stage in recipe.stages for part in stage.parts], str(tmp_path.resolve() / "games")
    assert [part.data for part in parts] == [games, "", games, "", "", games, "bot:bluffer"]
    assert [(part.weight, part.groups, part.fewest_groups) for part in parts[4:]] == [
        (0.35, 3, 4),
        (0.35, 3, 1),
        (0.3, 3, 2),
    ]
    (tmp_path / "saved.toml").write_text(recipe.to_toml())
    assert recipes.load("saved.toml", {}) == recipe and recipe.model.startswith("TinyLlama/")
    assert list(recipes.differences(recipe, replace(recipe, probes=()))) == ["probes"]


def test_a_part_cannot_have_an_optimiser_of_its_own(tmp_path):
    (path := tmp_path / "recipe.toml").write_text("[[stages]]\n[[stages.mix]]\nlearning_rate = 0.1\n")
    with pytest.raises(UsageError, match="learning_rate"):
        recipes.load(str(path), {})


@pytest.mark.slow
def test_a_probes_rival_has_its_failed_replies_kept_and_one_that_makes_no_move_stops_the_run(base, tmp_path):
    with serving(lambda *_: log.answers.pop() if log.answers else completion("", "length")) as (name, log):
        recipe = Recipe(stages=(KUHN,), probes=(Probe("kuhn", opponents=f"{name}#concurrency=1", episodes=8),))
        (prober,) = recorder.Recorder(recipe, base, [None], tmp_path).probers
        log.answers = [completion({"action": "check"}), completion({"action": "fold"})]
        counted = prober(base.adapter)["rival_replies"]
        assert counted["replies"] == len(log.requests) and counted["causes"]["cut_off"] == len(log.requests) - 2
        with pytest.raises(UsageError, match="The rival makes no moves"):
            prober(base.adapter)
