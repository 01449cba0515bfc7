"""What GRPO logs about a batch, and shows while it runs. docs/metrics.md defines each figure."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrl_games.policies import failed_replies, reply_causes
from jaxrl_games.rollouts.batch import Batch
from jaxrl_games.runtime import cli
from models.sharding import fetch
from train.algorithms.state import RolloutState
from train.recipe import Stage

FLAT_STEPS = 5  # steps without anything to compare, before a warning


def describe(stage: Stage, cumulative_terms: Sequence[str], batch: Batch) -> dict[str, Array]:
    live = batch.shares
    firsts = live * (batch.turns == 0)  # to which the whole game's terms have been credited
    means = {name: _mean(batch.terms[name], firsts if name in cumulative_terms else live) for name in stage.rewards}
    metrics = {f"rewards/{name}": mean for name, mean in means.items()}
    metrics["reward"] = jnp.stack([weight * means[name] for name, weight in stage.rewards.items()]).sum()
    metrics["completion_length"] = _mean(batch.samples.lengths.ravel(), live.ravel())
    metrics["valid_replies"] = _mean(batch.valid, live)
    metrics["decisions"] = batch.live.sum()
    if stage.thinking_tokens:
        metrics["thinking_cut_off"] = _mean(batch.samples.cut_off.ravel(), live.ravel())
    return metrics | {name: jnp.asarray(value) for name, value in (batch.metrics or {}).items()}


def failures(batches: Sequence[Batch], prefix: str = "") -> dict[str, int]:
    """The failed replies in these batches together. It runs on the host, since only causes that occurred are logged."""
    counts = fetch([batch.counts for batch in batches])
    found: dict[str, int] = {}
    for whose in counts[0]:
        tally = reply_causes.as_tally(np.stack([each[whose] for each in counts]))
        found |= failed_replies.figures(tally, prefix + whose)
    return found


def as_metrics(figures: dict[str, int]) -> dict[str, Array]:
    return {name: jnp.asarray(value) for name, value in figures.items()}


def status(stage: Stage, games: Sequence[RolloutState], metrics: dict[str, float]) -> str:
    """`games` has the progress of each of the stage's parts."""
    for number, game in enumerate(games):
        if game.flat_in_a_row == FLAT_STEPS:
            where = f" in part {number} of the mix" if len(games) > 1 else ""
            cli.log(
                f"warning: for {FLAT_STEPS} steps nearly every group's rewards were equal{where}, so nothing is being "
                "learnt from them. The policy has settled, or the reward cannot tell replies apart."
            )
    kl = f"KL {metrics['kl']:.3f}  " if stage.beta else ""
    return f"reward {metrics['reward']:.2f}  {kl}{metrics['decisions'] / metrics['seconds']:.1f} decisions/s"


def _mean(values: Array, shares: Array) -> Array:
    return jnp.where(shares > 0, shares * values, 0).sum() / jnp.maximum(shares.sum(), 1)
