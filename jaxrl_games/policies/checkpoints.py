"""A run's Orbax checkpoints."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from jaxtyping import Array, PyTree
from orbax.checkpoint import checkpoint_managers as policies
from orbax.checkpoint.checkpoint_managers import PolicyCheckpointInfo

from jaxrl_games.runtime import distributed, formats, remote_dir
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.runtime.trees import Tree

FORMAT = 1
Metrics = Mapping[str, Any]  # as `save` wrote them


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

    def save(self, step: int, validation: float | None, stage: int = 0, **items: PyTree[Array]) -> None:
        saves = {name: ocp.args.StandardSave(by_name(tree)) for name, tree in items.items()}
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

    def restore(self, step: int, **like: PyTree[Array]) -> dict[str, PyTree[Array]]:
        """Read items into the shapes and devices of the trees given."""
        formats.check(self.folder / str(step), (self._manager.metrics(step) or {}).get(formats.KEY, FORMAT), FORMAT)
        wanted = {
            name: ocp.args.StandardRestore(jax.tree.map(ocp.utils.to_shape_dtype_struct, by_name(tree)))
            for name, tree in like.items()
        }
        try:
            items = self._manager.restore(step, args=ocp.args.Composite(**wanted))
        except Exception as error:  # Orbax passes on whatever its storage layers raise
            raise UsageError(
                f"Cannot read the checkpoint {self.folder / str(step)} ({type(error).__name__}).\n"
                "Restore it from a copy, or move it away to use the other checkpoint."
            ) from None
        return {name: filled(tree, items[name]) for name, tree in like.items()}


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def by_name(tree: PyTree[Array]) -> dict[str, Array]:
    """Arrays by name, so that a file does not depend on our classes. Orbax refuses empty arrays."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if leaf.size}


def filled(tree: Tree, stored: Mapping[str, Array]) -> Tree:
    """The inverse of `by_name`."""
    return jax.tree.map_with_path(lambda path, leaf: stored[_name(path)] if leaf.size else leaf, tree)


def _merit(metrics: Metrics) -> float:
    """A checkpoint that was not validated is the best only while there is no other."""
    return -math.inf if metrics.get("validation") is None else metrics["validation"]


def _bests(metrics: dict[int, Metrics]) -> dict[int, int]:
    """Each stage's best step. A tie goes to the later one."""
    ranked = sorted(metrics, key=lambda step: (_merit(metrics[step]), step))
    return dict(sorted({metrics[step].get("stage", 0): step for step in ranked}.items()))


class _BestOfEachStage:
    def should_preserve(self, checkpoints: Sequence[PolicyCheckpointInfo], *, context: object) -> list[bool]:
        kept = _bests({each.step: each.metrics or {} for each in checkpoints}).values()
        return [each.step in kept for each in checkpoints]
