"""What the methods that go beyond plain GRPO need of a stage and of its game."""

from collections.abc import Iterator
from typing import NamedTuple

from jaxrl_games.games import moves
from jaxrl_games.games.moves import MoveList
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.runtime.errors import UsageError
from train.recipe import Stage
from train.recipe.schema import TEACHER


class Obstacle(NamedTuple):
    key: str  # whose value asks for the method
    cause: str


def has_mirror(stage: Stage, model_seats: int) -> bool:
    return stage.kind == "grpo" and stage.grouping == "fork" and (model_seats > 1 or stage.playout_bot == "self")


def check(stage: Stage, game: TextGame, model_seats: int) -> None:
    for key, cause in obstacles(stage, game):
        raise UsageError(f"This stage cannot have {key} = {getattr(stage, key)!r}, since {cause}.")
    if has_mirror(stage, model_seats) and (cause := against_mirror(stage, game)):
        raise UsageError(
            f"No small copy of the policy can play its forks out, since {cause}.\nSet grouping to episode."
        )


def obstacles(stage: Stage, game: TextGame) -> Iterator[Obstacle]:
    """Each method that the stage asks for and cannot have, with a cause."""
    unlisted = (cause := moves.why_not(game)) and f"the game's moves cannot be listed: {cause}"
    free = "it needs decoding = form" * (stage.decoding == "free")
    unforked = "it needs grouping = fork" * (stage.grouping != "fork")
    stored = "data_positions must then be 0" * (stage.data_positions > 0)
    asked = {"data": (stage.data == TEACHER, [unlisted, stored])}
    if stage.kind == "grpo":
        asked |= {
            "moves": (stage.moves == "all", [unlisted or _against_every_move(stage, game), free, unforked]),
            "redraws": (stage.redraws > 0, [unforked, "a position from data has no history" * bool(stage.data)]),
            "credit": (stage.credit == "field", [free]),
            "teacher_weight": (stage.teacher_weight > 0, [unlisted, free]),
            "playout_bot": (stage.playout_bot == TEACHER, [unlisted]),
            "magnet_every": (stage.magnet_every > 0, ["beta = 0 leaves it no pull" * (not stage.beta)]),
        }
    for key, (wanted, causes) in asked.items():
        if wanted and any(causes):
            yield Obstacle(key, next(filter(None, causes)))


def _against_every_move(stage: Stage, game: TextGame) -> str:
    if stage.moves != "all":
        return ""
    if game.shortlist:
        return "the game's form allows more moves than it lists"
    # Each row would sample these for itself, and the rows' chances would not be those of one distribution.
    if stage.thinking_tokens:
        return "a move's chance depends on the thinking before it"
    if moves.move_fields(game).fields.keys() != game.form.fields.keys():
        return "a reply holds a text or a judgement beside its move"
    count = len(MoveList(game))
    return f"group_size must then be at least the game's {count} moves" * (count > stage.group_size)


def against_mirror(stage: Stage, game: TextGame) -> str:
    """Why no mirror can play the stage's forks out, or "" if one can."""
    if cause := moves.why_not(game):
        return f"the game's moves cannot be listed: {cause}"
    if game.shortlist:
        return "the game's form allows more moves than it lists"
    return "it needs decoding = form" * (stage.decoding == "free")
