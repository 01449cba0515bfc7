"""A method that a stage cannot have is refused with its cause, or left out of a default recipe."""

import pytest

from jaxrl_games import UsageError
from train import recipe as recipes
from train.launch import default_recipe
from train.recipe import Stage
from train.stages import checks


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"game": "kuhn", "moves": "all", "group_size": 3}, "at least the game's 4 moves"),
        ({"game": "kuhn", "moves": "all", "decoding": "free"}, "needs decoding = form"),
        ({"game": "kuhn", "redraws": 8, "grouping": "episode"}, "needs grouping = fork"),
        ({"game": "kuhn", "redraws": 8, "data": "bot:nash"}, "has no history"),
        ({"game": "kuhn", "magnet_every": 5, "beta": 0}, "no pull"),
        ({"game": "kuhn", "opponents": "pool"}, "Set grouping to episode"),
        ({"game": "haggle", "moves": "all", "group_size": 64}, "more moves than it lists"),
        ({"game": "diplomacy", "kind": "sft", "data": "teacher"}, "cannot be listed"),
        ({"game": "boardroom", "opponents": "self"}, "react to what a message says"),
        ({"game": "boardroom", "teacher_weight": 1}, "react to what a message says"),
        ({"game": "kuhn", "moves": "all", "thinking_tokens": 4}, "depends on the thinking"),
        ({"game": "poker", "moves": "all"}, "a text or a judgement beside its move"),
    ],
)
def test_a_method_that_cannot_work_is_refused(keys, cause):
    with pytest.raises(UsageError, match=cause):
        checks.checked(Stage(**keys))


def own_stage(game="own_game.py:Game", **flags):
    return default_recipe.find({"game": game, "model": "nano", **flags})[0].stages[0]


def test_the_defaults_for_own_games_suit_the_game(desk):
    sticks, leduc = own_stage(), own_stage("leduc.py:Game")
    assert (sticks.moves, sticks.group_size, sticks.seat, sticks.playout_bot) == ("all", 3, 0, "teacher")
    assert leduc.seat == "all" and leduc.redraws and leduc.teacher_weight


@pytest.mark.parametrize(
    "flags",
    [
        {"decoding": "free"},
        {"grouping": "episode", "opponents": "self,pool"},
        {"group_size": 2},
        {"data": "bot:perfect"},
        {"kind": "sft", "data": "bot:perfect"},
    ],
)
def test_a_flag_that_rules_out_a_default_method_still_trains(desk, flags):
    stage = own_stage(**flags)
    checks.checked(stage)
    assert all(getattr(stage, key) == value for key, value in flags.items())


@pytest.mark.parametrize(
    ("recipe", "flags", "grouping"),
    [
        ("kuhn", {"opponents": "self,pool,bot:nash"}, "episode"),
        ("kuhn", {"opponents": "self,bot:nash"}, "fork"),
        ("kuhn", {"decoding": "free", "best_by": "reward"}, "episode"),
        ("kuhn", {"opponents": "nano"}, "episode"),
        ("kuhn", {"beta": 0}, "fork"),
        ("boardroom-selfplay", {"game_options": {"claims": "text"}}, "episode"),
        ("haggle", {"decoding": "free"}, "fork"),
        ("poker", {"data": "bot:bluffer"}, "fork"),
        ("poker", {"grouping": "episode"}, "episode"),
    ],
)
def test_a_built_in_recipe_gives_way_to_its_flags(recipe, flags, grouping):
    stages = default_recipe.built_in(recipe, flags).stages
    for stage in stages:
        checks.checked(stage)
    assert stages[-1].grouping == grouping


def test_a_flag_that_rules_nothing_out_changes_nothing_else():
    for name in recipes.built_in().keys() - {*default_recipe.FOR_OWN_GAMES, "environment"}:
        assert default_recipe.built_in(name, {"steps": 3}) == recipes.load(name, {"steps": 3})


def test_a_teacher_does_not_outvote_a_reward_of_ones_own(desk):
    assert own_stage(rewards={"length": 0.1}).teacher_weight == 0
    assert own_stage(rewards={"length": 0.1}, teacher_weight=2).teacher_weight == 2
