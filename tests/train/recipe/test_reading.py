"""Recipes and flags as people write them."""

import errno
import io
import os

import pytest

import jaxrl_games
from jaxrl_games import UsageError
from jaxrl_games.runtime import cli
from tests.saving import ADVICE, REFUSED_WAYS, WAYS, saved
from train import recipe as recipes
from train.launch import resolve
from train.recipe import Probe, Recipe, Stage

TYPED = """\
Model = "Nano"
LORA-RANK = "8"
[[Stages]]
Game = "Hanabi"
Kind = "GRPO"
learning_rate = "2E-6"
steps = 1e3
seat = "All"
opponents = "Self, Bot:Piers"
lineup = { 1 = "POOL" }
best_by = "Fireworks"
system_prompt = "Play Well"
game_options = { Players = "3", Scaffold = "Watson", move-ratings = "False" }
rewards = { Deduction_Score = "0.5" }
[[Stages.Mix]]
GAME = "Poker"
[[PROBES]]
After = "Last Two"
"""
MEANT = Recipe(
    model="nano",
    lora_rank=8,
    stages=(
        Stage(
            game="hanabi",
            learning_rate=2e-6,
            steps=1000,
            seat="all",
            opponents="self, bot:piers",
            lineup={"1": "pool"},
            best_by="fireworks",
            system_prompt="Play Well",
            game_options={"players": 3, "scaffold": "watson", "move_ratings": False},
            rewards={"deduction_score": 0.5},
            mix=({"game": "poker"},),
        ),
    ),
    probes=(Probe(after="last two"),),
)


@pytest.mark.parametrize("way", WAYS)
def test_a_recipe_means_the_same_in_any_case_quoting_and_encoding(tmp_path, way):
    recipe = recipes.load(str(saved(tmp_path, "My Recipe.TOML", WAYS[way](TYPED))), {})
    assert recipe.to_toml() == MEANT.to_toml()  # as text, since 1 == 1.0 == True


@pytest.mark.parametrize("way", REFUSED_WAYS)
def test_a_recipe_that_is_not_utf8_is_refused_with_advice(tmp_path, way):
    with pytest.raises(UsageError, match=ADVICE):
        recipes.load(str(saved(tmp_path, "r.toml", REFUSED_WAYS[way](TYPED))), {})


def test_flags_in_another_case_replace_the_files_entries(tmp_path):
    options = dict(map(cli.pair, ["PLAYERS=4", "Deduction=False"]))
    flags = {"game_options": options, "rewards": {"DEDUCTION_SCORE": 0, "Game": 1}}
    (stage,) = recipes.load(str(saved(tmp_path, "r.toml", TYPED)), flags).stages
    assert stage.game_options == {"players": 4, "scaffold": "watson", "move_ratings": False, "deduction": False}
    assert stage.rewards == {"game": 1}


def test_built_in_games_and_recipes_are_found_in_any_case():
    assert resolve.chosen(None, {"game": "KUHN"}) == (recipes.load("kuhn", {}), "kuhn")
    assert recipes.load("Boardroom-Gemma", {}).quantize == "nf4"
    assert jaxrl_games.make("Kuhn").rules.num_players == 2


def test_the_names_of_a_users_code_and_folders_keep_their_case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Nano").mkdir()
    text = """model = "Nano"\n[[stages]]\ngame = "My.py:Game"\ngame_options = { Size = "3" }\nopponents = "BOT:Sly"
        rewards = { "Mine.py:Greed" = "2" }"""
    recipe = recipes.load(str(saved(tmp_path, "r.toml", text)), {}).labelled
    (stage,) = recipe.stages
    assert (recipe.model, stage.game, stage.opponents) == ("Nano", "My.py:Game", "bot:Sly")
    assert (stage.game_options, stage.rewards) == ({"Size": "3"}, {"Mine.py:Greed": 2})


def test_a_mistyped_name_of_another_kind_is_not_respelt_into_a_different_one():
    with pytest.raises(UsageError, match="Unknown game 'OpenEnv:http://my-host:8000'"):
        resolve.chosen(None, {"game": "OpenEnv:http://my-host:8000"})


REFUSED = {
    "gives seed twice": "seed = 1\nSeed = 2",
    "gives turns twice": "[[stages]]\ngame_options = {turns = 1, Turns = 2}",
    "did you mean stages": "[[stage]]\nsteps = 1",
    "must be a number, not '0,5'": "[[stages]]\nbeta = '0,5'",
    "at line 2.*in 'seed = True'": "\nseed = True",
    "not UTF-8 text": "seed = 1 # é".encode("cp1252"),
    "is not UTF-8": "seed = 1".encode("utf-16-le"),
    "save it as UTF-8": "seed = 1".encode("utf-16")[:-1],
    "null character": 'model = "a\\u0000"',
    "limit of 1,000,000 characters": "#" * 1_000_001,
    "nested more than 32": "seed = " + "[" * 100_000,
    "more than 32 levels": "seed = " + "[" * 32 + "]" * 32,
    "32 levels deep": "a." * 400_000 + "a = 1",
    "is nested": "seed = {" + "a." * 400_000 + "a = 1}",
    "a number is too long": "seed = " + "9" * 5000,
    "beta is over the limit": "[[stages]]\nbeta = " + "9" * 400,
    "game is over the limit": "[[stages]]\nrewards.game = " + "9" * 400,
    "101 tables of stages, and the limit is 100": "[[stages]]\n" * 101,
    "has format 2, and this release reads 1. Upgrade": "format = 2\nkey_of_the_future = 1",
}


@pytest.mark.parametrize("named", REFUSED)
def test_a_recipe_that_cannot_be_read_is_refused_with_the_cause(tmp_path, named):
    with pytest.raises(UsageError, match=named):
        recipes.load(str(saved(tmp_path, "r.toml", REFUSED[named])), {})


@pytest.mark.parametrize(
    ("flags", "name", "named"),
    [({}, "x" * 5000, os.strerror(errno.ENAMETOOLONG)), ({"steps": "x" * 50_000}, "kuhn", "steps must be")],
    ids=["path", "value"],
)
def test_a_command_ends_in_one_short_line_however_long_the_mistake(capsys, flags, name, named):
    with pytest.raises(SystemExit, match=r"^2$"):
        cli.run(lambda: recipes.load(name, flags))
    (line,) = capsys.readouterr().err.splitlines()
    assert named in line and len(line) < 2100


@pytest.mark.parametrize("way", WAYS)
def test_a_prompt_file_loses_only_its_encoding(tmp_path, way):
    assert cli.file_text(str(saved(tmp_path, "p.txt", WAYS[way]("Play é.\n")))) == "Play é."


def test_a_command_prints_utf_8_under_an_ascii_locale(monkeypatch):
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(printed := io.BytesIO(), "ascii"))
    cli.run(lambda: print("Zoë"))
    assert printed.getvalue() == b"Zo\xc3\xab\n"
