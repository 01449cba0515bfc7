"""Which checkpoints a run has, how they scored, and which of them `best`, `latest` and `stageN` stand for.

Each checkpoint holds its own score. `scores.json` repeats the scores of those that the run means to keep. So one that
has been lost is missed, and a reader can tell it from one that the run is deleting.
"""

import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from etils import epath
from orbax.checkpoint import utils as orbax_utils

from jaxrl_games.runtime import cli, formats, remote_dir
from jaxrl_games.runtime.errors import UsageError
from models import textfiles

FORMAT = 1
SCORES = "scores.json"
METRICS = "metrics/metrics"  # within a checkpoint


class Score(NamedTuple):
    validation: float | None = None  # None if the checkpoint was not validated
    stage: int | None = None  # None if its metrics are lost
    since: int = 0  # the step after which the run's inputs last changed; scores from before then do not compare

    @property
    def merit(self) -> float:
        """A checkpoint that was not validated is the best only while there is no other."""
        return -math.inf if self.validation is None else self.validation


Scores = Mapping[int, Score]  # by step


class Listing(NamedTuple):
    present: Scores
    lost: Scores  # those that the run kept, and that are gone
    discarded: list[int]  # what is left of those that it was deleting
    complaints: list[str]  # about files that cannot be read


def names(scores: Scores) -> dict[str, int]:
    """The step that each name stands for. `best` is the best of the last stage that was validated."""
    if not scores:
        return {}
    latest = max(scores)
    ranked = sorted(scores, key=lambda step: (scores[step].since, scores[step].merit, step))
    of_stage = {stage: step for step in ranked if (stage := scores[step].stage) is not None}
    since = max(score.since for score in scores.values())
    validated = [step for step in of_stage.values() if scores[step].validation is not None]
    best = max((step for step in validated if scores[step].since == since), default=latest)
    named = {"latest": latest, "best": best}
    named |= {f"stage{stage}": step for stage, step in sorted(of_stage.items())}
    return named | {str(step): step for step in sorted(scores)}


def worth_keeping(scores: Scores) -> set[int]:
    """The latest, the best of each stage under each version of the inputs, and any that cannot be ranked."""
    ranked = sorted(scores, key=lambda step: (scores[step].merit, step))
    bests = {(scores[step].stage, scores[step].since): step for step in ranked}
    unranked = [step for step, score in scores.items() if score.stage is None]
    return {max(scores), *bests.values(), *unranked}


def find(run: Path, which: str) -> int:
    """The step meant by `best`, `latest`, `stageN` or a number."""
    found = listing(run)
    home = remote_dir.home(run)
    named = names(found.present)
    meant = names({**found.lost, **found.present}).get(which)
    if which not in named:
        cause = f"has no checkpoint {which!r}" if named else "has no checkpoint yet"
        if meant is not None:
            cause = f"has lost its checkpoint {which!r}, step {meant}"
        cure = f"Choose from: {', '.join(named)}." if named else "Train it further first."
        raise UsageError(f"{home} {cause}. {cure}")
    for complaint in found.complaints:
        _warn_once(complaint)
    if meant != named[which]:
        _warn_once(f"{home} has lost its checkpoint {which!r}, step {meant}. Step {named[which]} is used instead.")
    return named[which]


def listing(run: Path) -> Listing:
    """A run that is under way may save meanwhile, and then its folder is read again."""
    home = epath.Path(remote_dir.home(run.absolute()))
    while True:
        before = _text(home / SCORES)
        found = _listing(home, before)
        if _text(home / SCORES) == before:
            return found


def record(run: Path, scores: Scores) -> None:
    home = remote_dir.home(run.absolute())
    fields = {str(step): score._asdict() for step, score in sorted(scores.items())}
    if isinstance(home, Path):
        formats.write(home / SCORES, FORMAT, fields)
    else:  # an object in a bucket is always replaced whole
        (home / SCORES).write_text(formats.text(FORMAT, fields))


def _listing(home: epath.Path, scores_text: str | None) -> Listing:
    complaints = []
    recorded = {}
    if scores_text is not None:
        try:
            recorded = {int(step): _score(fields) for step, fields in _fields(home / SCORES, scores_text).items()}
        except (textfiles.Unreadable, TypeError):
            complaints.append(f"{home / SCORES} cannot be read, so a missing checkpoint would go unnoticed.")
    folder = home / remote_dir.CHECKPOINTS
    present = {}
    discarded = []
    for step in orbax_utils.checkpoint_steps(folder) if folder.is_dir() else []:
        path = folder / str(step) / METRICS
        try:
            present[step] = _score(_fields(path, _text(path) or ""))
        except (textfiles.Unreadable, TypeError):
            if step not in recorded and step < max(recorded, default=0):
                discarded.append(step)
                continue
            present[step] = recorded.get(step, Score())
            outcome = "it cannot be the best" if present[step].stage is None else f"its score is taken from {SCORES}"
            complaints.append(f"{path} cannot be read, so {outcome}.")
    lost = {step: score for step, score in recorded.items() if step not in present}
    return Listing(present, lost, discarded, complaints)


def _text(path: epath.Path) -> str | None:
    try:
        return path.read_bytes().decode(errors="replace")
    except FileNotFoundError:
        return None


def _fields(path: epath.Path, text: str) -> dict[str, object]:
    fields = textfiles.from_json(text)
    if not isinstance(fields, dict) or formats.KEY not in fields:
        raise TypeError(path)
    formats.check(path, fields.pop(formats.KEY), FORMAT)
    return fields


def _score(fields: object) -> Score:
    score = Score(**fields)  # type: ignore[arg-type]
    kinds = (int | float | None, int | None, int)
    if not all(map(isinstance, score, kinds)):
        raise TypeError(score)
    return score


@cache
def _warn_once(message: str) -> None:
    cli.log(f"warning: {message}")
