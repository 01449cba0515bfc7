"""What GRPO logs about a batch, and shows while it runs. docs/metrics.md defines each figure."""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_games.rollouts.batch import Batch
from jaxrl_games.runtime import cli
from train.algorithms.state import RolloutState
from train.recipe import Stage

FLAT_STEPS = 5  # steps without anything to compare, before a warning


def describe(stage: Stage, cumulative_terms: Sequence[str], batch: Batch) -> dict[str, Array]:
    live = batch.live
    firsts = live & (batch.turns == 0)  # to which the whole game's terms have been credited
    means = {name: _mean(batch.terms[name], firsts if name in cumulative_terms else live) for name in stage.rewards}
    metrics = {f"rewards/{name}": mean for name, mean in means.items()}
    metrics["reward"] = jnp.stack([weight * means[name] for name, weight in stage.rewards.items()]).sum()
    metrics["completion_length"] = _mean(batch.samples.lengths.ravel(), live.ravel())
    metrics["valid_replies"] = _mean(batch.valid, live)
    metrics["decisions"] = live.sum()
    if stage.thinking_tokens:
        metrics["thinking_cut_off"] = _mean(batch.samples.cut_off.ravel(), live.ravel())
    return metrics | {name: jnp.asarray(value) for name, value in (batch.metrics or {}).items()}


def status(stage: Stage, games: Sequence[RolloutState], metrics: dict[str, float]) -> str:
    if any(game.flat_in_a_row == FLAT_STEPS for game in games):
        cli.log(
            f"warning: for {FLAT_STEPS} steps nearly every group's rewards were equal, so nothing is being "
            "learnt from them. The policy has settled, or the reward cannot tell replies apart."
        )
    kl = f"KL {metrics['kl']:.3f}  " if stage.beta else ""
    return f"reward {metrics['reward']:.2f}  {kl}{metrics['decisions'] / metrics['seconds']:.1f} decisions/s"


def _mean(values: Array, where: Array) -> Array:
    return jnp.where(where, values, 0).sum() / jnp.maximum(where.sum(), 1)
