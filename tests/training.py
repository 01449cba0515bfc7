"""Driving a prepared stage as the loop does, and reading what it logged."""

import json

from jaxrl_games.policies.checkpoints import Checkpoints
from train import loop
from train.algorithms.protocols import Collected
from train.algorithms.state import RolloutState


def run(stages, out, last, log=lambda step, metrics: None, **options):
    return loop.Loop(out, loop.RunOptions(**options), log).run(stages, last)


def begun(prepared):
    """The adapter and the state before the first step."""
    return prepared.start, prepared.trainer.begin(prepared.start)


def first_step(prepared):
    return prepared.trainer.step(*begun(prepared))


def first_batch(prepared):
    adapter, state = begun(prepared)
    return prepared.trainer.collector.collect(adapter, state.progress).batch


def gradient(objective, backbone, reference, adapter, batch, advantages, cache=None):
    """Of the GRPO loss at a stage's first step, and its metrics."""
    collected = Collected(batch, RolloutState(0, None, None, None, None), cache)
    return objective.grad_fn(backbone, reference, collected, advantages)(adapter, True)


def saved(prepared, out, step):
    """The adapter and the state in a checkpoint."""
    adapter, state = begun(prepared)
    found = Checkpoints(out).restore(step, adapter=adapter, training=state.stored())
    return found["adapter"], state.restored(found["training"])


def metrics(out):
    rows = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    return [{key: value for key, value in row.items() if key != "seconds"} for row in rows]
