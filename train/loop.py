"""The host's share of training: call each stage's step, log it, validate, save and resume."""

import math
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax

from jaxrl_games.policies import policy_card
from jaxrl_games.policies.checkpoints import Checkpoints
from jaxrl_games.runtime import cli, distributed, progress_bar, remote_dir
from jaxrl_games.runtime.errors import UsageError
from models import hub
from models.backbone import Adapter
from models.sharding import Shape
from train.algorithms.state import Progress, TrainState
from train.export import exporter, uploads
from train.probes.recorder import Recorder
from train.recipe import Recipe
from train.report import run_report
from train.run import datasets, directory, init_policy, loggers, preemption
from train.run.loggers import Logger
from train.run.preemption import Watch
from train.stages.prepare import PreparedStage, prepare

MOST_SKIPS = 3  # steps in a row with a non-finite gradient


class Diverged(UsageError):
    """The gradient keeps coming out as NaN or infinite."""


class RunOptions(NamedTuple):
    """How a run is carried out. None of it changes what is learnt."""

    stop_after: int | None = None
    hub_id: str | None = None
    save_minutes: float = preemption.SAVE_MINUTES
    report_to: tuple[str, ...] = ()
    profile: bool = False


def train(recipe: Recipe, out: Path, device: str, options: RunOptions) -> bool:
    """Start or resume the run in `out`, having checked every stage. Returns whether it is complete."""
    resuming = (out / policy_card.POLICY).exists()
    if options.hub_id:
        hub.writable_files(options.hub_id)  # before the model is loaded
    with tempfile.TemporaryDirectory(prefix="jaxrl-data-") as scratch, ExitStack() as held:
        data = datasets.gather(recipe, out, Path(scratch))
        policy = init_policy.resume(out, recipe) if resuming else init_policy.begin(recipe)
        if options.hub_id:
            exporter.check_repository(options.hub_id, merge=not (policy.backbone.lora and policy.source.folder))
        fed = [list(map(data.get, datasets.names(stage, number))) for number, stage in enumerate(recipe.stages)]
        stages = [
            prepare(stage, policy, recipe.seed, fed[number], number, recipe.last_steps[number] - stage.steps)
            for number, stage in enumerate(recipe.stages)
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
        if recipe.stages[0].has_reference and policy.adapted:
            cli.log(f"The KL reference is the start of this run, not {policy.source.name}.")
        log = held.enter_context(loggers.opened(options.report_to, out, recipe, Checkpoints(out).latest or 0))
        total = recipe.last_steps[-1]
        return Loop(out, options, log).run(stages, min(options.stop_after or total, total), recorder) == total


class Loop:
    def __init__(self, out: Path, options: RunOptions, log: Logger) -> None:
        self.out = out
        self.options = options
        self.log = log
        self.checkpoints = Checkpoints(out, writable=True)
        self.watch = Watch(options.save_minutes)
        self.hub_id = options.hub_id if distributed.is_first() else None

    def run(self, stages: list[PreparedStage], last: int, recorder: Recorder | None = None) -> int:
        """Train from the latest checkpoint up to step `last`, and return the step reached."""
        if done := self.checkpoints.latest or 0:
            cli.log(f"Resuming after step {done}.")
            if self.hub_id:
                uploads.upload(self.out, self.hub_id, self.checkpoints.find("best"))
        directory.rewind(self.out, done, stages[0].trainer.stage.save_every)
        for prepared in stages:
            end = prepared.steps_before + prepared.trainer.stage.steps
            if done < min(end, last):
                start = self._start_of(prepared)
                if recorder:
                    recorder.before(prepared, start)
                with self.watch.listening(), directory.writing(self.out), closing(prepared.trainer):
                    self._run_stage(prepared, start, done, min(end, last))
                done = min(end, last)
            if recorder and done == end:
                recorder.after(prepared, self._best(prepared.number, like=prepared.start)[1])
        return done

    def _run_stage(self, prepared: PreparedStage, adapter: Adapter, done: int, last: int) -> None:
        trainer, _, _, number, before = prepared
        stage = trainer.stage
        state = trainer.begin(adapter)
        if done > before:
            restored = self.checkpoints.restore(done, adapter=adapter, training=state.stored())
            adapter = restored["adapter"]
            state = state.restored(restored["training"])

        title = f"Stage {number}, {stage.kind} on {stage.game}:"
        with progress_bar.progress(title, stage.steps, done - before) as advance:
            for step in range(done + 1, last + 1):
                profiled = self.options.profile and step == min(done + 2, last)
                kept = partial(self._kept_on_error, step - 1, number, adapter, state)
                with kept(), loggers.traced(self.out, step) if profiled else nullcontext():
                    started = time.perf_counter()
                    adapter, state, on_device, batch = trainer.step(adapter, state)
                    metrics = {name: value.item() for name, value in jax.device_get(on_device).items()}
                    metrics["seconds"] = time.perf_counter() - started

                diverged = int(state.opt_state.skipped_in_a_row) >= MOST_SKIPS
                due = (step - before) % stage.save_every == 0 or step - before == stage.steps
                with kept():
                    figures, score = _validated(prepared, adapter, step) if due and not diverged else ({}, None)
                self._record(number, step, metrics | figures)
                if diverged:
                    raise Diverged(
                        f"The gradient was not finite for {MOST_SKIPS} steps in a row, up to step {step}. "
                        f"The checkpoints in {self.out} are intact.\n"
                        "Start again in a new --out, with a lower --learning-rate or smaller --rewards."
                    )
                if due or step == before + 1:
                    samples = ({"stage": number, "step": step} | sample for sample in trainer.samples(batch))
                    directory.append(self.out / directory.SAMPLES, samples)

                overdue, stop = self.watch.poll()
                if due or overdue or step == last:
                    self.checkpoints.save(step, score, number, adapter=adapter, training=state.stored())
                    self.watch.saved()
                    if self.hub_id and (due or step == last) and self.checkpoints.find("best") == step:
                        trainer.close()  # the export opens a game too
                        uploads.upload(self.out, self.hub_id, step)
                    _, stop = self.watch.poll()  # which may have come meanwhile
                if stop:
                    raise cli.Stopped(f"Saved step {step}. Run the same command to go on.", stop)
                advance(1, trainer.status(state, metrics))

    @contextmanager
    def _kept_on_error(self, done: int, stage: int, adapter: Adapter, state: TrainState[Progress]) -> Iterator[None]:
        """A rival, a server or a user's code that fails does not cost the steps that were `done` before it."""
        try:
            yield
        except UsageError:
            if done > (self.checkpoints.latest or 0):
                self.checkpoints.save(done, None, stage, adapter=adapter, training=state.stored())
                cli.log(f"Saved step {done}. Once the cause is mended, run the same command to go on.")
            raise

    def _start_of(self, prepared: PreparedStage) -> Adapter:
        if not prepared.number:
            return prepared.start
        step, adapter = self._best(prepared.number - 1, like=prepared.start)
        role = ", which is also its KL reference" if prepared.trainer.stage.has_reference else ""
        cli.log(f"Stage {prepared.number} starts from the best of the one before, step {step}{role}.")
        return adapter

    def _best(self, stage: int, like: Adapter) -> tuple[int, Adapter]:
        step = self.checkpoints.find(f"stage{stage}")
        return step, self.checkpoints.restore(step, adapter=like)["adapter"]

    def _record(self, stage: int, step: int, metrics: dict[str, float]) -> None:
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        row = {"stage": stage, "step": step, **dict.fromkeys(metrics), **finite}
        directory.append(self.out / directory.METRICS, [row])
        self.log(step, finite)


def _validated(prepared: PreparedStage, adapter: Adapter, step: int) -> tuple[dict[str, float], float | None]:
    """The figures, and the score that picks the best checkpoint."""
    figures, score = prepared.trainer.validate(adapter)
    if prepared.validator:
        at_play, score = prepared.validator(adapter, score)
        figures |= at_play
    shown = (f"{name.removeprefix('validation/')} {value:.3f}" for name, value in figures.items())
    cli.log(f"Validation at step {step}: {', '.join(shown)}")
    return figures, score if math.isfinite(score) else None
