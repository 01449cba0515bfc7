"""A stage's gain: the reward of its best checkpoint less that of its start, paired on the same games."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eval import statistics
from eval.request import Request
from eval.schema import Gain, Report
from eval.statistics import Bounds, present
from jaxrl_games.policies.checkpoints import START, Checkpoints
from jaxrl_games.policies.policy_card import PolicyCard, Setting


class Conditions(NamedTuple):
    """All that decides the games of a closing evaluation, but for the weights."""

    setting: Setting
    request: Request


class Played(NamedTuple):
    stage: int
    conditions: Conditions
    rewards: np.ndarray  # of the stage's best checkpoint, in each game


class Gains:
    """It sees a run's closing evaluations in order. Each stage's best checkpoint is the next stage's start."""

    def __init__(self, run: Path) -> None:
        self.run = run
        self._settings = PolicyCard.read(run).stages
        self._played: list[Played] = []

    def start_to_play(self, stage: int, request: Request) -> str | None:
        """The stage's start, if it has a gain to report and the start has yet to play these games."""
        if self._reports_gain(stage) and self._known_start(stage, request) is None:
            return _start_of(stage)
        return None

    def settle(self, stage: int, request: Request, report: Report, bounds: Bounds, reusable: bool) -> None:
        """Take each game's results out of `report`, and put the gain in.

        They are `reusable` if the checkpoint would meet the same opponents as the next stage's start.
        """
        scores = report.pop("scores", None)
        deals = report.pop("dealt", None)
        before = report.pop("start_rewards", self._known_start(stage, request))
        if scores is None or "failure" in report:
            return
        after = scores["reward"]
        if reusable:
            self._played.append(Played(stage, self._conditions(stage, request), after))
        if self._reports_gain(stage) and before is not None:
            step = Checkpoints(self.run).find(_start_of(stage)) if stage else 0
            if gain := between(before, after, deals, bounds, step):
                report["gain"] = gain

    def _reports_gain(self, stage: int) -> bool:
        return self._settings[stage].kind == "grpo"

    def _known_start(self, stage: int, request: Request) -> np.ndarray | None:
        """The start's rewards, if it played these very games as the best of the stage before."""
        wanted = self._conditions(stage, request)
        alike = (each for each in self._played if each.stage == stage - 1 and each.conditions == wanted)
        return next((each.rewards for each in alike), None)

    def _conditions(self, stage: int, request: Request) -> Conditions:
        """The fields that have no bearing on play are blanked, so that any new one counts as a difference."""
        setting = replace(self._settings[stage], kind="", last_step=0, mixed_with=[])
        return Conditions(setting, replace(request, policy="", positions=0))


def between(
    before: np.ndarray, after: np.ndarray, deals: np.ndarray | None, bounds: Bounds, start_step: int
) -> Gain | None:
    """None if no game paid both a reward."""
    both = present(before) & present(after)
    if not both.any():
        return None
    return Gain(
        reward=statistics.paired(after, before, deals, bounds),
        start_reward=statistics.mean(before[both]),
        start_step=start_step,
    )


def _start_of(stage: int) -> str:
    return f"stage{stage - 1}" if stage else START
