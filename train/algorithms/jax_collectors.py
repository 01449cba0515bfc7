"""The first half of a GRPO step on a JAX game: one compiled program that collects a batch."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrl_games.data.feeds import Feed
from jaxrl_games.data.reading import Split
from jaxrl_games.generation.kv_cache import KVCache
from jaxrl_games.policies.game_generator import Generation
from jaxrl_games.records.protocol import Position
from jaxrl_games.rollouts import episodes, rewards
from jaxrl_games.rollouts.batch import Batch, Rollouts, Seated
from jaxrl_games.rollouts.hosting import Guest, Host
from jaxrl_games.rollouts.opponent_mix import RIVAL, OpponentMix
from jaxrl_games.runtime import seeds
from jaxrl_games.runtime.trees import unstack
from jaxrl_games.text.forms import Reply
from models.backbone import Adapter, Backbone
from models.sharding import fetch
from train.algorithms import opponent_pool
from train.algorithms.grpo import GRPOTrainer, Progress
from train.recipe import Stage


class Learner(GRPOTrainer):
    """With a `feed`, groups start from its positions, and not from live games.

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
        players = rollouts.generator.game.rules.num_players
        super().__init__(stage, backbone, start, rollouts.generator, players, rollouts.lasting)
        self.rollouts, self.stream, self.feed = rollouts, stream, feed
        self._pooled, self._host = rollouts.odds[:, RIVAL].any() and not guest, guest and Host(rollouts, guest)
        self.collect: Any = self._collect if guest else jax.jit(self._collect)
        self.parses_on_the_host = stage.grouping == "fork" and stage.decoding == "free"
        if self.parses_on_the_host:
            self.collect, self.branch, self.value = (
                self._collect_free_forks,
                jax.jit(self._branch),
                jax.jit(self._value),
            )
        self._begin, self._seat = jax.jit(self.beginning), jax.jit(self._seated)

    @cached_property
    def odds(self) -> OpponentMix:
        return jax.device_put(self.rollouts.odds, self.backbone.replicated)

    def begin(self) -> tuple[Adapter, Progress]:
        return self.reference, self._start(self.stream("games"), self.stream("training"), 0)

    def gather(self, adapter: Adapter, progress: Progress) -> tuple[Progress, Batch, KVCache | None]:
        given = self._given("train", progress.step)
        batch, games, sampled, _ = self.collect(self.backbone, adapter, progress, self.odds, *given)
        return progress._replace(games=games), self._completed(batch), sampled

    def validate(self, adapter: Adapter, in_a_mix: bool = False) -> tuple[dict[str, float], float]:
        """By the program that trains."""
        total = 0.0
        for index in range(self.stage.validation_batches):
            for_games, for_steps = jax.random.split(jax.random.fold_in(self.stream("validation"), index))
            fixed = self._start(for_games, for_steps, index + 1)
            fixed = fixed._replace(descent=None) if in_a_mix else fixed  # type: ignore[arg-type]
            if self.rollouts.generator.game.remembers:  # with the memory that the stage ends on
                fixed = fixed._replace(step=fixed.step + self.stage.steps - 1)
            given = self._given("validation", index)
            batch, *_, reward = self.collect(self.backbone, adapter, fixed, self.odds, *given)
            total += float(self.describe(self._completed(batch))["reward"] if self.rollouts.own else reward)
        return {"validation/reward": (mean := total / self.stage.validation_batches)}, mean

    def samples(self, batch: Batch) -> Iterator[dict[str, Any]]:
        """The first group of each wave, as text: one situation's replies, or a group of games turn by turn."""
        generator, batch = self.rollouts.generator, fetch(batch)
        for wave, row in np.argwhere(batch.live[:, 0]).tolist():
            prompt = wave, row // batch.trees.replies.shape[2]
            yield {
                "turn": int(batch.turns[wave, 0, row]),
                "seat": int(batch.seats[wave, 0, row]),
                "sample": row,
                "prompt": generator.vocabulary.decode(
                    batch.trees.prompts[prompt][: batch.trees.prompt_lengths[prompt]]
                ),
                "reply": generator.text(batch.samples.tokens[wave, row], batch.samples.lengths[wave, row]),
                "rewards": {name: float(term[wave, 0, row]) for name, term in batch.terms.items()},
            }

    def _given(self, split: Split, index: Array | int) -> tuple[Position, ...]:
        return (self.feed.batch(split, int(index), self.stage.groups),) if self.feed else ()

    def _start(self, for_games: Array, for_steps: Array, delay: int) -> Progress:
        progress = self._begin(self.reference, self.odds, *map(jax.random.key_data, (for_games, for_steps)), delay)
        return jax.device_put(progress, self.backbone.shardings(progress))

    def beginning(
        self, adapter: Adapter, odds: OpponentMix, for_games: Array, for_steps: Array, delay: Array
    ) -> Progress:
        games, zero = None, jnp.int32(0)
        if self.stage.grouping == "fork" and not self.feed:
            games = replace(self.rollouts, odds=odds).first_games(jax.random.wrap_key_data(for_games), delay)
        copies = opponent_pool.begin(self.stage, adapter) if self._pooled else None
        return Progress(zero, for_steps, games, copies, self.descent.begin(adapter), zero)

    def _own_memory(self, step: Array) -> Array:
        start, end = self.stage.own_memory_start, self.stage.own_memory_end
        return start + (end - start) * step / max(self.stage.steps - 1, 1)

    def _seated(self, backbone: Backbone, adapter: Adapter, given: Position, key: Array, odds: OpponentMix) -> Seated:
        looks_back = self.stage.own_memory_start + self.stage.own_memory_end > 0
        return replace(self.rollouts, odds=odds).seat_at(backbone, adapter, given, key, looks_back)

    def _setting(self, progress: Progress, odds: OpponentMix, given: Position | None) -> tuple[Rollouts, Array]:
        rollouts = replace(self.rollouts, odds=odds, own_memory=self._own_memory(progress.step))
        return rollouts, progress.step_key if given is None else jax.random.split(progress.step_key)[0]

    def _games(
        self, backbone: Backbone, adapter: Adapter, progress: Progress, odds: OpponentMix, given: Position | None
    ) -> Any:
        if given is None:
            return progress.games
        return self._seat(backbone, adapter, given, jax.random.split(progress.step_key)[1], odds)

    def _collect_free_forks(
        self, backbone: Backbone, adapter: Adapter, progress: Progress, odds: OpponentMix, given: Position | None = None
    ) -> tuple[Batch, Seated | None, KVCache | None, Array]:
        """Parsed between two programs. A callback within one would keep it out of the cache, and tie it to a device."""
        games, spoken, sampled = self.branch(backbone, adapter, progress, odds, given)
        replies = self.rollouts.generator.parsed(*fetch((spoken.samples.tokens, spoken.samples.lengths)))
        batch, games, reward = self.value(progress, odds, given, games, spoken, replies)
        return batch, games, sampled, reward

    def _branch(
        self, backbone: Backbone, adapter: Adapter, progress: Progress, odds: OpponentMix, given: Position | None
    ) -> Any:
        (rollouts, key), games = (
            self._setting(progress, odds, given),
            self._games(backbone, adapter, progress, odds, given),
        )
        games, spoken = rollouts.branch(backbone, adapter, games, key, read=False)
        return games, spoken._replace(rules=None, store=None), spoken.store  # type: ignore[arg-type]

    def _value(
        self,
        progress: Progress,
        odds: OpponentMix,
        given: Position | None,
        games: Seated,
        spoken: Generation,
        replies: Reply,
    ) -> tuple[Batch, Seated | None, Array]:
        rollouts, key = self._setting(progress, odds, given)
        observations = jax.vmap(rollouts.generator.game.rules.observe)(games.match.state, games.seat)
        batch, games = rollouts.valued(games, rollouts.generator.understood(spoken, observations, replies), key, given)
        games, reward = self.backbone.with_sharding_constraint(
            (games if given is None else None, self.describe(batch)["reward"])
        )
        return batch, games, reward

    def _collect(
        self, backbone: Backbone, adapter: Adapter, progress: Progress, odds: OpponentMix, given: Position | None = None
    ) -> tuple[Batch, Seated | None, KVCache | None, Array]:
        stage, (rollouts, key) = self.stage, self._setting(progress, odds, given)
        games = self._games(backbone, adapter, progress, odds, given)
        if stage.grouping == "fork":
            batch, games, sampled = rollouts.fork(backbone, adapter, games, key, given)
            games, reward = backbone.with_sharding_constraint(
                (games if given is None else None, self.describe(batch)["reward"])
            )
            return batch, games, sampled, reward
        key, for_pool = jax.random.split(key)
        if self._host:
            batch = self._host.play(backbone, adapter, key, games, odds, rollouts.own_memory)
        else:
            frozen = progress.pool and opponent_pool.drawn(stage, progress.pool, progress.step, for_pool)
            batch = episodes.play(rollouts, backbone, adapter, key, games, frozen)
        return batch, None, None, self.describe(batch)["reward"]

    def close(
        self, adapter: Adapter, progress: Progress, batch: Batch, flat: Array
    ) -> tuple[Progress, dict[str, Array]]:
        closed, metrics = super().close(adapter, progress, batch, flat)
        remembers = self.rollouts.generator.game.remembers
        return closed, metrics | ({"own_memory": self._own_memory(progress.step)} if remembers else {})

    def _completed(self, batch: Batch) -> Batch:
        """With the user's own terms checked, and those that need the host filled in."""
        if not self.rollouts.own:
            return batch
        generator, seen = self.rollouts.generator, fetch(batch)

        def case(at: tuple[int, ...]) -> dict[str, Any]:
            wave, row = at[0], at[1] * self.stage.group_size + at[2]
            prompt = wave, row // seen.trees.replies.shape[2]
            shown = generator.prompts.decoded(seen.trees.prompts[prompt][: seen.trees.prompt_lengths[prompt]])
            reply = generator.text(seen.samples.tokens[wave, row], seen.samples.lengths[wave, row])
            return {"prompt": shown, "reply": reply, "seat": int(seen.seats[at]), "state": unstack(seen.states, prompt)}

        return batch._replace(terms=rewards.completed(self.rollouts.own, seen.terms, seen.live, case), states=None)
