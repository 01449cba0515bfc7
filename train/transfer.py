"""Does training carry over? A recipe's probes are played before its first stage and after each, on the same games."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eval import evaluation
from eval.entrants import Request
from eval.matches import Referee
from eval.positions import Examiner
from jaxrl_games import formats, games, terminal
from jaxrl_games.data import feeds
from jaxrl_games.data.reading import DataSet
from jaxrl_games.players import BotPlayer, ModelPlayer, Player
from jaxrl_games.policies import BotPolicy, ModelPolicy
from jaxrl_games.speaker import Speaker
from jaxrl_games.venues import Venue
from models.backbone import Adapter
from train import own_metric, transfer_table
from train.folder import TRANSFER
from train.recipe import Probe, Recipe
from train.setup import Course

BASE = "base"


class _Prober:
    def __init__(self, probe: Probe, policy: ModelPolicy, seed: int) -> None:
        self.probe, self.seed = probe, seed
        self.game = game = games.configure(probe.game, probe.game_options, None)
        rivals = probe.opponents or evaluation.usual_opponents(game)
        other: Player | None = None
        venue = Venue(Request(rivals), "", probe.game, probe.game_options, game)
        if rivals.startswith("bot:"):
            other = BotPlayer(game, BotPolicy(rivals))
        elif rivals != evaluation.SELF:
            other = venue.guest(rivals, policy.vocabulary, policy if rivals == BASE else None)
        speaker = Speaker(game, policy.vocabulary, rivals_write=game.relays and not rivals.startswith("bot:"))
        self.player, self.referee = ModelPlayer(speaker, policy, game.temperature), Referee(game, other)
        feed = feeds.Judged(game, game.rules.bots[game.rules.default_bot], 0, seed)
        self.examiner = Examiner(game, feed, "test", probe.positions) if probe.positions else None

    def __call__(self, adapter: Adapter) -> dict[str, Any]:
        self.player.use(adapter)
        seats, deals = evaluation.schedule(self.game, "all" if self.game.rules.duplicate else 0, self.probe.episodes)
        with terminal.progress(f"Probing {self.probe.game}:", len(seats)) as advance:
            results = self.referee.play(self.player, seats, self.seed, deals, advance)
        if results.failure:
            raise results.failure
        judged = self.examiner.score(self.player) if self.examiner else {}
        idle = self.examiner.baselines() if self.examiner else {}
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

    def before(self, course: Course, adapter: Adapter) -> None:
        if not course.number:
            self._probe(0, adapter)
        self._own(course, "before", adapter)

    def after(self, course: Course, adapter: Adapter) -> None:
        self._own(course, "after", adapter)
        self._probe(course.number + 1, adapter)

    def _own(self, course: Course, when: str, adapter: Adapter) -> None:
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
