"""Does training carry over? A recipe's probes are played before its first stage and after each, on the same games."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eval import evaluation
from eval.matches import Referee
from eval.positions import PositionScorer
from eval.request import Request
from jaxrl_games.data import feeds
from jaxrl_games.data.reading import DataSet
from jaxrl_games.games import registry
from jaxrl_games.policies.game_generator import GameGenerator
from jaxrl_games.policies.loader import BotPolicy, ModelPolicy
from jaxrl_games.policies.matchup import Matchup
from jaxrl_games.policies.players import BotPlayer, ModelPlayer, Player
from jaxrl_games.runtime import formats, progress_bar
from models.backbone import Adapter
from train.probes import own_metric, transfer_table
from train.recipe import Probe, Recipe
from train.run.directory import TRANSFER
from train.stages.prepare import PreparedStage

BASE = "base"


class _Prober:
    def __init__(self, probe: Probe, policy: ModelPolicy, seed: int) -> None:
        self.probe, self.seed = probe, seed
        self.game = game = registry.configure(probe.game, probe.game_options, None)
        rivals = probe.opponents or evaluation.usual_opponents(game)
        other: Player | None = None
        matchup = Matchup(Request(rivals), "", probe.game, probe.game_options, game)
        if rivals.startswith("bot:"):
            other = BotPlayer(game, BotPolicy(rivals))
        elif rivals != evaluation.SELF:
            other = matchup.guest(rivals, policy.vocabulary, policy if rivals == BASE else None)
        generator = GameGenerator(game, policy.vocabulary, rivals_write=game.relays and not rivals.startswith("bot:"))
        self.player, self.referee = ModelPlayer(generator, policy, game.temperature), Referee(game, other)
        feed = feeds.Judged(game, game.rules.bots[game.rules.default_bot], 0, seed)
        self.scorer = PositionScorer(game, feed, "test", probe.positions) if probe.positions else None

    def __call__(self, adapter: Adapter) -> dict[str, Any]:
        self.player.use(adapter)
        seats, deals = evaluation.schedule(self.game, "all" if self.game.rules.duplicate else 0, self.probe.episodes)
        with progress_bar.progress(f"Probing {self.probe.game}:", len(seats)) as advance:
            results = self.referee.play(self.player, seats, self.seed, deals, advance)
        if results.failure:
            raise results.failure
        judged = self.scorer.score(self.player) if self.scorer else {}
        idle = self.scorer.baselines() if self.scorer else {}
        return {
            "deals": deals.tolist(),
            "games": _listed(results.scores),
            "positions": _listed(judged),
            "baselines": {name: _listed(scores) for name, scores in idle.items()},
        }


class Recorder:
    """Each measurement is kept, case by case, as soon as it is made. A resumed run makes the missing ones."""

    def __init__(self, recipe: Recipe, policy: ModelPolicy, data: Sequence[DataSet | None], out: Path) -> None:
        self.recipe, self.data, self.path = recipe, data, out / TRANSFER
        self.probers = [_Prober(probe, policy, recipe.seed) for probe in recipe.probes]

    def before(self, course: PreparedStage, adapter: Adapter) -> None:
        if not course.number:
            self._probe(0, adapter)
        self._own(course, "before", adapter)

    def after(self, course: PreparedStage, adapter: Adapter) -> None:
        self._own(course, "after", adapter)
        self._probe(course.number + 1, adapter)

    def _own(self, course: PreparedStage, when: str, adapter: Adapter) -> None:
        number, count = course.number, self.recipe.own_metric_cases
        self._keep(f"stage{number}/{when}", lambda: own_metric.measure(course, self.data[number], adapter, count))

    def _probe(self, stages_done: int, adapter: Adapter) -> None:
        for index, prober in enumerate(self.probers):
            if stages_done in self.recipe.probed_after(prober.probe):
                self._keep(f"probe{index}/{stages_done}", lambda prober=prober: prober(adapter))

    def _keep(self, name: str, measure: Any) -> None:
        kept = transfer_table.measurements(self.path.parent) if self.path.exists() else {}
        if name not in kept:
            formats.write(self.path, transfer_table.FORMAT, kept | {name: measure()}, indent=None)


def _listed(scores: dict[str, np.ndarray]) -> dict[str, list[Any]]:
    return {name: np.where(np.isnan(each), None, each).tolist() for name, each in scores.items()}  # type: ignore[call-overload]
