"""Try out the accelerator that is present, with random weights and no download, and write what was found to a file.

It compares a gradient with the CPU's, takes three steps of the default recipe, times one step beside TRL's and beside
what the device can do at best, and times the games.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from eval.bench import rounds, training
from eval.bench.__main__ import as_text
from jaxrl_games import cli, files, platforms
from jaxrl_games.errors import UsageError
from models import presets

STEPS = 3
TOLERANCE = 0.03  # of the gradient's length. Accelerators multiply float32 at lower precision.
PEER_ROWS = (4, 8, 16)  # TRL's micro-batches, of which the fastest counts

Findings = dict[str, object]


def parity(attention: Literal["plain", "fused"], layout: Literal["auto", "gpu"]) -> float:
    """How far nano's SFT gradient, on all the devices, is from that on one CPU, as a share of its length."""
    import jax
    import numpy as np
    from jax.flatten_util import ravel_pytree
    from jax.sharding import Mesh

    from models.layout import STACKED
    from models.sharding import Shape
    from train import setup, start
    from train.recipe import Recipe, Stage

    stage = Stage(kind="sft", game="kuhn", data="bot:nash", validation_games=0)
    policy = start.begin(Recipe(model="nano", dtype="float32", attention=attention, layout=layout, stages=(stage,)))
    learner: Any = setup.course(stage, policy, seed=0).learner
    given = policy.adapter, learner.lessons.batch("train", 0)
    cpu = Mesh(np.reshape(jax.devices("cpu")[:1], Shape()), Shape._fields)
    on_cpu = replace(policy.backbone, mesh=cpu, layout=STACKED, numerics=replace(policy.backbone.numerics, kernel=""))
    found, expected = (
        np.asarray(ravel_pytree(jax.device_get(jax.jit(learner.gradient)(*inputs)[0]))[0])
        for inputs in [(policy.backbone, *given), (on_cpu, *jax.device_put(jax.device_get(given), on_cpu.replicated))]
    )
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def _parity(args: Namespace) -> Findings:
    found = json.loads(_module("train.check", "--parity-only", *_keys(args)).splitlines()[-1])
    print(f"Parity, with {args.attention} attention: {found['device']} is {found['distance']:.2%} from the CPU.")
    return found


def _default_recipe(args: Namespace, model: str, scratch: Path) -> Findings:
    flags = f"--model={model}", f"--out={scratch / 'run'}", f"--steps={STEPS}", "--validation-batches=1"
    _module("train", *flags, "--eval-episodes=0", *_keys(args))
    first, *later = map(json.loads, (scratch / "run" / "metrics.jsonl").read_text().splitlines())
    if any(row["grad_norm"] is None or row["valid_replies"] < 1 for row in (first, *later)):
        raise UsageError("A gradient was not finite, or a reply was not valid.")
    seconds, replies = statistics.median(row["seconds"] for row in later), first["decisions"]
    print(f"{args.model}: {seconds:.2f} s a step of {replies} replies, and {first['seconds']:.0f} s for the first.")
    return {"replies": replies, "step_seconds": seconds, "first_step_seconds": first["seconds"]}


def _same_step(args: Namespace, model: str, python: str | None) -> Findings:
    keys = {"model": model, "attention": args.attention, "layout": args.layout, "tuning": "lora"}
    request = training.Request("boardroom", keys, True, args.platform, STEPS, python, "trl", args.peer_rows, False)
    speed, _, arithmetic, bandwidth, _ = rows = list(training.measure(request))
    print(*map(as_text, rows), sep="\n")
    return {
        "step_seconds": speed["step_seconds"],
        "trl_step_seconds": speed.get("peer_step_seconds"),
        "share_of_arithmetic": arithmetic["ratio"],
        "share_of_bandwidth": bandwidth["ratio"],
        "measurements": rows,
    }


def _beside_trl(args: Namespace, model: str) -> Findings:
    """Our own figures are worth having even where TRL is missing or fails."""
    try:
        rounds.check_python(args.peer_python, ("trl", "peft"), ".venv-trl")
        return _same_step(args, model, args.peer_python)
    except (UsageError, SystemExit) as error:
        cli.log(f"warning: TRL was not timed. {error if isinstance(error, UsageError) else 'Its error is above.'}")
        return _same_step(args, model, None)


def _games(args: Namespace) -> Findings:
    rows = list(map(json.loads, _module("eval.bench", "envs", "--json", f"--platform={args.platform}").splitlines()))
    print(*map(as_text, rows), sep="\n")
    return {"measurements": rows}


def _keys(args: Namespace) -> list[str]:
    return [f"--{key}={getattr(args, key)}" for key in ("platform", "attention", "layout")]


def _module(*command: str) -> str:
    """Each part has a process, and so the accelerator, to itself."""
    done = subprocess.run([sys.executable, "-P", "-m", *command], stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout.strip()


def _parser() -> cli.Parser:
    parser = cli.Parser("python -m train.check", __doc__)
    add = parser.add_argument
    add("--model", default=presets.GEMMA, choices=[*presets.CONFIGS, "nano"], help="with random weights")
    add("--out", type=Path, metavar="FILE.json", help="default: runs/check-DATE-TIME.json")
    add("--peer-python", default=sys.executable, metavar="PATH", help="a Python with trl and peft (default: this one)")
    add("--peer-rows", type=cli.ranged(int, 1), nargs="+", default=PEER_ROWS, metavar="N", help="TRL's micro-batches")
    add("--parity-only", action="store_true", help="leave out the model and the benchmarks, and write no file")
    add("--attention", default="plain", choices=["plain", "fused"])
    add("--layout", default="auto", choices=["auto", "gpu"], help="gpu tries a GPU's path on any platform")
    parser.add_platform()
    return parser


def _check_parity(args: Namespace) -> None:
    if (device := platforms.start(args.platform)).platform == "cpu" != args.platform:
        raise UsageError("JAX found no accelerator. Install the gpu or tpu extra, or give --platform cpu.")
    distance = parity(args.attention, args.layout)
    if not distance < TOLERANCE:
        raise UsageError(
            f"On {device.device_kind} the gradient is {distance:.2%} from the CPU's; {TOLERANCE:.0%} may be."
        )
    print(json.dumps({"device": device.device_kind, "distance": distance}))


def _check() -> None:
    args, started = _parser().parse_args(), time.monotonic()
    if args.parity_only:
        _check_parity(args)
        return
    out = args.out or Path("runs", time.strftime("check-%Y%m%d-%H%M%S.json"))
    files.check_new(out, "--out", folder=False)
    found: Findings = {name: metadata.version(name) for name in ("jax", "jaxlib", "flax")}
    found |= {"model": args.model, "attention": args.attention, "layout": args.layout, "passed": False}
    with tempfile.TemporaryDirectory(prefix="jaxrl-check-") as scratch:
        model = args.model
        if model in presets.CONFIGS:
            model = str(Path(scratch, "config.json"))
            Path(model).write_text(json.dumps(presets.CONFIGS[args.model]))
        parts: dict[str, Callable[[], Findings]] = {
            "parity": lambda: _parity(args),
            "same_step": lambda: _beside_trl(args, model),
            "default_recipe": lambda: _default_recipe(args, model, Path(scratch)),
            "games": lambda: _games(args),
        }
        for name, part in parts.items():
            found[name] = part()
            found["passed"] = parts.keys() <= found.keys()
            out.parent.mkdir(parents=True, exist_ok=True)
            files.write_whole(out, json.dumps(found, indent=2) + "\n")  # after each part, in case the next one fails
            sys.stdout.flush()
    minutes = (time.monotonic() - started) / 60
    print(cli.printable(f"Passed in {minutes:.1f} minutes. Please send us {out}."))


def main() -> None:
    cli.run(_check)


if __name__ == "__main__":
    main()
