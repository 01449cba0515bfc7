"""What a command trains when it names no recipe, and which settings it refuses."""

import re
import shlex
from dataclasses import replace

import jax
import pytest

from jaxrl_games import UsageError
from jaxrl_games.policies.policy_card import PolicyCard
from jaxrl_games.runtime import plugins, seeds
from tests import runs
from train import recipe as recipes
from train.launch import flags, resolve
from train.recipe import Stage
from train.run import init_policy

KUHN = Stage(game="kuhn", system_prompt="Bluff.", steps=2, learning_rate=7e-4)


def chosen(*words):
    given = vars(flags.parser().parse_args(list(map(str, words))))
    given["report_to"] = ()
    keys = {key: dict(value) if isinstance(value, list) else value for key, value in given.items()}
    return resolve.chosen(given["recipe"], keys)


def cure(error):
    return shlex.split(re.search(r"[Aa]dd (--.*)\.$", str(error.value))[1])


@pytest.fixture(scope="module")
def run(model_folder, tmp_path_factory):
    """Its one checkpoint is in its second stage."""
    out = tmp_path_factory.mktemp("runs") / "mine"
    runs.fake(out, model_folder, stages=(replace(KUHN, kind="sft", data="bot:random"), KUHN))
    return out


def test_going_on_from_a_run_takes_its_game_and_its_stage_and_leaves_its_folder_alone(run):
    for words in ([], ["--game", "Kuhn"]):
        recipe, title = chosen("--model", run, "--steps", 9, *words)
        assert recipe.stages == (replace(KUHN, steps=9),)
        assert (recipe.model, recipe.lora_rank, title) == (str(run), 4, "mine-continued")


def test_another_game_or_a_recipe_overrules_the_run(run):
    assert chosen("--model", run, "--game", "boardroom")[0].stages == recipes.load("boardroom", {}).stages
    assert chosen("--model", run, "--recipe", "kuhn")[0].stages[0].moves == "all"


def test_going_on_from_an_export_takes_its_game_options_and_prompt(run, tmp_path):
    card = PolicyCard.read(run)
    setting = replace(card.setting, game="poker", game_options={"players": 3})
    replace(card, stages=[setting]).write(tmp_path)
    (stage,) = chosen("--model", tmp_path)[0].stages
    assert (stage.kind, stage.game, stage.system_prompt) == ("grpo", "poker", "Bluff.")
    assert stage.game_options == {"players": 3}


def test_an_export_that_offers_dollars_goes_on_in_dollars(run, tmp_path):
    card = PolicyCard.read(run)
    replace(card, stages=[replace(card.setting, game="haggle", game_options={"message_tokens": 0})]).write(tmp_path)
    assert chosen("--model", tmp_path)[0].stages[0].game_options == {"message_tokens": 0}


def test_a_runs_own_code_is_run_only_once_the_command_names_it(desk, model_folder):
    game, term = (plugins.located(name, desk) for name in ("own_game.py:Game", "own_rewards.py:greed"))
    plugins.named(game)
    stage = Stage(game=game, rewards={"game": 1.0, term: 0.5}, steps=7)
    runs.fake(desk / "run", model_folder, stages=(stage,))
    plugins.forget()
    with pytest.raises(UsageError, match=r"own_game\.py:Game.*only if you name it") as error:
        chosen("--model", "run")
    assert chosen("--model", "run", *cure(error))[0].stages == (stage,)


def test_each_run_of_a_lineage_meets_positions_of_its_own(run, tmp_path):
    runs.fake(tmp_path / "second", run)
    runs.fake(tmp_path / "third", tmp_path / "second")
    folders = run, tmp_path / "second", tmp_path / "third"
    drawn = [init_policy.training_seed(runs.recipe("gone"), out) for out in folders]
    streams = {tuple(jax.random.key_data(seeds.stream(seed, "games")).tolist()) for seed in drawn}
    assert len(streams) == 3 and drawn[0] == 0
    assert init_policy.training_seed(runs.recipe(run), tmp_path / "not begun") == drawn[1]
    assert init_policy.training_seed(runs.recipe(run, seed=1), tmp_path / "not begun") not in drawn


def test_a_pretrained_model_gets_the_rules_and_a_usual_learning_rate_from_a_recipe_for_nano(model_folder):
    stages = chosen("--game", "poker", "--model", model_folder)[0].stages
    assert [(each.system_prompt, each.optimizer, each.learning_rate) for each in stages] == [
        ("", "adamw", 3e-4),
        ("", "adamw", 3e-4),
    ]
    assert not any(part.system_prompt for part in chosen("--recipe", "playgent", "--model", model_folder)[0].parts)
    assert (
        chosen("--game", "poker", "--model", model_folder, "--learning-rate", 0.01)[0].stages[0].learning_rate == 0.01
    )
    assert chosen("--game", "poker")[0] == recipes.load("poker", {})


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--lora-rank", 1000000], "lora_rank is 1000000, and the limit is 4096"),
        (["--learning-rate", 1000], "learning_rate is 1000"),
        (["--playouts", 10000000], "playouts is 10000000"),
        (["--steps", 3000000000], "steps"),
        (["--best-by", "fold_rate"], "Set validation_games above 0"),
    ],
)
def test_a_setting_that_cannot_work_is_named(tmp_path, words, named):
    with pytest.raises(UsageError, match=named):
        resolve.check(chosen("--recipe", "kuhn", *words)[0], tmp_path)


@pytest.mark.parametrize(("words", "cause"), [(["--thinking-tokens", 8], "thinking"), (["--decoding", "free"], "free")])
def test_what_hides_exploitability_is_named_with_a_cure_that_works(tmp_path, words, cause):
    with pytest.raises(UsageError, match=f"With {cause}") as error:
        resolve.check(chosen("--recipe", "kuhn", *words)[0], tmp_path)
    resolve.check(chosen("--recipe", "kuhn", *words, *cure(error))[0], tmp_path)


def test_a_model_that_cannot_be_reached_still_has_a_recipe_to_plan_with():
    assert chosen("--model", "some/unknown-model")[0].stages[0].game == "boardroom"
    assert chosen("--model", "some/unknown-model", "--recipe", "kuhn")[0].model == "some/unknown-model"


def test_full_tuning_does_not_inherit_quantisation(tmp_path, model_folder):
    runs.fake(tmp_path / "run", model_folder, quantize="int8")
    assert chosen("--model", tmp_path / "run")[0].quantize == "int8"
    assert chosen("--model", tmp_path / "run", "--tuning", "full")[0].quantize == "none"
