"""Fitting the default recipe for a game of one's own to that game. What the command itself sets is left alone."""

from collections.abc import Container
from dataclasses import replace

from jaxrl_games.games import moves, registry
from jaxrl_games.games.moves import MoveList
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.runtime.policy_names import BOT
from train.recipe import Recipe, Stage
from train.stages import methods

MOST_REPLIES = 9  # a game with more moves than this gets sampled replies


def fitted(recipe: Recipe, given: Container[str]) -> Recipe:
    """`given` are the keys that the command sets."""
    (stage,) = recipe.stages
    game = registry.configure(stage.game, stage.game_options, None)

    def changed(stage: Stage, changes: dict[str, object]) -> Stage:
        return replace(stage, **{key: value for key, value in changes.items() if key not in given})  # type: ignore[arg-type]

    if game.rules.duplicate:  # it is judged from every seat
        stage = changed(stage, {"seat": "all"})
    if stage.grouping == "fork" and stage.decoding == "form" and 0 < (count := _moves(game)) <= MOST_REPLIES:
        stage = changed(stage, {"group_size": max(count, 2)})
    plain = Stage()
    unusable = [obstacle.key for obstacle in methods.obstacles(stage, game)]
    if not _teacher_knows_the_goal(stage):
        unusable.append("teacher_weight")
    if stage.grouping != "fork":  # there are no playouts
        unusable.append("playout_bot")
    if stage.data:  # slips would change its positions
        unusable.append("slips")
    return replace(recipe, stages=(changed(stage, {key: getattr(plain, key) for key in unusable}),))


def _moves(game: TextGame) -> int:
    return 0 if moves.why_not(game) else len(MoveList(game))


def _teacher_knows_the_goal(stage: Stage) -> bool:
    """It learns from the game's reward alone, and cannot meet a model."""
    return stage.rewards.keys() == {"game"} and all(name.startswith(BOT) for name in stage.players if name)
