"""One GRPO step, as two compiled programs: collect, then compare and update."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int

from jaxrl_games import episodes, seeds
from jaxrl_games.casting import RIVAL, Odds
from jaxrl_games.data.feeds import Feed
from jaxrl_games.data.reading import Split
from jaxrl_games.hosting import Guest, Host
from jaxrl_games.prefix_tree import Store
from jaxrl_games.records.protocol import Position
from jaxrl_games.rollouts import Batch, Rollouts, Seated
from models.backbone import Adapter, Backbone
from models.sharding import fetch
from train import advantages, pool
from train.descent import Descended, Descent
from train.objective import Objective
from train.recipe import Stage


class Progress(NamedTuple):
    """Everything but the adapter that the next step depends on."""

    step: Int[Array, ""]
    key: Array  # as raw data; each step folds its number into it
    games: Any  # the live ones; None for episodes, and for positions from data, in which `step` is the place
    pool: Adapter | None
    descent: Descended
    flat_in_a_row: Int[Array, ""]  # steps in which nearly every group's rewards were equal


NEARLY_ALL = 0.9
Slope = Callable[[Adapter, Any], tuple[Adapter, dict[str, Array]]]
"""(weights, the sampler's store if they are the ones that it used) -> the gradient and its metrics."""


class Learner:
    """With a `feed`, groups start from its positions, and not from live games. `reference` is where it starts.

    With a `guest`, the host driver collects the batch.
    """

    def __init__(
        self,
        stage: Stage,
        rollouts: Rollouts,
        backbone: Backbone,
        start: Adapter,
        stream: Callable[[seeds.Purpose], Array],
        feed: Feed | None = None,
        guest: Guest | None = None,
    ) -> None:
        self.stage, self.rollouts, self.backbone, self.stream, self.feed = stage, rollouts, backbone, stream, feed
        self.reference = start
        self.objective = Objective(stage, rollouts.speaker.automaton.tables.writable)
        self.descent = Descent(stage, stage.updates)
        self.odds = jax.device_put(rollouts.odds, backbone.replicated)
        self._pooled, self._host = rollouts.odds[:, RIVAL].any() and not guest, guest and Host(rollouts, guest)
        self.collect: Any = self._collect if guest else jax.jit(self._collect)
        self.update, self._begin, self._seat = jax.jit(self._update), jax.jit(self._beginning), jax.jit(self._seated)

    def begin(self) -> tuple[Adapter, Progress]:
        return self.reference, self._start(self.stream("games"), self.stream("training"), 0)

    def step(self, adapter: Adapter, progress: Progress) -> tuple[Adapter, Progress, dict[str, Array], Batch]:
        progress, batch, sampled = self.gather(adapter, progress)
        adapter, progress, metrics = self.update(self.backbone, adapter, self.reference, progress, batch, sampled)
        return adapter, progress, metrics, batch

    def gather(self, adapter: Adapter, progress: Progress) -> tuple[Progress, Batch, Store | None]:
        given = self._given("train", progress.step)
        batch, games, sampled, _ = self.collect(self.backbone, adapter, progress, self.odds, *given)
        return progress._replace(games=games), batch, sampled

    def validate(self, adapter: Adapter, in_a_mix: bool = False) -> tuple[dict[str, float], float]:
        """The mean reward on the same games and random numbers every time, by the program that trains."""
        total = 0.0
        for index in range(self.stage.validation_batches):
            for_games, for_steps = jax.random.split(jax.random.fold_in(self.stream("validation"), index))
            fixed = self._start(for_games, for_steps, index + 1)
            fixed = fixed._replace(descent=None) if in_a_mix else fixed  # type: ignore[arg-type]
            if self.rollouts.speaker.game.remembers:  # with the memory that the stage ends on
                fixed = fixed._replace(step=fixed.step + self.stage.steps - 1)
            given = self._given("validation", index)
            total += float(self.collect(self.backbone, adapter, fixed, self.odds, *given)[-1])
        return {"validation/reward": (mean := total / self.stage.validation_batches)}, mean

    def note(self, metrics: dict[str, float]) -> str:
        kl = f"KL {metrics['kl']:.3f}  " if self.stage.beta else ""
        return f"reward {metrics['reward']:.2f}  {kl}{metrics['decisions'] / metrics['seconds']:.1f} decisions/s"

    def samples(self, batch: Batch) -> Iterator[dict[str, Any]]:
        """The first group of each wave, as text: one situation's replies, or a group of games turn by turn."""
        speaker, batch = self.rollouts.speaker, fetch(batch)
        for wave, row in np.argwhere(batch.live[:, 0]).tolist():
            prompt = wave, row // batch.trees.replies.shape[2]
            yield {
                "turn": int(batch.turns[wave, 0, row]),
                "seat": int(batch.seats[wave, 0, row]),
                "sample": row,
                "prompt": speaker.vocabulary.decode(batch.trees.prompts[prompt][: batch.trees.prompt_lengths[prompt]]),
                "reply": speaker.text(batch.samples.tokens[wave, row], batch.samples.lengths[wave, row]),
                "rewards": {name: float(term[wave, 0, row]) for name, term in batch.terms.items()},
            }

    def _given(self, split: Split, index: Array | int) -> tuple[Position, ...]:
        return (self.feed.batch(split, int(index), self.stage.groups),) if self.feed else ()

    def _start(self, for_games: Array, for_steps: Array, delay: int) -> Progress:
        progress = self._begin(self.reference, self.odds, *map(jax.random.key_data, (for_games, for_steps)), delay)
        return jax.device_put(progress, self.backbone.homes(progress))

    def _beginning(self, adapter: Adapter, odds: Odds, for_games: Array, for_steps: Array, delay: Array) -> Progress:
        games, zero = None, jnp.int32(0)
        if self.stage.grouping == "fork" and not self.feed:
            games = replace(self.rollouts, odds=odds).first_games(jax.random.wrap_key_data(for_games), delay)
        copies = pool.begin(self.stage, adapter) if self._pooled else None
        return Progress(zero, for_steps, games, copies, self.descent.begin(adapter), zero)

    def _own_memory(self, step: Array) -> Array:
        start, end = self.stage.own_memory_start, self.stage.own_memory_end
        return start + (end - start) * step / max(self.stage.steps - 1, 1)

    def _seated(self, backbone: Backbone, adapter: Adapter, given: Position, key: Array, odds: Odds) -> Seated:
        looks_back = self.stage.own_memory_start + self.stage.own_memory_end > 0
        return replace(self.rollouts, odds=odds).seat_at(backbone, adapter, given, key, looks_back)

    def _collect(
        self, backbone: Backbone, adapter: Adapter, progress: Progress, odds: Odds, given: Position | None = None
    ) -> tuple[Batch, Seated | None, Store | None, Array]:
        stage, rollouts = self.stage, replace(self.rollouts, odds=odds, own_memory=self._own_memory(progress.step))
        key, games = jax.random.fold_in(jax.random.wrap_key_data(progress.key), progress.step), progress.games
        if given is not None:
            key, for_memory = jax.random.split(key)
            games = self._seat(backbone, adapter, given, for_memory, odds)
        if stage.grouping == "fork":
            batch, games, sampled = rollouts.fork(backbone, adapter, games, key, given)
            games, reward = backbone.settled((games if given is None else None, self._describe(batch)["reward"]))
            return batch, games, sampled, reward
        key, for_pool = jax.random.split(key)
        if self._host:
            batch = self._host.play(backbone, adapter, key, games, odds, rollouts.own_memory)
        else:
            frozen = progress.pool and pool.drawn(stage, progress.pool, progress.step, for_pool)
            batch = episodes.play(rollouts, backbone, adapter, key, games, frozen)
        return batch, None, None, self._describe(batch)["reward"]

    def _update(
        self, backbone: Backbone, adapter: Adapter, reference: Adapter, progress: Progress, batch: Batch, sampled: Any
    ) -> tuple[Adapter, Progress, dict[str, Array]]:
        slope, flat = self.compare(backbone, reference, progress, batch)
        adapter, descended, metrics = self.descend(adapter, progress.step, progress.descent, slope, sampled)
        progress, described = self.close(adapter, progress._replace(descent=descended), batch, flat)
        return backbone.settled((adapter, progress, metrics | described))

    def compare(self, backbone: Backbone, reference: Adapter, progress: Progress, batch: Batch) -> tuple[Slope, Array]:
        """The batch's gradient as a function of the weights, and the share of groups with nothing to compare."""
        stage, players = self.stage, self.rollouts.speaker.game.rules.num_players
        automatic = "stakes" if stage.loss == "stakes" else "group"
        method = automatic if stage.advantage == "auto" else stage.advantage
        compared, flat = advantages.by_seat(batch, self._rewards(batch), players, method)  # type: ignore[arg-type]
        targets = self.objective.targets(backbone, reference, batch, compared)
        exploration = stage.exploration * jnp.maximum(1 - progress.step / stage.exploration_steps, 0)
        return lambda adapter, store: self.objective.gradient(
            backbone, adapter, batch, targets, exploration, store
        ), flat

    def descend(
        self, adapter: Adapter, step: Array, so_far: Descended, slope: Slope, sampled: Any
    ) -> tuple[Adapter, Descended, dict[str, Array]]:
        def update(carry: tuple[Adapter, Descended], sampled: Any) -> tuple[Any, dict[str, Array]]:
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
        metrics = self._describe(batch) | {"frac_reward_zero_std": flat}
        if not self.stage.beta:
            metrics["kl"] = jnp.float32(jnp.nan)  # there was no reference pass to measure it
        if self.rollouts.speaker.game.remembers:
            metrics["own_memory"] = self._own_memory(progress.step)
        flat_in_a_row = (progress.flat_in_a_row + 1) * (flat >= NEARLY_ALL)
        progress = progress._replace(step=progress.step + 1, flat_in_a_row=flat_in_a_row)
        copies = progress.pool and pool.updated(self.stage, progress.pool, progress.step, adapter)
        return progress._replace(pool=copies), metrics

    def _rewards(self, batch: Batch) -> Array:
        return jnp.stack([weight * batch.terms[name] for name, weight in sorted(self.stage.rewards.items())]).sum(0)

    def _describe(self, batch: Batch) -> dict[str, Array]:
        cut_off = _mean(batch.samples.cut_off.ravel(), batch.live.ravel())
        firsts = batch.live & (batch.turns == 0)  # to which the whole game's terms have been credited
        means = {
            name: _mean(batch.terms[name], firsts if name in self.rollouts.lasting else batch.live)
            for name in self.stage.rewards
        }
        return {
            "reward": jnp.stack([weight * means[name] for name, weight in self.stage.rewards.items()]).sum(),
            **{f"rewards/{name}": mean for name, mean in means.items()},
            "completion_length": _mean(batch.samples.lengths.ravel(), batch.live.ravel()),
            "valid_replies": _mean(batch.valid, batch.live),
            "decisions": batch.live.sum(),
            **({"thinking_cut_off": cut_off} if self.stage.thinking_tokens else {}),
        }


def _mean(values: Array, where: Array) -> Array:
    return jnp.where(where, values, 0).sum() / jnp.maximum(where.sum(), 1)
