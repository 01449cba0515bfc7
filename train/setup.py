"""From a recipe to a learner, with every check that needs no weights made first."""

import math
from typing import NamedTuple

from envs_jax.protocol import Bot
from jaxrl_games import games, seeds
from jaxrl_games.errors import UsageError
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.policies import BotPolicy, ModelPolicy
from jaxrl_games.rollouts import REWARD_TERMS, Rollouts
from jaxrl_games.speaker import Speaker
from models import adapters
from train.recipe import Stage
from train.step import Learner


class Arena(NamedTuple):
    game: TextGame
    opponent: Bot
    playout_bot: Bot


def arena(stage: Stage) -> Arena:
    game = games.configure(stage.game, stage.game_options, stage.system_prompt)
    game.check_seat(stage.seat)
    if not stage.rewards:
        raise UsageError("rewards is empty. Weigh at least one term, such as game = 1.")
    for name, weight in stage.rewards.items():
        if name not in REWARD_TERMS:
            raise UsageError(f"Unknown reward term {name!r}. Choose from: {', '.join(REWARD_TERMS)}.")
        if type(weight) not in (int, float) or not math.isfinite(weight):
            raise UsageError(f"The weight of the reward term {name} must be a number, not {weight!r}.")
    for name in (stage.opponents, stage.playout_bot):
        if name and not name.startswith("bot:"):
            raise UsageError(f"Training is against bots, and {name!r} is not one. Give bot:NAME.")
    names = (name or f"bot:{game.rules.default_bot}" for name in (stage.opponents, stage.playout_bot))
    return Arena(game, *(BotPolicy(name).script(game.rules) for name in names))


def learner(stage: Stage, base: ModelPolicy, seed: int) -> Learner:
    game, opponent, playout_bot = arena(stage)
    speaker = Speaker(
        game,
        base.vocabulary,
        stage.decoding,
        stage.free_tokens,
        stage.micro_batch_tokens,
        thinking_tokens=stage.thinking_tokens,
    )
    speaker.check_fits(base.backbone)
    rollouts = Rollouts(
        speaker=speaker,
        opponent=opponent,
        seat=None if stage.seat == "all" else stage.seat,
        groups=stage.groups,
        group_size=stage.group_size,
        temperature=stage.temperature,
        playout_bot=playout_bot,
        playouts=stage.playouts,
    )
    start = adapters.revive(base.backbone, base.adapter, seeds.stream(seed, "adapter"))
    return Learner(stage, rollouts, base.backbone, start, seed)
