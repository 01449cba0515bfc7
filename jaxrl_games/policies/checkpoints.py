"""A run's weights: its Orbax checkpoints, and those that it began with."""

from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from jaxtyping import Array, PyTree
from safetensors import SafetensorError
from safetensors.numpy import load_file

from jaxrl_games.policies import scores
from jaxrl_games.policies.policy_card import PolicyCard
from jaxrl_games.policies.scores import Score
from jaxrl_games.runtime import distributed, formats, remote_dir
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.runtime.trees import Tree

START = "start"  # as in RUN@start, which is step 0
START_FILE = "start.safetensors"

Items = dict[str, PyTree[Array]]


class Checkpoints:
    """The latest checkpoint and each stage's best. Each has the items `adapter` and `training`, saved together."""

    def __init__(self, run: Path, writable: bool = False) -> None:
        self.run = run
        self.folder = remote_dir.home(run.absolute()) / remote_dir.CHECKPOINTS
        if writable:
            # `scores` reads the metrics and chooses what to delete, so the manager only writes.
            options = ocp.CheckpointManagerOptions(
                best_fn=lambda metrics: 0,  # without one, it would not write the metrics
                lightweight_initialize=True,
                enable_async_checkpointing=False,
                cleanup_tmp_directories=True,
            )
            self._writer = ocp.CheckpointManager(self.folder, options=options)

    @property
    def latest(self) -> int | None:
        return max(scores.listing(self.run).present, default=None)

    def find(self, which: str) -> int:
        """The step meant by `best`, `latest`, `stageN` or a number."""
        return scores.find(self.run, which)

    def save(self, step: int, validation: float | None, stage: int = 0, since: int = 0, **items: PyTree[Array]) -> None:
        saves = {name: ocp.args.StandardSave(by_name(tree)) for name, tree in items.items()}
        metrics = {formats.KEY: scores.FORMAT, **Score(validation, stage, since)._asdict()}
        with distributed.together():
            remote_dir.publish(self.run)  # so that the logs never lag behind a checkpoint
        try:
            self._writer.save(step, args=ocp.args.Composite(**saves), metrics=metrics, force=True)
        except (OSError, ValueError) as error:  # the second is TensorStore's
            raise UsageError(
                f"Cannot save step {step} in {self.folder} ({type(error).__name__}), perhaps for lack of room.\n"
                "The earlier checkpoints are intact, and the same command goes on from the latest."
            ) from None
        with distributed.together():
            if distributed.is_first():
                self._prune(step)

    def read(self, which: str, **like: PyTree[Array]) -> tuple[int, Items]:
        """The step that `which` means, and its items. A run that is under way may replace it during the reading."""
        while True:
            step = self.find(which)
            try:
                items = self.restore(step, **like)
            except UsageError:
                if self.find(which) == step:
                    raise
                continue
            if self.find(which) == step:
                return step, items

    def restore(self, step: int, **like: PyTree[Array]) -> Items:
        """Read items into the shapes and devices of the trees given."""
        wanted = {
            name: ocp.args.StandardRestore(jax.tree.map(ocp.utils.to_shape_dtype_struct, by_name(tree)))
            for name, tree in like.items()
        }
        reader = ocp.Checkpointer(ocp.CompositeCheckpointHandler())
        try:
            items = reader.restore(self.folder / str(step), args=ocp.args.Composite(**wanted))
        except Exception as error:  # Orbax passes on whatever its storage layers raise
            raise UsageError(
                f"Cannot read the checkpoint {self.folder / str(step)} ({type(error).__name__}).\n"
                "Restore it from a copy, or move it away to use the other checkpoint."
            ) from None
        return {name: filled(tree, items[name]) for name, tree in like.items()}

    def _prune(self, saved: int) -> None:
        """A checkpoint leaves the scores first and the disk afterwards, so that no reader takes it for a lost one."""
        found = scores.listing(self.run)
        missed = {step: score for step, score in found.lost.items() if step < saved}
        known = {**missed, **found.present}
        kept = scores.worth_keeping(found.present) | scores.worth_keeping(known)
        scores.record(self.run, {step: known[step] for step in kept})
        for step in {*found.present, *found.discarded} - kept:
            (self._writer.directory / str(step)).rmtree()


def read_start(run: Path, card: PolicyCard) -> dict[str, np.ndarray] | None:
    """The trainable weights that the run began with, unless those were the base's own."""
    if not card.lineage or card.lineage[-1]["name"] == card.base_model:
        return None
    try:
        return load_file(run / START_FILE)
    except (SafetensorError, OSError) as error:
        raise UsageError(
            f"Cannot read {run / START_FILE}, the run's starting point and KL reference ({error}). Restore it."
        ) from None


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def by_name(tree: PyTree[Array]) -> dict[str, Array]:
    """Arrays by name, so that a file does not depend on our classes. Orbax refuses empty arrays."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree) if leaf.size}


def filled(tree: Tree, stored: Mapping[str, Array]) -> Tree:
    """The inverse of `by_name`."""
    return jax.tree.map_with_path(lambda path, leaf: stored[_name(path)] if leaf.size else leaf, tree)
