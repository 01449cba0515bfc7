"""Everything but the adapter that the next step depends on. A checkpoint holds all of it."""

from collections.abc import Mapping
from typing import Generic, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from jaxrl_games.policies import checkpoints
from jaxrl_games.rollouts.setup import Seated
from jaxrl_games.runtime.trees import select
from models.backbone import Adapter
from train.algorithms import opponent_pool
from train.algorithms.mirror import Mirror
from train.algorithms.optimizer import OptState
from train.recipe import Stage

NEARLY_ALL = 0.9
Progress = TypeVar("Progress")


class TrainState(NamedTuple, Generic[Progress]):
    progress: Progress  # each trainer's own; it has at least the `step` within the stage
    opt_state: OptState

    def stored(self) -> dict[str, Array]:
        """The arrays under their names in a checkpoint. Those of `progress` go by the names of its fields."""
        return checkpoints.by_name(self.progress) | checkpoints.by_name({"descent": self.opt_state})

    def restored(self, stored: Mapping[str, Array]) -> Self:
        opt_state = checkpoints.filled({"descent": self.opt_state}, stored)["descent"]
        return self._replace(progress=checkpoints.filled(self.progress, stored), opt_state=opt_state)


class RolloutState(NamedTuple):
    """How far GRPO has come with one game."""

    step: Int[Array, ""]
    key: Array  # as raw data; each step folds its number into it
    games: Seated | None  # the live ones; None for episodes, and for positions from data, in which `step` is the place
    pool: Adapter | None
    flat_in_a_row: Int[Array, ""]  # steps in which nearly every group's rewards were equal
    mirror: Mirror | None = None
    magnet: Adapter | None = None  # the reference of the KL term, if that moves

    @property
    def step_key(self) -> PRNGKeyArray:
        return jax.random.fold_in(jax.random.wrap_key_data(self.key), self.step)

    def advanced(self, stage: Stage, adapter: Adapter, flat_share: Array) -> Self:
        """After a step that gave `adapter`, and in which that share of the groups had nothing to compare."""
        step = self.step + 1
        pool = self.pool and opponent_pool.updated(stage, self.pool, step, adapter)
        flat_in_a_row = jnp.where(flat_share >= NEARLY_ALL, self.flat_in_a_row + 1, 0)
        magnet = self.magnet and select(step % stage.magnet_every == 0, adapter, self.magnet)
        return self._replace(step=step, pool=pool, flat_in_a_row=flat_in_a_row, magnet=magnet)
