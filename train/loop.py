"""The host's share of training: call each stage's step, log it, validate, save and resume."""

import math
import tempfile
import time
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import NamedTuple

import jax

from jaxrl_games.policies import policy_card
from jaxrl_games.policies.checkpoints import Checkpoints
from jaxrl_games.runtime import cli, distributed, progress_bar, remote_dir
from jaxrl_games.runtime.errors import UsageError
from models import hub
from models.sharding import Shape
from train.algorithms.grpo import GRPOTrainer
from train.export import exporter, uploads
from train.probes.recorder import Recorder
from train.recipe import Recipe
from train.report import run_report
from train.run import datasets, directory, init_policy, loggers, preemption
from train.run.loggers import Monitor
from train.run.preemption import Watch
from train.stages import prepare
from train.stages.prepare import PreparedStage

MOST_SKIPS = 3  # steps in a row with a non-finite gradient
FLAT_STEPS = 5  # steps without anything to compare, before a warning


class Diverged(UsageError):
    """The gradient keeps coming out as NaN or infinite."""


class RunOptions(NamedTuple):
    """How a run is carried out. None of it changes what is learnt."""

    stop_after: int | None = None
    hub_id: str | None = None
    save_minutes: float = preemption.SAVE_MINUTES
    report_to: tuple[str, ...] = ()
    profile: bool = False


PLAIN = RunOptions()


def train(recipe: Recipe, out: Path, device: str, conduct: RunOptions = PLAIN) -> bool:
    """Start or resume the run in `out`, having checked every stage. Returns whether it is complete."""
    hub_id = conduct.hub_id
    resuming, total = (out / policy_card.POLICY).exists(), recipe.last_steps[-1]
    if hub_id:
        hub.writable_files(hub_id)  # before the model is loaded
    with tempfile.TemporaryDirectory(prefix="jaxrl-data-") as scratch, ExitStack() as held:
        data = datasets.gather(recipe, out, Path(scratch))
        policy = init_policy.resume(out, recipe) if resuming else init_policy.begin(recipe)
        if hub_id:
            exporter.check_repository(hub_id, merge=not (policy.backbone.lora and policy.source.folder))
        fed = [list(map(data.get, datasets.names(stage, number))) for number, stage in enumerate(recipe.stages)]
        courses = [
            prepare.course(stage, policy, recipe.seed, fed[number], number, last - stage.steps)
            for number, (stage, last) in enumerate(zip(recipe.stages, recipe.last_steps, strict=True))
        ]
        recorder = Recorder(recipe, policy, [own for own, *_ in fed], out) if recipe.probes else None
        with distributed.together(), directory.writing(out):
            held.enter_context(directory.claim(out, recipe, device))
            datasets.keep(data, out, Path(scratch))
            if not resuming:
                init_policy.record(out, recipe, policy)
            remote_dir.publish(out)
        held.callback(run_report.refresh, out)  # however the run ends
        if policy.source.folder is None:
            cli.log(f"{policy.source.name} has random weights.")
        mesh = policy.backbone.mesh
        devices = device if mesh.size == 1 else f"{mesh.size} x {device} ({Shape(**mesh.shape)})"
        cli.log(f"Training {recipe.model} on {devices}, in {remote_dir.home(out)}.")
        if recipe.stages[0].kind == "grpo" and recipe.stages[0].beta and policy.adapted:
            cli.log(f"The KL reference is the start of this run, not {policy.source.name}.")
        monitor = held.enter_context(loggers.opened(conduct.report_to, out, recipe, Checkpoints(out).latest or 0))
        return run_stages(courses, out, min(conduct.stop_after or total, total), conduct, recorder, monitor) == total


def run_stages(
    courses: list[PreparedStage],
    out: Path,
    last: int,
    conduct: RunOptions = PLAIN,
    recorder: Recorder | None = None,
    monitor: Monitor = lambda step, metrics: None,
) -> int:
    """Train from the latest checkpoint up to step `last`, and return the step reached."""
    checkpoints, watch = Checkpoints(out, writable=True), Watch(conduct.save_minutes)
    hub_id = conduct.hub_id if distributed.is_first() else None
    if done := checkpoints.latest or 0:
        cli.log(f"Resuming after step {done}.")
        if hub_id:
            uploads.upload(out, hub_id, checkpoints.find("best"))
    directory.rewind(out, done, courses[0].learner.stage.save_every)
    for course in courses:
        learner = course.learner
        if done < (end := min(course.steps_before + learner.stage.steps, last)):
            if course.number:
                best = checkpoints.find(f"stage{course.number - 1}")
                learner.reference = checkpoints.restore(best, adapter=learner.reference)["adapter"]
                role = ", which is also its KL reference" * (learner.stage.kind == "grpo" and learner.stage.beta > 0)
                cli.log(f"Stage {course.number} starts from the best of the one before, step {best}{role}.")
            if recorder:
                recorder.before(course, learner.reference)
            with watch.listening(), directory.writing(out), ExitStack() as afterwards:
                afterwards.callback(_release, learner)
                _run_stage(course, checkpoints, done, end, hub_id, watch, monitor, conduct.profile)
            done = end
        if recorder and done == course.steps_before + learner.stage.steps:
            best = checkpoints.find(f"stage{course.number}")
            recorder.after(course, checkpoints.restore(best, adapter=learner.reference)["adapter"])
    return done


def _release(learner: object) -> None:
    for part in getattr(learner, "parts", [learner]):
        if isinstance(part, GRPOTrainer):
            part.release()


def _run_stage(
    course: PreparedStage,
    checkpoints: Checkpoints,
    done: int,
    last: int,
    hub_id: str | None,
    watch: Watch,
    monitor: Monitor,
    profile: bool,
) -> None:
    (learner, validator, number, before), out = course, checkpoints.run
    stage = learner.stage
    adapter, progress = learner.begin()
    if done > before:
        restored = checkpoints.restore(done, adapter=adapter, training=progress)
        adapter, progress = restored["adapter"], restored["training"]

    with progress_bar.progress(f"Stage {number}, {stage.kind} on {stage.game}:", stage.steps, done - before) as advance:
        for step in range(done + 1, last + 1):
            with loggers.traced(out, step) if profile and step == min(done + 2, last) else nullcontext():
                started, merit = time.perf_counter(), None
                adapter, progress, on_device, batch = learner.step(adapter, progress)  # type: ignore[arg-type]
                metrics = {name: value.item() for name, value in jax.device_get(on_device).items()}
                metrics["seconds"] = time.perf_counter() - started
            diverged = int(progress.descent.skipped_in_a_row) >= MOST_SKIPS
            due = (step - before) % stage.save_every == 0 or step - before == stage.steps
            if due and not diverged:
                on_batches, merit = learner.validate(adapter)
                at_play, merit = validator(adapter, merit)
                metrics |= on_batches | at_play
                figures = (f"{name.removeprefix('validation/')} {metrics[name]:.3f}" for name in on_batches | at_play)
                cli.log(f"Validation at step {step}: {', '.join(figures)}")
            row = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
            place = {"stage": number, "step": step}
            directory.append(out / directory.METRICS, [place | row])
            monitor(step, {name: value for name, value in row.items() if value is not None})
            if diverged:
                raise Diverged(
                    f"The gradient was not finite for {MOST_SKIPS} steps in a row, up to step {step}. "
                    f"The checkpoints in {out} are intact.\n"
                    "Start again in a new --out, with a lower --learning-rate or smaller --rewards."
                )
            if due or step == before + 1:
                directory.append(out / directory.SAMPLES, (place | sample for sample in learner.samples(batch)))  # type: ignore[arg-type]
            overdue, stop = watch.poll()
            if due or overdue or step == last:
                merit = merit if merit is not None and math.isfinite(merit) else None
                checkpoints.save(step, merit, number, adapter=adapter, training=progress)
                watch.saved()
                if hub_id and (due or step == last) and checkpoints.find("best") == step:
                    _release(learner)  # the export opens a game too
                    uploads.upload(out, hub_id, step)
                stop = watch.poll()[1]  # which may have come meanwhile
            if stop:
                raise cli.Stopped(f"Saved step {step}. Run the same command to go on.", stop)
            if getattr(progress, "flat_in_a_row", 0) == FLAT_STEPS:
                cli.log(
                    f"warning: for {FLAT_STEPS} steps nearly every group's rewards were equal, so nothing is being "
                    "learnt from them. The policy has settled, or the reward cannot tell replies apart."
                )
            advance(1, learner.note(metrics))
