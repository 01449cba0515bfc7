"""Fitting a built-in recipe to its game and to the command's flags. What the command itself sets is left alone."""

from collections.abc import Container, Mapping
from dataclasses import replace

from jaxrl_games.games import moves, registry
from jaxrl_games.games.moves import MoveList
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.runtime import plugins
from jaxrl_games.runtime.policy_names import BOT
from train.recipe import Recipe, Stage
from train.stages import methods

MOST_REPLIES = 9  # a game with more moves than this gets sampled replies
Given = Container[str]
"""The keys that the command sets."""


def fitted(recipe: Recipe, given: Given, for_own_game: bool) -> Recipe:
    """Without the methods that the game or the flags rule out."""
    return replace(recipe, stages=tuple(_fitted(stage, given, for_own_game) for stage in recipe.stages))


def _fitted(stage: Stage, given: Given, for_own_game: bool) -> Stage:
    spec = registry.find(plugins.named(stage.game))
    if not isinstance(spec, registry.JaxSpec):
        return stage
    game = spec.configure(stage.game_options, None)
    if for_own_game:
        stage = _changed(stage, _sized(stage, game), given)
    stage = _changed(stage, _self_play(stage, game), given)
    unusable = {obstacle.key for obstacle in methods.obstacles(stage, game)} - {"data"}  # nothing stands in for data
    if not _teacher_knows_the_goal(stage, game):
        unusable.add("teacher_weight")
    if stage.grouping != "fork" and stage.playout_bot == "teacher":  # there are no playouts
        unusable.add("playout_bot")
    if stage.data and stage.moves == "all":  # they were meant for live games, and would change the data's positions
        unusable.add("slips")
    return _changed(stage, {key: getattr(Stage(), key) for key in unusable}, given)


def _changed(stage: Stage, changes: Mapping[str, object], given: Given) -> Stage:
    return replace(stage, **{key: value for key, value in changes.items() if key not in given})  # type: ignore[arg-type]


def _sized(stage: Stage, game: TextGame) -> dict[str, object]:
    changes: dict[str, object] = {}
    if game.rules.duplicate:  # it is judged from every seat
        changes["seat"] = "all"
    if stage.grouping == "fork" and stage.decoding == "form" and not moves.why_not(game):
        count = len(MoveList(game))
        if count <= MOST_REPLIES:
            changes["group_size"] = max(count, 2)
    return changes


def _self_play(stage: Stage, game: TextGame) -> dict[str, object]:
    """It goes over to whole games where forks cannot be played out."""
    if stage.kind != "grpo" or not {"self", "pool"} & set(stage.players):
        return {}
    only_itself_and_bots = all(name == "self" or name.startswith(BOT) for name in stage.players if name)
    if only_itself_and_bots and not methods.against_mirror(stage, game):
        return {}
    return {"grouping": "episode"}


def _teacher_knows_the_goal(stage: Stage, game: TextGame) -> bool:
    """It chooses moves for the game's reward alone, and cannot meet a model."""
    for_moves = stage.rewards.keys() - game.judged_fields.keys()
    return for_moves == {"game"} and all(name.startswith(BOT) for name in stage.players if name)
