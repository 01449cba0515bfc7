"""From a stage of a recipe to its learner, with every check that needs no weights made first."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax.protocol import Bot, Solvable
from eval import positions
from eval.request import Request
from jaxrl_games.data import feeds, lessons, sources
from jaxrl_games.data.reading import DataSet, is_data_set
from jaxrl_games.games import registry
from jaxrl_games.games.external import environment
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.policies import endpoints
from jaxrl_games.policies.chat_generator import ChatGenerator
from jaxrl_games.policies.game_generator import GameGenerator
from jaxrl_games.policies.loader import BotPolicy, ModelPolicy
from jaxrl_games.policies.matchup import Matchup
from jaxrl_games.rollouts import opponent_mix, rewards
from jaxrl_games.rollouts.batch import REWARD_TERMS, Rollouts
from jaxrl_games.rollouts.episodes import Answers
from jaxrl_games.rollouts.hosting import Guest
from jaxrl_games.runtime import distributed, plugins, seeds
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.text import forms
from jaxrl_games.text.tokenizer import Vocabulary
from models import adapters, hardware
from models.backbone import Adapter
from models.hardware import Hardware
from models.sharding import Shape
from train.algorithms import external_collector
from train.algorithms.grpo import GRPOTrainer
from train.algorithms.jax_collectors import Learner
from train.algorithms.mixture import Mixture
from train.algorithms.sft import SFTTrainer
from train.recipe import Probe, Stage, labelled
from train.stages import autotune
from train.stages.memory import Footprint, Load
from train.stages.validation import EXPLOITABILITY, Validator

PART_STRIDE = 256  # parts draw from the random streams of stages that no recipe reaches


class Arena(NamedTuple):
    game: TextGame
    odds: np.ndarray
    model_seats: int  # the most that one game can have
    playout_bot: Bot
    guest: str | None


class PreparedStage(NamedTuple):
    """A stage, ready to run."""

    learner: GRPOTrainer | Mixture | SFTTrainer
    validator: Any  # a `Validator`, unless the game is not in JAX
    number: int = 0
    steps_before: int = 0


def check(stage: Stage, probed: bool) -> None:
    _check_weights(stage)
    if not environment.is_one(stage.game):
        arena(stage)
    elif probed:
        raise UsageError(
            f"{plugins.label(stage.game)} is not in JAX, so a recipe that trains on it can have no probes."
        )
    else:
        external_collector.checked(stage)


def arena(stage: Stage) -> Arena:
    game = registry.configure(stage.game, stage.game_options, stage.system_prompt)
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
    odds = opponent_mix.odds(game.rules, stage.opponents, stage.lineup)
    models = odds[:, : opponent_mix.FIRST_BOT].sum(1) > 0
    learners = range(game.seats) if stage.seat == "all" or stage.data else [stage.seat]  # a position has its own
    model_seats = max(1 + int(np.delete(models, seat).sum()) for seat in learners)
    if model_seats > 1 and stage.kind == "grpo" and stage.grouping == "fork":
        raise UsageError("Forks are valued by scripted playouts, so models need whole games. Set grouping to episode.")
    if (guest := opponent_mix.guest(game.rules, stage.opponents, stage.lineup)) and guest.startswith(endpoints.PREFIX):
        endpoints.EndpointPolicy.named(guest)
    if guest:
        distributed.check_alone(f"Training against {guest}")
    playout_bot = BotPolicy(stage.playout_bot or game.rules.default_bot).script(game.rules)
    return Arena(game, odds, model_seats, playout_bot, guest)


def is_hosted(stage: Stage) -> bool:
    """Whether the host plays the stage's games, since they or an opponent cannot be part of a compiled program."""
    return environment.is_one(stage.game) or (stage.kind == "grpo" and bool(arena(stage).guest))


def check_probe(probe: Probe) -> None:
    game = registry.configure(probe.game, probe.game_options, None)
    if probe.positions:
        positions.check(game)
    if probe.opponents.startswith(endpoints.PREFIX):
        endpoints.EndpointPolicy.named(probe.opponents)
    if probe.opponents == "self" or probe.opponents.startswith("bot:"):
        opponent_mix.listed(game.rules, probe.opponents)


def course(
    stage: Stage,
    base: ModelPolicy,
    seed: int,
    data: Sequence[DataSet | None] = (),
    number: int = 0,
    steps_before: int = 0,
) -> PreparedStage:
    """`data` has an entry for each of the stage's parts."""
    start = adapters.revive(base.backbone, base.adapter, seeds.stream(seed, "adapter", stage=number))
    learner, validator = prepared(stage, base, start, hardware.present(), seed, data, number)
    return PreparedStage(learner, validator(), number, steps_before)


def prepared(
    stage: Stage,
    base: ModelPolicy,
    start: Adapter,
    devices: Hardware,
    seed: int,
    data: Sequence[DataSet | None] = (),
    number: int = 0,
) -> tuple[GRPOTrainer | Mixture | SFTTrainer, Callable[[], Any]]:
    """A stage's learner, and what makes its validator. The weights may be shapes alone, until that is called."""
    learners, validators = zip(
        *(
            _part(labelled(part), base, start, devices, seed, fed, number + PART_STRIDE * index)
            for index, (part, fed) in enumerate(zip_longest(stage.parts, data))
        ),
        strict=True,
    )
    return Mixture(learners) if stage.mix else learners[0], validators[0]


def writer_of(stage: Stage, vocabulary: Vocabulary) -> tuple[GameGenerator | ChatGenerator, Load]:
    """What writes the stage's replies, and its batch at the largest."""
    if environment.is_one(stage.game):
        return external_collector.writer_of(stage, external_collector.checked(stage), vocabulary)
    where = arena(stage)
    settings = {"rivals_write": where.game.relays and where.model_seats > 1, "thinking_tokens": stage.thinking_tokens}
    generator = GameGenerator(where.game, vocabulary, stage.decoding, stage.free_tokens, **settings)  # type: ignore[arg-type]
    return generator, autotune.load_of(stage, generator, where.model_seats)


def _part(
    stage: Stage, base: ModelPolicy, start: Adapter, devices: Hardware, seed: int, data: DataSet | None, number: int
) -> tuple[GRPOTrainer | SFTTrainer, Callable[[], Any]]:
    (generator, load), backbone = writer_of(stage, base.vocabulary), base.backbone
    generator.check_fits(backbone.config)
    footprint = Footprint(backbone.config, backbone.lora, backbone.numerics, Shape(**backbone.mesh.shape), devices)
    stage = autotune.fitted(stage, load, footprint)
    generator = generator.sized(stage.micro_batch_tokens, stage.wave_rows)
    stream = partial(seeds.stream, seed, stage=number)
    if not isinstance(generator, GameGenerator):
        hosted = external_collector.OutsideLearner(
            stage, external_collector.checked(stage), generator, backbone, start, stream
        )
        return hosted, lambda: lambda adapter, merit: ({}, merit)
    game, (_, odds, model_seats, playout_bot, guest) = generator.game, arena(stage)
    chats = data if data and data.summary.game is None and stage.kind == "sft" else None
    feed: feeds.Feed
    if data and not chats:
        data.check_game(stage.game, game.rules)
        feed = feeds.Stored(game, data, seed, number)
    else:
        bot = stage.data if stage.data.startswith("bot:") else f"bot:{game.rules.default_bot}"
        feed = feeds.Played(game, BotPolicy(bot).script(game.rules), stage.slips, seed, number)

    learner: Learner | SFTTrainer
    if stage.kind == "grpo":
        rollouts = Rollouts(
            generator=generator,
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
            own=rewards.among(stage.rewards),
        )
        seated = _guest(guest, stage, game, base) if guest else None
        learner = Learner(stage, rollouts, base.backbone, start, stream, feed if stage.data else None, seated)
    elif chats:
        thinking, context = stage.thinking_tokens > 0, base.backbone.config.context
        taught = lessons.Chats(base.vocabulary, chats, stage.batch_size, seed + number, thinking, context)
        learner = SFTTrainer(stage, taught, base.backbone, start)
    else:
        _check_no_thinking(stage)
        learner = SFTTrainer(
            stage, lessons.Moves(generator, feed, stage.batch_size, stage.playouts), base.backbone, start
        )
    return learner, partial(Validator, stage, generator, base, feed, seed)


def _guest(name: str, stage: Stage, game: TextGame, base: ModelPolicy) -> Guest:
    """It plays as it would in `python -m eval`."""
    player = Matchup(Request(name), "", stage.game, stage.game_options, game).guest(name, base.vocabulary)

    def answers(*asked: Any) -> Answers:
        moves, _ = player(*asked)
        return Answers(moves.actions, moves.replies)

    return answers


def _check_weights(stage: Stage) -> None:
    if not stage.rewards:
        raise UsageError("rewards is empty. Weigh at least one term, such as game = 1.")
    for name, weight in stage.rewards.items():
        if isinstance(weight, dict):
            raise UsageError(f'TOML has split the reward term {name} at a dot. Quote it, as in "file.py:function" = 1.')
        if type(weight) not in (int, float) or not math.isfinite(weight):
            raise UsageError(f"The weight of the reward term {name} must be a number, not {weight!r}.")


def _check_rewards(stage: Stage, game: TextGame) -> None:
    _check_weights(stage)
    if stage.kind != "grpo":
        return
    terms = REWARD_TERMS + game.tallies + game.reply_terms + game.move_terms
    for name in stage.rewards:
        if name not in terms and not plugins.code(name):
            raise UsageError(
                f"With these game options there is no reward term {name!r}. "
                f"Choose from: {', '.join(terms)}, or give FILE.py:FUNCTION."
            )

    def tried(term: rewards.Term) -> Any:
        state, action = game.rules.init(jax.random.key(0)), game.to_action(forms.silence(game.form))
        return term.traced(state=state, seat=jnp.int32(0), observation=game.rules.observe(state, 0), action=action)

    for term in rewards.among(stage.rewards):
        if not term.on_host:
            jax.eval_shape(partial(tried, term))
        else:
            distributed.check_alone(f"The reward term {term.name}")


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
