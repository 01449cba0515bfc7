"""Copies of the metrics for TensorBoard and for Weights & Biases, and traces. `metrics.jsonl` remains the record."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib import util
from pathlib import Path
from typing import Any

from jaxrl_games.runtime import cli, distributed, remote_dir
from jaxrl_games.runtime.errors import UsageError
from train.recipe import Recipe

TENSORBOARD, WANDB = "tensorboard", "wandb"
PROFILE = "profile"
Monitor = Callable[[int, dict[str, float]], None]


def check(names: Sequence[str]) -> None:
    if WANDB in names and util.find_spec("wandb") is None:
        raise UsageError("--report-to wandb needs its package. In the checkout, run: pip install -e '.[wandb]'")


@contextmanager
def opened(names: Sequence[str], out: Path, recipe: Recipe, done: int) -> Iterator[Monitor]:
    """`done` steps are in the checkpoint, and TensorBoard is told to forget any that were logged after it."""
    board: Any = None
    tracked: Any = None

    def record(step: int, metrics: dict[str, float]) -> None:
        if board:
            for name, value in metrics.items():
                board.add_scalar(name, value, step)
        if tracked:
            tracked.log(metrics | {"step": step})

    with ExitStack() as stack:
        if TENSORBOARD in names and distributed.is_first():
            from tensorboardX import SummaryWriter

            writer = SummaryWriter(str(out / TENSORBOARD), purge_step=done + 1, flush_secs=10)
            board = stack.enter_context(closing(writer))
        if WANDB in names and distributed.is_first():
            import wandb

            home = remote_dir.home(out).absolute()
            identity = hashlib.sha256(f"{home}\n{recipe.to_toml()}".encode()).hexdigest()[:16]
            settings = {"id": identity, "resume": "allow", "name": home.name, "config": dataclasses.asdict(recipe)}
            tracked = stack.enter_context(wandb.init(**settings))
            tracked.define_metric("*", step_metric="step")
        yield record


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
