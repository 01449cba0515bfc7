"""Copies of the metrics for TensorBoard and for Weights & Biases, and traces. `metrics.jsonl` remains the record."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib import util
from pathlib import Path

from jaxrl_games.runtime import cli, distributed, remote_dir
from jaxrl_games.runtime.errors import UsageError
from train.recipe import Recipe
from train.run import directory

TENSORBOARD = "tensorboard"
WANDB = "wandb"
KINDS = (TENSORBOARD, WANDB)
PROFILE = "profile"
Logger = Callable[[int, dict[str, float]], None]


def check(names: Sequence[str]) -> None:
    if WANDB in names and util.find_spec("wandb") is None:
        raise UsageError("--report-to wandb needs its package. In the checkout, run: pip install -e '.[wandb]'")


@contextmanager
def opened(names: Sequence[str], out: Path, recipe: Recipe, done: int) -> Iterator[Logger]:
    """`done` steps are in the checkpoint, and TensorBoard is told to forget any that were logged after it."""
    board = tracked = None
    with ExitStack() as stack:
        if TENSORBOARD in names and distributed.is_first():
            from tensorboardX import SummaryWriter

            writer = SummaryWriter(str(out / TENSORBOARD), purge_step=done + 1, flush_secs=10)
            board = stack.enter_context(closing(writer))
        if WANDB in names and distributed.is_first():
            import wandb

            home = remote_dir.home(out).absolute()
            # By the recipe as it was stored, so that a run keeps its id when a later release has more keys.
            stored = (out / directory.RECIPE).read_text(encoding="utf-8")
            identity = hashlib.sha256(f"{home}\n{stored}".encode()).hexdigest()[:16]
            started = wandb.init(id=identity, resume="allow", name=home.name, config=dataclasses.asdict(recipe))
            tracked = stack.enter_context(started)
            tracked.define_metric("*", step_metric="step")

        def log(step: int, metrics: dict[str, float]) -> None:
            if board:
                for name, value in metrics.items():
                    board.add_scalar(name, value, step)
            if tracked:
                tracked.log(metrics | {"step": step})

        yield log


@contextmanager
def traced(out: Path, step: int) -> Iterator[None]:
    import jax

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with (
        jax.profiler.trace(out / PROFILE, profiler_options=options),
        jax.profiler.StepTraceAnnotation("step", step_num=step),
    ):
        yield
    cli.log(f"The trace of step {step} is in {remote_dir.home(out) / PROFILE}. XProf opens it.")
