"""Try out the accelerator that is present, with no download: parity with the CPU, a full-size model, and speed."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from jaxrl_games import cli, platforms
from jaxrl_games.errors import UsageError
from models import presets

STEPS = 3
TOLERANCE = 0.03  # of the gradient's length. Accelerators multiply float32 at lower precision.


def parity(attention: Literal["plain", "fused"]) -> float:
    """How far nano's SFT gradient, on all the devices, is from that on one CPU, as a share of its length."""
    import jax
    import numpy as np
    from jax.flatten_util import ravel_pytree
    from jax.sharding import Mesh

    from models.sharding import Shape
    from train import setup, start
    from train.recipe import Recipe, Stage

    stage = Stage(kind="sft", game="kuhn", data="bot:nash", validation_games=0)
    policy = start.begin(Recipe(model="nano", dtype="float32", attention=attention, stages=(stage,)))
    learner: Any = setup.course(stage, policy, seed=0).learner
    given = policy.adapter, learner.lessons.batch("train", 0)
    cpu = Mesh(np.reshape(jax.devices("cpu")[:1], Shape()), Shape._fields)
    on_cpu = replace(policy.backbone, mesh=cpu, numerics=replace(policy.backbone.numerics, kernel=""))
    found, expected = (
        np.asarray(ravel_pytree(jax.device_get(jax.jit(learner.gradient)(*inputs)[0]))[0])
        for inputs in [(policy.backbone, *given), (on_cpu, *jax.device_put(jax.device_get(given), on_cpu.replicated))]
    )
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def steps(model: str, common: tuple[str, ...], scratch: Path) -> str:
    if model in presets.CONFIGS:
        (scratch / "config.json").write_text(json.dumps(presets.CONFIGS[model]))
        model = str(scratch / "config.json")
    flags = f"--model={model}", f"--out={scratch / 'run'}", f"--steps={STEPS}", "--validation-batches=1"
    _module("train", *flags, "--eval-episodes=0", *common)
    first, *later = map(json.loads, (scratch / "run" / "metrics.jsonl").read_text().splitlines())
    if any(row["grad_norm"] is None or row["valid_replies"] < 1 for row in (first, *later)):
        sys.exit("A gradient was not finite, or a reply was not valid.")
    seconds = statistics.median(row["seconds"] for row in later)
    return f"{seconds:.2f} s a step of {first['decisions']} replies, and {first['seconds']:.0f} s for the first"


def _module(*command: str) -> str:
    """Each part has a process, and so the accelerator, to itself."""
    done = subprocess.run([sys.executable, "-P", "-m", *command], stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout.strip()


def _check() -> None:
    parser = cli.Parser("python -m train.check", __doc__)
    parser.add_argument(
        "--model", default=presets.GEMMA, choices=[*presets.CONFIGS, "nano"], help="with random weights"
    )
    parser.add_argument("--parity-only", action="store_true", help="leave out the model and the benchmark")
    parser.add_argument("--attention", default="plain", choices=["plain", "fused"])
    parser.add_platform()
    args, started = parser.parse_args(), time.monotonic()
    if args.parity_only:
        if (device := platforms.start(args.platform)).platform == "cpu" != args.platform:
            raise UsageError("JAX found no accelerator. Install the gpu or tpu extra, or give --platform cpu.")
        distance = parity(args.attention)
        print(f"Parity, with {args.attention} attention: {device.device_kind} is {distance:.2%} from the CPU.")
        if not distance < TOLERANCE:
            sys.exit(f"The gradient is {distance:.2%} from the CPU's, and {TOLERANCE:.0%} is allowed.")
        return
    common = f"--platform={args.platform}", f"--attention={args.attention}"
    print(_module("train.check", "--parity-only", *common), flush=True)
    with tempfile.TemporaryDirectory(prefix="jaxrl-check-") as scratch:
        print(f"{args.model} with random weights: {steps(args.model, common, Path(scratch))}.", flush=True)
    print(_module("eval.bench", "envs", f"--platform={args.platform}"))
    print(f"Passed in {(time.monotonic() - started) / 60:.1f} minutes.")


def main() -> None:
    cli.run(_check)


if __name__ == "__main__":
    main()
