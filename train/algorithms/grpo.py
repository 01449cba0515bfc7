"""The second half of a GRPO step, whatever gathered the batch: compare, and update."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int

from jaxrl_games.generation import prefix_tree
from jaxrl_games.generation.generator import Generator
from jaxrl_games.generation.kv_cache import KVCache
from jaxrl_games.rollouts.batch import Batch
from models.backbone import Adapter, Backbone
from train.algorithms import advantages, opponent_pool
from train.algorithms.objective import Objective, Reference
from train.algorithms.optimizer import Optimizer, OptState
from train.recipe import Stage


class Progress(NamedTuple):
    """Everything but the adapter that the next step depends on."""

    step: Int[Array, ""]
    key: Array  # as raw data; each step folds its number into it
    games: Any  # the live ones; None for episodes, and for positions from data, in which `step` is the place
    pool: Adapter | None
    descent: OptState
    flat_in_a_row: Int[Array, ""]  # steps in which nearly every group's rewards were equal

    @property
    def step_key(self) -> Array:
        return jax.random.fold_in(jax.random.wrap_key_data(self.key), self.step)


NEARLY_ALL = 0.9
Slope = Callable[[Adapter, Any], tuple[Adapter, dict[str, Array]]]
"""(weights, the sampler's store if they are the ones that it used) -> the gradient and its metrics."""


class GRPOTrainer(ABC):
    """`reference` is where it starts. The `lasting` terms are those that a reply earns from all that follows it."""

    def __init__(
        self,
        stage: Stage,
        backbone: Backbone,
        start: Adapter,
        writer: Generator,
        players: int,
        lasting: tuple[str, ...],
    ) -> None:
        self.stage, self.backbone, self.reference, self.players, self.lasting = stage, backbone, start, players, lasting
        self.objective, self.descent = (
            Objective(stage, writer.automaton.tables.writable),
            Optimizer(stage, stage.updates),
        )
        self.read_rules = jax.jit(
            partial(prefix_tree.of_rules, rules=writer.rules, micro_batch=stage.micro_batch_tokens)
        )
        self._kl_reference: Reference | None = None
        self.update = jax.jit(self._update)

    @abstractmethod
    def begin(self) -> tuple[Adapter, Progress]: ...

    @abstractmethod
    def gather(self, adapter: Adapter, progress: Progress) -> tuple[Progress, Batch, KVCache | None]:
        """Also returns the sampler's keys and values, if the update can use them."""

    @abstractmethod
    def validate(self, adapter: Adapter, in_a_mix: bool = False) -> tuple[dict[str, float], float]:
        """Figures to log, and the mean reward, on the same games and random numbers every time."""

    @abstractmethod
    def samples(self, batch: Batch) -> Iterator[dict[str, Any]]: ...

    @property
    def kl_reference(self) -> Reference:
        """`reference`, with its keys and values for the rules. Those are computed once for each reference."""
        if self._kl_reference is None or self._kl_reference.adapter is not self.reference:
            rules = self.read_rules(self.backbone, self.reference) if self.stage.beta else None
            self._kl_reference = Reference(self.reference, rules)
        return self._kl_reference

    def release(self) -> None:  # noqa: B027 (most hold nothing)
        """Let go of connections and the like, until the next batch."""

    def step(self, adapter: Adapter, progress: Progress) -> tuple[Adapter, Progress, dict[str, Array], Batch]:
        progress, batch, sampled = self.gather(adapter, progress)
        adapter, progress, metrics = self.update(self.backbone, adapter, self.kl_reference, progress, batch, sampled)
        return adapter, progress, metrics, batch

    def note(self, metrics: dict[str, float]) -> str:
        kl = f"KL {metrics['kl']:.3f}  " if self.stage.beta else ""
        return f"reward {metrics['reward']:.2f}  {kl}{metrics['decisions'] / metrics['seconds']:.1f} decisions/s"

    def _update(
        self, backbone: Backbone, adapter: Adapter, reference: Reference, progress: Progress, batch: Batch, sampled: Any
    ) -> tuple[Adapter, Progress, dict[str, Array]]:
        slope, flat = self.compare(backbone, reference, progress, batch)
        adapter, descended, metrics = self.descend(adapter, progress.step, progress.descent, slope, sampled)
        progress, described = self.close(adapter, progress._replace(descent=descended), batch, flat)
        return backbone.with_sharding_constraint((adapter, progress, metrics | described))

    def compare(
        self, backbone: Backbone, reference: Reference, progress: Progress, batch: Batch
    ) -> tuple[Slope, Array]:
        """The batch's gradient as a function of the weights, and the share of groups with nothing to compare."""
        stage = self.stage
        automatic = "stakes" if stage.loss == "stakes" else "group"
        method = automatic if stage.advantage == "auto" else stage.advantage
        compared, flat = advantages.by_seat(batch, self._rewards(batch), self.players, method)  # type: ignore[arg-type]
        targets = self.objective.targets(backbone, reference, batch, compared)
        exploration = stage.exploration * jnp.maximum(1 - progress.step / stage.exploration_steps, 0)
        return lambda adapter, store: self.objective.gradient(
            backbone, adapter, batch, targets, exploration, store
        ), flat

    def descend(
        self, adapter: Adapter, step: Array, so_far: OptState, slope: Slope, sampled: Any
    ) -> tuple[Adapter, OptState, dict[str, Array]]:
        def update(carry: tuple[Adapter, OptState], sampled: Any) -> tuple[Any, dict[str, Array]]:
            gradient, metrics = slope(carry[0], sampled)
            return self.descent.apply(*carry, gradient), metrics | {"grad_norm": optax.tree.norm(gradient)}

        carry, metrics = update((adapter, so_far), sampled)
        if (updates := self.stage.updates) > 1:
            carry, later = jax.lax.scan(update, carry, length=updates - 1)
            metrics = jax.tree.map(lambda first, rest: (first + rest.sum()) / updates, metrics, later)
        descended, described = self.descent.close_step(step, so_far, carry[1])
        return carry[0], descended, metrics | described

    def close(
        self, adapter: Adapter, progress: Progress, batch: Batch, flat: Array
    ) -> tuple[Progress, dict[str, Array]]:
        """Count the step, renew the pool, and describe the batch."""
        metrics = self.describe(batch) | {"frac_reward_zero_std": flat}
        if not self.stage.beta:
            metrics["kl"] = jnp.float32(jnp.nan)  # there was no reference pass to measure it
        flat_in_a_row = (progress.flat_in_a_row + 1) * (flat >= NEARLY_ALL)
        progress = progress._replace(step=progress.step + 1, flat_in_a_row=flat_in_a_row)
        copies = progress.pool and opponent_pool.updated(self.stage, progress.pool, progress.step, adapter)
        return progress._replace(pool=copies), metrics

    def _rewards(self, batch: Batch) -> Array:
        return jnp.stack([weight * batch.terms[name] for name, weight in sorted(self.stage.rewards.items())]).sum(0)

    def describe(self, batch: Batch) -> dict[str, Array]:
        cut_off = _mean(batch.samples.cut_off.ravel(), batch.live.ravel())
        firsts = batch.live & (batch.turns == 0)  # to which the whole game's terms have been credited
        means = {
            name: _mean(batch.terms[name], firsts if name in self.lasting else batch.live)
            for name in self.stage.rewards
        }
        return {
            "reward": jnp.stack([weight * means[name] for name, weight in self.stage.rewards.items()]).sum(),
            **{f"rewards/{name}": mean for name, mean in means.items()},
            "completion_length": _mean(batch.samples.lengths.ravel(), batch.live.ravel()),
            "valid_replies": _mean(batch.valid, batch.live),
            "decisions": batch.live.sum(),
            **(batch.counts or {}),
            **({"thinking_cut_off": cut_off} if self.stage.thinking_tokens else {}),
        }


def _mean(values: Array, where: Array) -> Array:
    return jnp.where(where, values, 0).sum() / jnp.maximum(where.sum(), 1)
