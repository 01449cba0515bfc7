"""The host's share of training: call the step, log it, validate, save and resume."""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxrl_games import cli, runs, terminal
from jaxrl_games.errors import UsageError
from jaxrl_games.rollouts import Batch
from jaxrl_games.runs import Checkpoints
from models import hub
from train import exporting, folder, setup, start, uploads
from train.recipe import Recipe
from train.step import Learner

MOST_SKIPS = 3  # steps in a row with a non-finite gradient
FLAT_STEPS = 5  # steps without anything to compare, before a warning


class Diverged(UsageError):
    """The gradient keeps coming out as NaN or infinite."""


def train(recipe: Recipe, out: Path, device: str, stop_after: int | None = None, hub_id: str | None = None) -> bool:
    """Start or resume the run in `out`. Returns whether it is complete."""
    (stage,) = recipe.stages
    setup.arena(stage)
    resuming = (out / runs.POLICY).exists()
    if hub_id:
        hub.writable_files(hub_id)  # before the model is loaded
    policy = start.resume(out, recipe) if resuming else start.begin(recipe)
    if hub_id:
        exporting.check_repository(hub_id, merge=not (policy.backbone.lora and policy.source.folder))
    learner = setup.learner(stage, policy, recipe.seed)
    with folder.claim(out, recipe, device):
        if not resuming:
            start.record(out, recipe, policy, learner.rollouts.speaker.game.system_prompt)
        if policy.source.folder is None:
            cli.log(f"{policy.source.name} has random weights.")
        cli.log(f"Training {recipe.model} at {stage.game} on {device}, in {out}.")
        if stage.beta and policy.adapted:
            cli.log(f"The KL reference is the start of this run, not {policy.source.name}.")
        return run_steps(learner, out, min(stop_after or stage.steps, stage.steps), hub_id) == stage.steps


def run_steps(learner: Learner, out: Path, last: int, hub_id: str | None = None) -> int:
    """Train from the latest checkpoint up to step `last`, and return the step reached."""
    stage, checkpoints = learner.stage, Checkpoints(out, writable=True)
    adapter, progress = learner.begin()
    done = checkpoints.latest or 0
    if done:
        restored = checkpoints.restore(done, adapter=adapter, training=progress)
        adapter, progress = restored["adapter"], restored["training"]
        cli.log(f"Resuming after step {done}.")
        if hub_id:
            uploads.upload(out, hub_id, checkpoints.find("best"))
    folder.rewind(out, done, stage.save_every)

    with terminal.progress("Training", stage.steps, done) as advance:
        for step in range(done + 1, last + 1):
            started = time.perf_counter()
            adapter, progress, on_device, batch = learner.step(adapter, progress)
            metrics = {name: value.item() for name, value in jax.device_get(on_device).items()}
            metrics["seconds"] = time.perf_counter() - started
            if not stage.beta:
                metrics["kl"] = math.nan  # there was no reference pass to measure it
            diverged = int(progress.skipped_in_a_row) >= MOST_SKIPS
            due = step % stage.save_every == 0 or step == stage.steps
            if due and not diverged:
                metrics["validation_reward"] = learner.validate(adapter)
            row = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
            folder.append(out / folder.METRICS, [{"stage": 0, "step": step, **row}])
            if diverged:
                raise Diverged(
                    f"The gradient was not finite for {MOST_SKIPS} steps in a row, up to step {step}. "
                    f"The checkpoints in {out} are intact.\n"
                    "Start again in a new --out, with a lower --learning-rate or smaller --rewards."
                )
            if due or step == 1:
                folder.append(out / folder.SAMPLES, _samples(learner, batch, step))
            if due or step == last:
                checkpoints.save(step, row.get("validation_reward"), adapter=adapter, training=progress)
                if hub_id and checkpoints.find("best") == step:
                    uploads.upload(out, hub_id, step)
            if int(progress.flat_in_a_row) == FLAT_STEPS:
                cli.log(
                    f"warning: for {FLAT_STEPS} steps nearly every group's rewards were equal, so nothing is being "
                    "learnt from them. The policy has settled, or the reward cannot tell replies apart."
                )
            speed = metrics["decisions"] / metrics["seconds"]
            kl = f"KL {metrics['kl']:.3f}  " if stage.beta else ""
            advance(1, f"reward {metrics['reward']:.2f}  {kl}{speed:.1f} decisions/s")
    return max(done, last)


def _samples(learner: Learner, batch: Batch, step: int) -> Iterator[dict[str, Any]]:
    """The first group of each wave, as text: one situation's replies, or a group of games turn by turn."""
    speaker, size, batch = learner.rollouts.speaker, learner.stage.group_size, jax.device_get(batch)
    trees = batch.trees
    for wave in range(len(batch.live)):
        for row in (row for row in range(size) if batch.live[wave, 0, row]):
            prompt = row // trees.replies.shape[2]
            yield {
                "step": step,
                "turn": wave,
                "sample": row,
                "prompt": speaker.vocabulary.decode(trees.prompts[wave, prompt, : trees.prompt_lengths[wave, prompt]]),
                "reply": speaker.text(batch.samples.tokens[wave, row], batch.samples.lengths[wave, row]),
                "rewards": {name: float(batch.terms[name][wave, 0, row]) for name in learner.stage.rewards},
            }
