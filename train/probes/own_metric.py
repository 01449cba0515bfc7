"""What a stage was meant to raise, on cases that neither its training nor its choice of checkpoint met."""

import math
from typing import NamedTuple

import numpy as np

from eval import bounds, evaluation, statistics
from eval.matches import Referee
from eval.positions import PositionScorer
from eval.statistics import UNKNOWN, Bounds
from jaxrl_games.data import feeds
from jaxrl_games.data.reading import DataSet
from jaxrl_games.games import registry
from jaxrl_games.runtime.policy_names import BotPolicy
from models.backbone import Adapter
from train.algorithms.sft import SFTTrainer
from train.recipe import Stage
from train.stages.prepare import PreparedStage

LIKELIHOOD = "log-likelihood"
PLUS = " + "  # between the terms in a metric's name


class Measured(NamedTuple):
    name: str
    values: np.ndarray  # one for each case, the same cases for any adapter; none if the data has no test split
    games: np.ndarray  # which game, deal or chat each case is from, since those of one are not independent


def measure(prepared: PreparedStage, data: DataSet | None, adapter: Adapter, count: int) -> Measured:
    """A mixed stage is judged by its own game, the first part."""
    trainer = prepared.trainer
    validator = prepared.validator
    assert validator is not None  # a recipe with probes has only games in JAX
    stage = validator.stage
    game = validator.game
    player = validator.player
    held_out = data is None or "test" in data.summary.examples
    nothing = np.zeros(0)
    player.use(adapter)
    if isinstance(trainer, SFTTrainer):
        if not held_out:
            return Measured(LIKELIHOOD, nothing, nothing)
        count = min(count, data.summary.examples["test"]) if data else count
        batches = range(math.ceil(count / stage.batch_size))
        losses = np.concatenate([trainer.reply_losses(adapter, "test", index) for index in batches])
        return Measured(LIKELIHOOD, -losses[:count], trainer.lessons.games("test", count))

    # On fixed positions, since in whole games a policy could raise these terms by being asked more often.
    if terms := [term for term in stage.rewards if term in game.reply_terms + game.move_terms + game.value_terms]:
        if not held_out:
            return Measured(PLUS.join(terms), nothing, nothing)
        bot = (stage.data_bot or BotPolicy.default(game.rules)).script(game.rules)
        feed = validator.feed if data else feeds.Judged(game, bot, stage.slips, validator.seed, prepared.number)
        scorer = PositionScorer(game, feed, "test", feed.at_most("test", count))
        scores = scorer.score(player)
        return _weighed(stage, {term: scores[term] for term in terms}, scorer.games)

    seats, deals = evaluation.schedule(game, stage.seat, count)
    results = Referee(game, validator.referees[0].opponent).play(player, seats, validator.seed, deals)
    scores = {term: results.scores[term] for term in game.tallies if term in stage.rewards}
    by_game = _weighed(stage, {"game": results.scores["reward"]} | scores, deals)
    by_deal = by_game.values.reshape(len(np.unique(deals)), -1)  # a deal's games follow each other
    return Measured(by_game.name, np.array([statistics.mean(each) for each in by_deal]), np.unique(deals))


def bounds_of(name: str, stage: Stage) -> Bounds:
    """What is known beforehand of the stage's metric of that name."""
    if name == LIKELIHOOD:
        return UNKNOWN
    known = bounds.of_game(registry.configure(stage.game, stage.game_options, None))
    weights = {term: _weight(stage, term) for term in name.split(PLUS)}
    return bounds.of_sum(weights, known | {"game": known.get("reward", UNKNOWN)})


def _weight(stage: Stage, term: str) -> float:
    return stage.rewards.get(term, 1.0)  # the game's reward counts even in a stage that does not train on it


def _weighed(stage: Stage, scores: dict[str, np.ndarray], games: np.ndarray) -> Measured:
    """A case that lacks a term has no value."""
    total = np.sum([_weight(stage, term) * values for term, values in scores.items()], 0)
    return Measured(PLUS.join(scores), total, games)
