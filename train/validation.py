"""Judging a checkpoint on fixed batches, positions and whole games, none of which training or evaluation meets."""

from functools import cached_property

import numpy as np

from eval import evaluation
from eval.matches import PLAYER, Referee
from eval.players import BotPlayer, ModelPlayer
from eval.positions import Examiner
from jaxrl_games.data.feeds import Feed
from jaxrl_games.policies import BotPolicy, ModelPolicy
from jaxrl_games.speaker import Speaker
from models.backbone import Adapter
from train.recipe import Stage


class Validator:
    """It plays as `python -m eval` does by default, with its own memory."""

    def __init__(self, stage: Stage, speaker: Speaker, policy: ModelPolicy, feed: Feed, seed: int) -> None:
        self.stage, self.game, self.feed, self.seed = stage, speaker.game, feed, seed
        self.player = ModelPlayer(speaker, policy, evaluation.Request.temperature)
        others = stage.opponents or evaluation.usual_opponents(self.game)
        opponent = None if others == evaluation.SELF else BotPlayer(self.game, BotPolicy(others))
        self.referee = Referee(self.game, opponent, "validation games")

    def __call__(self, adapter: Adapter, merit: float) -> tuple[dict[str, float], float]:
        """Figures to log, and the merit that picks the best checkpoint: the one given, unless games are played."""
        stage, figures = self.stage, {}
        self.player.use(adapter)
        if stage.validation_positions:
            figures |= {f"positions/{name}": values for name, values in self._examiner.score(self.player).items()}
        if stage.validation_games:
            turn_about = np.arange(stage.validation_games, dtype=np.int32) % self.game.rules.num_players
            seats = turn_about if stage.seat == "all" else np.full_like(turn_about, stage.seat)
            results = self.referee.play(self.player, seats, self.seed)
            figures |= {f"games/{name}": values for name, values in (results.scores | results.judged[PLAYER]).items()}
            merit = float(results.scores[stage.best_by].mean())
        return {f"validation/{name}": float(np.nanmean(values)) for name, values in figures.items()}, merit

    @cached_property
    def _examiner(self) -> Examiner:
        count = self.feed.at_most("validation", self.stage.validation_positions)
        return Examiner(self.game, self.feed, "validation", count)
