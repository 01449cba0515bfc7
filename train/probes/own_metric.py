"""What a stage was meant to raise, on cases that neither its training nor its choice of checkpoint met."""

import math
from typing import NamedTuple

import numpy as np

from eval import evaluation
from eval.matches import Referee
from eval.positions import PositionScorer
from jaxrl_games.data import feeds
from jaxrl_games.data.reading import DataSet
from jaxrl_games.runtime.policy_names import BotPolicy
from models.backbone import Adapter
from train.algorithms.sft import SFTTrainer
from train.stages.prepare import PreparedStage


class Measured(NamedTuple):
    name: str
    values: list[float]  # one for each case, the same cases for any adapter; none if the data has no test split


def measure(prepared: PreparedStage, data: DataSet | None, adapter: Adapter, count: int) -> Measured:
    """A mixed stage is judged by its own game, the first part."""
    trainer = prepared.trainer
    validator = prepared.validator
    assert validator is not None  # a recipe with probes has only games in JAX
    stage = validator.stage
    game = validator.game
    player = validator.player
    held_out = data is None or "test" in data.summary.examples
    player.use(adapter)
    if isinstance(trainer, SFTTrainer):
        count = min(count, data.summary.examples.get("test", 0)) if data else count
        batches = range(math.ceil(count / stage.batch_size))
        return Measured("log-likelihood", [-trainer.loss(adapter, "test", index) for index in batches])

    # On fixed positions, since in whole games a policy could raise these terms by being asked more often.
    if terms := [term for term in stage.rewards if term in game.reply_terms + game.move_terms]:
        if not held_out:
            return Measured(" + ".join(terms), [])
        bot = (stage.teacher or BotPolicy.default(game.rules)).script(game.rules)
        feed = validator.feed if data else feeds.Judged(game, bot, stage.slips, validator.seed, prepared.number)
        scores = PositionScorer(game, feed, "test", feed.at_most("test", count)).score(player)
        return _weighed(stage.rewards, {term: scores[term] for term in terms}, np.arange(len(scores[terms[0]])))

    seats, deals = evaluation.schedule(game, stage.seat, count)
    results = Referee(game, validator.referees[0].opponent).play(player, seats, validator.seed, deals)
    scores = {term: results.scores[term] for term in game.tallies if term in stage.rewards}
    return _weighed({"game": 1.0} | stage.rewards, {"game": results.scores["reward"]} | scores, deals)


def _weighed(weights: dict[str, float], scores: dict[str, np.ndarray], deals: np.ndarray) -> Measured:
    total = np.sum([weights[term] * np.nan_to_num(values) for term, values in scores.items()], 0)
    return Measured(" + ".join(scores), (np.bincount(deals, total) / np.bincount(deals)).tolist())
