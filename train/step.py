"""One training step, as two compiled programs: collect, then compare and update."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int

from jaxrl_games import seeds
from jaxrl_games.prefix_tree import Store
from jaxrl_games.rollouts import Batch, Rollouts, Seated
from models.backbone import Adapter, Backbone
from train.advantages import advantages, flat_groups
from train.objective import Objective
from train.recipe import Stage


class Progress(NamedTuple):
    """Everything but the adapter that the next step depends on."""

    step: Int[Array, ""]
    key: Array  # as raw data; each step folds its number into it
    games: Seated
    opponent: Int[Array, ""]  # which of the game's bots; as data, so that another one needs no compiling
    optimiser: Any
    skipped: Int[Array, ""]  # updates dropped for a gradient that was not finite
    skipped_in_a_row: Int[Array, ""]  # steps that dropped one
    flat_in_a_row: Int[Array, ""]  # steps in which nearly every group's rewards were equal


NEARLY_ALL = 0.9


class Learner:
    def __init__(self, stage: Stage, rollouts: Rollouts, backbone: Backbone, start: Adapter, seed: int) -> None:
        self.stage, self.rollouts, self.backbone, self.seed = stage, rollouts, backbone, seed
        self.reference = start
        self.objective = Objective(stage, rollouts.speaker.automaton.tables.writable)
        self._bots = list(rollouts.speaker.game.rules.bots.values())
        self.schedule = learning_rates(stage)
        self.optimiser = optax.chain(
            optax.clip_by_global_norm(stage.max_grad_norm),
            optax.adamw(
                lambda count: self.schedule(count // stage.updates), b1=stage.momentum, weight_decay=stage.weight_decay
            ),
        )
        self.collect, self.update = jax.jit(self._collect), jax.jit(self._update)
        self._begin = jax.jit(self._beginning)

    def begin(self) -> tuple[Adapter, Progress]:
        return self.reference, self._start(seeds.stream(self.seed, "games"), seeds.stream(self.seed, "training"), 0)

    def step(self, adapter: Adapter, progress: Progress) -> tuple[Adapter, Progress, dict[str, Array], Batch]:
        batch, games, sampled, _ = self.collect(self.backbone, adapter, progress)
        progress = progress._replace(games=games)
        return *self.update(self.backbone, adapter, self.reference, progress, batch, sampled), batch

    def validate(self, adapter: Adapter) -> float:
        """The mean reward on the same games and random numbers every time, by the program that trains."""
        total = 0.0
        for index in range(self.stage.validation_batches):
            for_games, for_steps = jax.random.split(jax.random.fold_in(seeds.stream(self.seed, "validation"), index))
            fixed = self._start(for_games, for_steps, index + 1)
            total += float(self.collect(self.backbone, adapter, fixed)[-1])
        return total / self.stage.validation_batches

    def _start(self, for_games: Array, for_steps: Array, delay: int) -> Progress:
        progress = self._begin(self.reference, for_games, for_steps, delay)
        return jax.device_put(progress, self.backbone.replicated)

    def _beginning(self, adapter: Adapter, for_games: Array, for_steps: Array, delay: Array) -> Progress:
        games, zero = self.rollouts.first_games(for_games, delay), jnp.int32(0)
        opponent, key = jnp.int32(self._bots.index(self.rollouts.opponent)), jax.random.key_data(for_steps)
        return Progress(zero, key, games, opponent, self.optimiser.init(adapter), zero, zero, zero)

    def _collect(
        self, backbone: Backbone, adapter: Adapter, progress: Progress
    ) -> tuple[Batch, Seated, Store | None, Array]:
        rollouts = replace(self.rollouts, opponent=partial(jax.lax.switch, progress.opponent, self._bots))
        collect = rollouts.fork if self.stage.grouping == "fork" else rollouts.episode
        key = jax.random.fold_in(jax.random.wrap_key_data(progress.key), progress.step)
        batch, games, sampled = collect(backbone, adapter, progress.games, key)
        return batch, games, sampled, _mean(self._rewards(batch)[0], batch.live[0])

    def _update(
        self, backbone: Backbone, adapter: Adapter, reference: Adapter, progress: Progress, batch: Batch, sampled: Any
    ) -> tuple[Adapter, Progress, dict[str, Array]]:
        stage = self.stage
        rewards, live = (x.reshape(-1, stage.group_size) for x in (self._rewards(batch), batch.live))
        automatic = "stakes" if stage.loss == "stakes" else "group"
        compared = advantages(rewards, live, automatic if stage.advantage == "auto" else stage.advantage)  # type: ignore[arg-type]
        targets = self.objective.targets(backbone, reference, batch, compared)
        exploration = stage.exploration * jnp.maximum(1 - progress.step / stage.exploration_steps, 0)

        def descend(carry: tuple[Adapter, Progress], sampled: Store | None) -> tuple[Any, dict[str, Array]]:
            gradient, metrics = self.objective.gradient(backbone, carry[0], batch, targets, exploration, sampled)
            return self._apply(*carry, gradient), metrics | {"grad_norm": optax.tree.norm(gradient)}

        carry, metrics = descend((adapter, progress), sampled)
        if stage.updates > 1:
            carry, later = jax.lax.scan(descend, carry, length=stage.updates - 1)
            metrics = jax.tree.map(lambda first, rest: (first + rest.sum()) / stage.updates, metrics, later)
        dropped, (adapter, progress) = carry[1].skipped > progress.skipped, carry

        flat = _mean(flat_groups(rewards, live), live.any(-1))
        metrics |= self._describe(batch) | {"frac_reward_zero_std": flat, "skipped_updates": progress.skipped}
        metrics["learning_rate"] = self.schedule(progress.step - progress.skipped // stage.updates)
        progress = progress._replace(
            step=progress.step + 1,
            skipped_in_a_row=(progress.skipped_in_a_row + 1) * dropped,
            flat_in_a_row=(progress.flat_in_a_row + 1) * (flat >= NEARLY_ALL),
        )
        return adapter, progress, metrics

    def _apply(self, adapter: Adapter, progress: Progress, gradient: Adapter) -> tuple[Adapter, Progress]:
        finite = jnp.isfinite(optax.tree.norm(gradient))
        changes, optimiser = self.optimiser.update(gradient, progress.optimiser, adapter)
        changed = optax.apply_updates(adapter, changes), optimiser
        adapter, optimiser = optax.tree.where(finite, changed, (adapter, progress.optimiser))
        return adapter, progress._replace(optimiser=optimiser, skipped=progress.skipped + ~finite)

    def _rewards(self, batch: Batch) -> Array:
        return jnp.stack([weight * batch.terms[name] for name, weight in sorted(self.stage.rewards.items())]).sum(0)

    def _describe(self, batch: Batch) -> dict[str, Array]:
        cut_off = _mean(batch.samples.cut_off.ravel(), batch.live.ravel())
        return {
            "reward": _mean(self._rewards(batch)[0], batch.live[0]),
            **{f"rewards/{name}": _mean(batch.terms[name][0], batch.live[0]) for name in self.stage.rewards},
            "completion_length": _mean(batch.samples.lengths.ravel(), batch.live.ravel()),
            "valid_replies": _mean(batch.valid, batch.live),
            "decisions": batch.live.sum(),
            **({"thinking_cut_off": cut_off} if self.stage.thinking_tokens else {}),
        }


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


def _mean(values: Array, where: Array) -> Array:
    return jnp.where(where, values, 0).sum() / jnp.maximum(where.sum(), 1)
