"""A run's Orbax checkpoints."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from jaxrl_games.runtime import distributed, formats, remote_dir
from jaxrl_games.runtime.errors import UsageError

FORMAT = 1


class Checkpoints:
    """The latest checkpoint and each stage's best. Each has the items `adapter` and `training`, saved together."""

    def __init__(self, run: Path, writable: bool = False) -> None:
        self.run = run
        self.folder = remote_dir.home(run.absolute()) / remote_dir.CHECKPOINTS
        options = ocp.CheckpointManagerOptions(
            best_fn=_merit,
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(1), _BestOfEachStage()]),
            enable_async_checkpointing=False,
            cleanup_tmp_directories=writable,
            create=writable,
        )
        self._manager = ocp.CheckpointManager(self.folder, options=options)

    @property
    def latest(self) -> int | None:
        return self._manager.latest_step()

    def find(self, which: str) -> int:
        """The step meant by `best`, `latest`, `stageN` or a number. `best` is the last validated stage's."""
        steps = sorted(self._manager.all_steps())
        if not steps:
            raise UsageError(f"{self.run} has no checkpoint yet. Train it further first.")
        metrics = {step: self._manager.metrics(step) or {} for step in steps}
        bests = _bests(metrics)
        best = max((step for step in bests.values() if _merit(metrics[step]) > -math.inf), default=steps[-1])
        named = {"latest": steps[-1], "best": best, **{f"stage{stage}": step for stage, step in bests.items()}}
        named |= {str(step): step for step in steps}
        if (step := named.get(which)) is None:
            raise UsageError(f"{self.run} has no checkpoint {which!r}. Choose from: {', '.join(named)}.")
        return step

    def save(self, step: int, validation: float | None, stage: int = 0, **items: Any) -> None:
        saves = {name: ocp.args.StandardSave(_stored(tree)) for name, tree in items.items()}
        metrics = {formats.KEY: FORMAT, "validation": validation, "stage": stage}
        with distributed.together():
            remote_dir.publish(self.run)  # so that the logs never lag behind a checkpoint
        try:
            self._manager.save(step, args=ocp.args.Composite(**saves), metrics=metrics, force=True)
        except (OSError, ValueError) as error:  # the second is TensorStore's
            raise UsageError(
                f"Cannot save step {step} in {self.folder} ({type(error).__name__}), perhaps for lack of room.\n"
                "The earlier checkpoints are intact, and the same command goes on from the latest."
            ) from None

    def restore(self, step: int, **like: Any) -> dict[str, Any]:
        """Read items into the shapes and devices of the trees given."""
        formats.check(self.folder / str(step), (self._manager.metrics(step) or {}).get(formats.KEY, FORMAT), FORMAT)
        wanted = {
            name: ocp.args.StandardRestore(jax.tree.map(ocp.utils.to_shape_dtype_struct, _stored(tree)))
            for name, tree in like.items()
        }
        try:
            items = self._manager.restore(step, args=ocp.args.Composite(**wanted))
        except Exception as error:  # Orbax passes on whatever its storage layers raise
            raise UsageError(
                f"Cannot read the checkpoint {self.folder / str(step)} ({type(error).__name__}).\n"
                "Restore it from a copy, or move it away to use the other checkpoint."
            ) from None
        return {name: _filled(tree, items[name]) for name, tree in like.items()}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _stored(tree: Any) -> dict[str, Any]:
    """Arrays by name, so that a file does not depend on our classes. Orbax refuses empty arrays."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if leaf.size}


def _filled(tree: Any, stored: dict[str, Any]) -> Any:
    return jax.tree.map_with_path(lambda path, leaf: stored[_name(path)] if leaf.size else leaf, tree)


def _merit(metrics: dict[str, Any]) -> float:
    """A checkpoint that was not validated is the best only while there is no other."""
    return -math.inf if metrics.get("validation") is None else metrics["validation"]


def _bests(metrics: dict[int, dict[str, Any]]) -> dict[int, int]:
    """Each stage's best step. A tie goes to the later one."""
    ranked = sorted(metrics, key=lambda step: (_merit(metrics[step]), step))
    return dict(sorted({metrics[step].get("stage", 0): step for step in ranked}.items()))


class _BestOfEachStage:
    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        kept = _bests({each.step: each.metrics or {} for each in checkpoints}).values()
        return [each.step in kept for each in checkpoints]
