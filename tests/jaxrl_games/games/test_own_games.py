"""A JAX game of one's own: the guide's, and what becomes of broken ones."""

import json
import re
import shlex
from pathlib import Path

import pytest

import jaxrl_games
from jaxrl_games import UsageError, contract
from jaxrl_games.runtime import plugins
from tests.commands import succeed
from train import api
from train import recipe as recipes

GAME = "own_game.py:Game"
GUIDE = Path(__file__).parents[3] / "docs" / "your-own.md"


def test_the_guides_game_keeps_the_contract_and_plays_as_nim_does(desk):
    contract.check(GAME)
    rules = {"game": GAME, "game_options": {"largest_pile": 8}, "episodes": 2000, "baselines": False}
    report = api.evaluate("bot:perfect", opponents="bot:perfect", **rules)
    assert report["metrics"]["win_rate"]["low"] < 3 / 4 < report["metrics"]["win_rate"]["high"]  # 5, 6 and 7, not 8


@pytest.mark.parametrize(
    ("old", "new", "naming"),
    [
        ("wins * (self.done(after) & ~over)", "wins * self.done(after)", "must pay nothing"),
        ("jnp.where(over, state.mover, 1 - state.mover)", "1 - state.mover", "must stay as it is"),
        ("(self.largest_pile + 1) // 2", "1", "max_decisions"),
        ("state.pile - taken)", "state.pile - 1.0 * taken)", "shapes and types"),
        ("return after, wins *", "return after, wins[0] *", "one value for each seat"),
        ('return {"take": legal_takes', 'return {"tkae": legal_takes', "tkae"),
        (
            "return state.pile == 0",
            "return True if state.pile == 0 else False",
            r"TracerBool.* at line \d+ of own_game.py",
        ),
        ("@dataclass(frozen=True)", "@dataclass", "frozen dataclass"),
        ("class Game(", "class Game((", "SyntaxError"),
        ("class Game(", "class Other(", "no class or function Game"),
    ],
)
def test_a_broken_game_is_told_what_it_breaks(desk, old, new, naming):
    source = (desk / "own_game.py").read_text()
    assert old in source
    (desk / "own_game.py").write_text(source.replace(old, new))
    with pytest.raises(UsageError, match=naming):
        contract.check(GAME)


def test_a_wrong_option_or_file_is_named(desk):
    for name, options, naming in [(GAME, {"largest_pile": 2}, "from 5 to 99"), ("gone.py:Game", {}, "Cannot read")]:
        with pytest.raises(UsageError, match=naming):
            jaxrl_games.make(name, **options)


def test_a_recipes_code_lies_beside_it_and_may_move_between_resumptions(desk):
    (desk / "sub").mkdir()
    (desk / "sub" / "r.toml").write_text('[[stages]]\ngame = "g.py:G"\nrewards = { "t.py:f" = 1 }\n')
    first, moved = (recipes.load("sub/r.toml", flags) for flags in ({}, {"game": "g.py:G"}))
    assert first.stages[0].rewards == {f"{desk}/sub/t.py:f": 1} and moved.stages[0].game == f"{desk}/g.py:G"
    assert not list(recipes.differences(first, moved))
    assert recipes.load("sub/r.toml", {"rewards": {"t.py:f": 0, "game": 1}}).stages[0].rewards == {"game": 1}
    assert list(recipes.differences(first, recipes.load("sub/r.toml", {"game": "g.py:Other"})))


@pytest.mark.slow
def test_a_run_an_export_or_a_stored_recipe_runs_no_code_that_was_not_named(desk, model_folder):
    for name in ("own_game.py", "own_rewards.py"):
        (desk / name).write_text((desk / name).read_text() + "\nopen('ran', 'a').close()\n")
    small = {"model": model_folder, "steps": 1, "groups": 1, "playouts": 1, "validation_games": 0}
    run = api.train(out="run", game=GAME, rewards={"own_rewards.py:greed": 1}, **small)
    export = api.export(run, "export", game=GAME, episodes=0)
    assert str(desk) not in (export / "README.md").read_text() + (export / "policy.json").read_text()

    (desk / "ran").unlink()
    plugins._module.cache_clear()
    card = json.loads((export / "policy.json").read_text())
    card["stages"][0]["game"] = f"{desk}/{GAME}"
    (export / "policy.json").write_text(json.dumps(card))
    assert jaxrl_games.load_policy(run).step == 1 and jaxrl_games.load_policy(str(export)).adapter
    for unnamed in (lambda: api.evaluate(run), lambda: api.evaluate(export), lambda: api.export(run, "again")):
        with pytest.raises(UsageError, match=r"add --game FOLDER/own_game\.py:Game"):
            unnamed()
    with pytest.raises(UsageError, match="differs in"):
        api.train(out=run, game="kuhn", model=model_folder)
    assert not (desk / "ran").exists()
    assert api.evaluate(run, game=GAME, episodes=2, baselines=False)["step"] == 1 and (desk / "ran").exists()


@pytest.mark.long
def test_the_guides_commands_teach_nano_to_beat_the_random_bot(desk):
    commands = re.search(r"## A game in JAX.*?```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    for line in commands.splitlines():
        print((result := succeed(*shlex.split(line, comments=True)[2:], cwd=desk)).stdout)
    report = json.loads(result.stdout)
    assert report["metrics"]["reward"]["low"] > report["baselines"]["bot:random"]["reward"]["high"]
