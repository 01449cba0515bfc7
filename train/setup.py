"""From a stage of a recipe to its learner, with every check that needs no weights made first."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from envs_jax.protocol import Bot, Solvable
from eval import positions
from eval.entrants import Request, Venue
from jaxrl_games import casting, endpoints, games, seeds
from jaxrl_games.data import feeds, lessons, sources
from jaxrl_games.data.reading import DataSet, is_data_set
from jaxrl_games.episodes import Answers
from jaxrl_games.errors import UsageError
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.hosting import Guest
from jaxrl_games.policies import BotPolicy, ModelPolicy
from jaxrl_games.rollouts import REWARD_TERMS, Rollouts
from jaxrl_games.speaker import Speaker
from jaxrl_games.vocabulary import Vocabulary
from models import adapters, hardware
from models.sharding import Shape
from train import fitting
from train.imitation import Imitator
from train.memory import Footprint
from train.mixture import Mixture
from train.recipe import Probe, Stage
from train.step import Learner
from train.validation import EXPLOITABILITY, Validator

PART_STRIDE = 256  # parts draw from the random streams of stages that no recipe reaches


class Arena(NamedTuple):
    game: TextGame
    odds: np.ndarray
    model_seats: int  # the most that one game can have
    playout_bot: Bot
    guest: str | None


class Course(NamedTuple):
    """A stage, ready to run."""

    learner: Learner | Mixture | Imitator
    validator: Validator
    number: int = 0
    steps_before: int = 0


def arena(stage: Stage) -> Arena:
    game = games.configure(stage.game, stage.game_options, stage.system_prompt)
    game.check_seat(stage.seat)
    _check_rewards(stage, game)
    _check_data(stage, game)
    results = ["reward", *jax.eval_shape(lambda: game.rules.outcome(game.rules.init(jax.random.key(0))))]
    results += [EXPLOITABILITY] * (
        isinstance(game.rules, Solvable) and stage.decoding == "form" and not stage.thinking_tokens
    )
    if stage.best_by not in results:
        raise UsageError(f"best_by must be one of {', '.join(results)}, not {stage.best_by!r}.")
    if stage.validation_positions:
        positions.check(game)
    if stage.playout_bot and not stage.playout_bot.startswith("bot:"):
        raise UsageError(f"Playouts are scripted, and {stage.playout_bot!r} is no bot. Give bot:NAME.")
    odds = casting.odds(game.rules, stage.opponents, stage.lineup)
    models = odds[:, : casting.FIRST_BOT].sum(1) > 0
    learners = range(game.seats) if stage.seat == "all" or stage.data else [stage.seat]  # a position has its own
    model_seats = max(1 + int(np.delete(models, seat).sum()) for seat in learners)
    if model_seats > 1 and stage.kind == "grpo" and stage.grouping == "fork":
        raise UsageError("Forks are valued by scripted playouts, so models need whole games. Set grouping to episode.")
    if (guest := casting.guest(game.rules, stage.opponents, stage.lineup)) and guest.startswith(endpoints.PREFIX):
        endpoints.EndpointPolicy.named(guest)
    if guest and jax.process_count() > 1:
        raise UsageError(f"Training against {guest} needs the host driver, which runs in one process. Use one host.")
    playout_bot = BotPolicy(stage.playout_bot or game.rules.default_bot).script(game.rules)
    return Arena(game, odds, model_seats, playout_bot, guest)


def check_probe(probe: Probe) -> None:
    game = games.configure(probe.game, probe.game_options, None)
    if probe.positions:
        positions.check(game)
    if probe.opponents.startswith(endpoints.PREFIX):
        endpoints.EndpointPolicy.named(probe.opponents)
    if probe.opponents == "self" or probe.opponents.startswith("bot:"):
        casting.listed(game.rules, probe.opponents)


def course(
    stage: Stage,
    base: ModelPolicy,
    seed: int,
    data: Sequence[DataSet | None] = (),
    number: int = 0,
    steps_before: int = 0,
) -> Course:
    """`data` has an entry for each of the stage's parts."""
    first, *others = (
        _part(part, base, seed, own, number + PART_STRIDE * index)
        for index, (part, own) in enumerate(zip_longest(stage.parts, data))
    )
    learner = Mixture([each.learner for each in (first, *others)]) if others else first.learner  # type: ignore[misc]
    return Course(learner, first.validator, number, steps_before)


def speaker_of(stage: Stage, where: Arena, vocabulary: Vocabulary) -> Speaker:
    settings = {"rivals_write": where.game.relays and where.model_seats > 1, "thinking_tokens": stage.thinking_tokens}
    return Speaker(where.game, vocabulary, stage.decoding, stage.free_tokens, **settings)  # type: ignore[arg-type]


def _part(stage: Stage, base: ModelPolicy, seed: int, data: DataSet | None, number: int) -> Course:
    game, odds, model_seats, playout_bot, guest = where = arena(stage)
    speaker, backbone = speaker_of(stage, where, base.vocabulary), base.backbone
    speaker.check_fits(backbone.config)
    footprint = Footprint(
        backbone.config, backbone.lora, backbone.numerics, Shape(**backbone.mesh.shape), hardware.present()
    )
    stage = fitting.fitted(stage, fitting.load_of(stage, speaker, model_seats), footprint)
    speaker = speaker.sized(stage.micro_batch_tokens, stage.wave_rows)
    stream = partial(seeds.stream, seed, stage=number)
    start = adapters.revive(base.backbone, base.adapter, stream("adapter"))
    chats = data if data and data.summary.game is None and stage.kind == "sft" else None
    feed: feeds.Feed
    if data and not chats:
        data.check_game(stage.game, game.rules)
        feed = feeds.Stored(game, data, seed, number)
    else:
        bot = stage.data if stage.data.startswith("bot:") else f"bot:{game.rules.default_bot}"
        feed = feeds.Played(game, BotPolicy(bot).script(game.rules), stage.slips, seed, number)

    learner: Learner | Imitator
    if stage.kind == "grpo":
        rollouts = Rollouts(
            speaker=speaker,
            odds=odds,  # type: ignore[arg-type]
            model_seats=model_seats,
            seat=None if stage.seat == "all" else stage.seat,
            groups=stage.groups,
            group_size=stage.group_size,
            temperature=stage.temperature,
            playout_bot=playout_bot,
            playouts=stage.playouts,
            terms=tuple(stage.rewards),
            mesh=backbone.mesh,
        )
        seated = _guest(guest, stage, game, base) if guest else None
        learner = Learner(stage, rollouts, base.backbone, start, stream, feed if stage.data else None, seated)
    elif chats:
        thinking, context = stage.thinking_tokens > 0, base.backbone.config.context
        taught = lessons.Chats(base.vocabulary, chats, stage.batch_size, seed + number, thinking, context)
        learner = Imitator(stage, taught, base.backbone, start)
    else:
        _check_no_thinking(stage)
        learner = Imitator(stage, lessons.Moves(speaker, feed, stage.batch_size, stage.playouts), base.backbone, start)
    return Course(learner, Validator(stage, speaker, base, feed, seed))


def _guest(name: str, stage: Stage, game: TextGame, base: ModelPolicy) -> Guest:
    """It plays as it would in `python -m eval`."""
    player = Venue(Request(name), "", stage.game, stage.game_options, game).guest(name, base.vocabulary)

    def answers(*asked: Any) -> Answers:
        moves, _ = player(*asked)
        return Answers(moves.actions, moves.replies)

    return answers


def _check_rewards(stage: Stage, game: TextGame) -> None:
    if not stage.rewards:
        raise UsageError("rewards is empty. Weigh at least one term, such as game = 1.")
    terms = REWARD_TERMS + game.tallies + game.reply_terms + game.move_terms
    for name, weight in stage.rewards.items():
        if name not in terms and stage.kind == "grpo":
            raise UsageError(
                f"With these game options there is no reward term {name!r}. Choose from: {', '.join(terms)}."
            )
        if type(weight) not in (int, float) or not math.isfinite(weight):
            raise UsageError(f"The weight of the reward term {name} must be a number, not {weight!r}.")


def _check_no_thinking(stage: Stage) -> None:
    if stage.kind == "sft" and stage.thinking_tokens:
        raise UsageError("Bots and records have no thinking to imitate. Set thinking_tokens = 0 in the SFT stage.")


def _check_data(stage: Stage, game: TextGame) -> None:
    if stage.kind == "sft" and stage.mix:
        raise UsageError("Only a GRPO stage can have a mix. Give each SFT source a stage of its own.")
    if stage.examples == "messages" and not (stage.kind == "sft" and stage.reads_files):
        raise UsageError("examples = messages is for an SFT stage whose data is game records.")
    if stage.kind == "sft" and not stage.data:
        raise UsageError(f"An SFT stage needs data: bot:{game.rules.default_bot}, records, a data set or chats.")
    if stage.data.startswith("bot:"):
        BotPolicy(stage.data).script(game.rules)
        _check_no_thinking(stage)
    elif stage.data and is_data_set(Path(stage.data)):
        data = DataSet(Path(stage.data))
        if data.summary.game or stage.kind == "grpo":
            data.check_game(stage.game, game.rules)
            _check_no_thinking(stage)
    if stage.data_positions and not stage.data:
        raise UsageError(f"data_positions counts a bot's positions. Set data, such as bot:{game.rules.default_bot}.")
    if stage.data_positions and not stage.reads_files:
        sources.records_of(game)
