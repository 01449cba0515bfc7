"""The optimiser that both kinds of stage use: a schedule, clipping, and skipping a gradient that is not finite."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Int

from models.backbone import Adapter
from train.recipe import Stage

ADAM_RMS = 0.2  # Muon's updates are scaled to this, about the size of AdamW's, so that one learning rate serves both


class OptState(NamedTuple):
    optimiser: Any
    skipped: Int[Array, ""]  # updates dropped for a gradient that was not finite
    skipped_in_a_row: Int[Array, ""]


class Optimizer:
    def __init__(self, stage: Stage, updates: int = 1) -> None:
        """The learning rate changes every `updates` updates."""
        self.updates, self.schedule = updates, learning_rates(stage)
        if stage.optimizer == "muon":
            method = optax.contrib.muon(
                self._rate,
                beta=stage.momentum,
                adam_b1=stage.momentum,
                weight_decay=stage.weight_decay,
                adam_weight_decay=stage.weight_decay,
                muon_weight_dimension_numbers=_matrices,
                consistent_rms=ADAM_RMS,
            )
        else:
            method = optax.adamw(self._rate, b1=stage.momentum, weight_decay=stage.weight_decay)
        self.optimiser = optax.chain(optax.clip_by_global_norm(stage.max_grad_norm), method)

    def begin(self, adapter: Adapter) -> OptState:
        return OptState(self.optimiser.init(adapter), jnp.int32(0), jnp.int32(0))

    def apply(self, adapter: Adapter, so_far: OptState, gradient: Adapter) -> tuple[Adapter, OptState]:
        finite = jnp.isfinite(optax.tree.norm(gradient))
        changes, optimiser = self.optimiser.update(gradient, so_far.optimiser, adapter)
        changed = optax.apply_updates(adapter, changes), optimiser
        adapter, optimiser = optax.tree.where(finite, changed, (adapter, so_far.optimiser))
        return adapter, so_far._replace(optimiser=optimiser, skipped=so_far.skipped + ~finite)

    def close_step(self, step: Array, before: OptState, after: OptState) -> tuple[OptState, dict[str, Array]]:
        """Count the steps in a row that dropped an update, and describe this one."""
        rate = self.schedule(step - after.skipped // self.updates)
        in_a_row = (before.skipped_in_a_row + 1) * (after.skipped > before.skipped)
        return after._replace(skipped_in_a_row=in_a_row), {"skipped_updates": after.skipped, "learning_rate": rate}

    def _rate(self, count: Any) -> Any:
        return self.schedule(count // self.updates)


def learning_rates(stage: Stage) -> optax.Schedule:
    """The learning rate at each step, counted from 0. Neither the first step nor the last gets a rate of 0."""
    peak, warmup = stage.learning_rate, stage.warmup_steps
    remaining = max(stage.steps - warmup, 1)
    decay = {
        "constant": optax.constant_schedule(peak),
        "linear": optax.linear_schedule(peak, 0, remaining),
        "cosine": optax.cosine_decay_schedule(peak, remaining),
    }[stage.schedule]
    return optax.join_schedules([optax.linear_schedule(peak / (warmup + 1), peak, warmup), decay], [warmup])


def _matrices(adapter: Any) -> Any:
    """The layers' matrices are the arrays of shape [layers, outputs, inputs]."""
    stacked = optax.contrib.MuonDimensionNumbers(reduction_axis=2, output_axis=1)
    return {path: stacked if getattr(value, "ndim", 0) == 3 else None for path, value in adapter.items()}
