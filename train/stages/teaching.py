"""A stage's small teacher: whether it has one, and training it before the run's first step."""

import json
import time
from dataclasses import dataclass, field

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxrl_games.policies.small_policy import SmallPolicy, Teacher
from jaxrl_games.runtime import cli, seeds
from train.algorithms.teachers import PPO
from train.recipe import Stage
from train.stages.checks import Seating

LAST_SHARE = 20  # the reward that is logged is that of the last twentieth of the steps


@dataclass
class Teachers:
    """Those of one run. Stages that would train the same one share it."""

    seed: int
    trains: bool = True  # if not, they have first weights, which is enough to compile a step
    _known: dict[str, Teacher] = field(default_factory=dict)

    def of(self, stage: Stage, seating: Seating) -> Teacher | None:
        if not stage.has_small_teacher:
            return None
        setting = stage.game, stage.game_options, stage.seat, seating.mix.tolist(), stage.teacher_steps
        name = json.dumps(setting, sort_keys=True, default=str)
        if name not in self._known:
            self._known[name] = self._trained(stage, seating)
        return self._known[name]

    def _trained(self, stage: Stage, seating: Seating) -> Teacher:
        policy = SmallPolicy(seating.game)
        key = seeds.stream(self.seed, "teacher")
        if not self.trains:
            return Teacher(policy, jax.device_get(policy.init(key)))
        cli.log(f"Training a small teacher for {stage.game}, for {stage.teacher_steps} steps.")
        started = time.perf_counter()
        trainer = PPO(policy, seating.lineups(stage.seat), seating.model_seats > 1, stage.teacher_steps)
        weights, rewards = jax.device_get(jax.jit(trainer.train)(key))
        if jax.process_count() > 1:  # their programs hold the weights as constants, which rounding must not set apart
            weights = multihost_utils.broadcast_one_to_all(weights)
        reward = np.ma.masked_invalid(rewards[-(len(rewards) // LAST_SHARE + 1) :]).mean()
        cli.log(f"The teacher took {time.perf_counter() - started:.0f} s. Its last games paid {reward:.3f} on average.")
        return Teacher(policy, weights)
