"""Try out the accelerator that is present, with random weights and no download, and write what was found to a file.

It compares a gradient and the sampler with the CPU's, takes three steps of the default recipe, times the games, and
times one step beside TRL's and beside what the device can do at best.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from eval.bench import training
from eval.bench.__main__ import as_text
from jaxrl_games.runtime import cli, files, platforms
from jaxrl_games.runtime.errors import UsageError
from models import presets

STEPS = 3
TOLERANCE = 0.03  # of the gradient's length. A fused attention kernel computes in bfloat16.
SAMPLER_TOLERANCE = 0.05  # of a log-probability, on average, for the rounding of bfloat16
PEER_ROWS = (4, 8, 16)  # TRL's micro-batches, of which the fastest counts

Findings = dict[str, object]


def _parity(args: Namespace) -> Findings:
    found = json.loads(_module("train.check", "--parity-only", *_keys(args)).splitlines()[-1])
    print(
        f"Parity on {found['device']}: the gradient is {found['distance']:.2%} from the CPU's, "
        f"and the sampler's log-probabilities {found['sampler_gap']:.3f}."
    )
    if not (found["distance"] < TOLERANCE and found["sampler_gap"] < SAMPLER_TOLERANCE):
        found["failed"] = f"They may be {TOLERANCE:.0%} and {SAMPLER_TOLERANCE} from the CPU's."
    return found


def _default_recipe(args: Namespace, model: str, scratch: Path) -> Findings:
    flags = f"--model={model}", f"--out={scratch / 'run'}", f"--steps={STEPS}", "--validation-batches=1"
    _module("train", *flags, "--eval-episodes=0", *_keys(args))
    first, *later = map(json.loads, (scratch / "run" / "metrics.jsonl").read_text().splitlines())
    if any(row["grad_norm"] is None or row["valid_replies"] < 1 for row in (first, *later)):
        raise UsageError("A gradient was not finite, or a reply was not valid.")
    seconds = statistics.median(row["seconds"] for row in later)
    replies = first["decisions"]
    print(f"{args.model}: {seconds:.2f} s a step of {replies} replies, and {first['seconds']:.0f} s for the first.")
    return {"replies": replies, "step_seconds": seconds, "first_step_seconds": first["seconds"]}


def _same_step(args: Namespace, model: str) -> Findings:
    """On one card, which is what TRL takes. So it comes last."""
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    keys = {"model": model, "attention": args.attention, "layout": args.layout, "tuning": "lora"}
    peer = args.peer_python, "trl", args.peer_rows
    request = training.Request("boardroom", keys, True, args.platform, STEPS, *peer, hollow=False, needs_peer=False)
    speed, _, arithmetic, bandwidth, _ = rows = list(training.measure(request))
    print(*map(as_text, rows), sep="\n")
    return {
        "step_seconds": speed["step_seconds"],
        "trl_step_seconds": speed.get("peer_step_seconds"),
        "share_of_arithmetic": arithmetic["ratio"],
        "share_of_bandwidth": bandwidth["ratio"],
        "measurements": rows,
    }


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
    add("--parity-only", action="store_true", help="print the two figures of parity as JSON, and do no more")
    add("--attention", default="plain", choices=["plain", "fused"])
    add("--layout", default="auto", choices=["auto", "gpu"], help="gpu tries a GPU's path on any platform")
    parser.add_platform()
    return parser


def _measure_parity(args: Namespace) -> None:
    if (device := platforms.start(args.platform)).platform == "cpu" != args.platform:
        raise UsageError("JAX found no accelerator. Install the gpu or tpu extra, or give --platform cpu.")
    from train.check import parity
    from train.recipe import Recipe

    recipe = Recipe(attention=args.attention, layout=args.layout)
    gaps = {"distance": parity.gradient_distance(recipe), "sampler_gap": parity.sampler_gap(recipe)}
    print(json.dumps({"device": device.device_kind} | gaps))


def _tried(part: Callable[[], Findings]) -> Findings:
    """A part that fails is written down as such, and the others still run."""
    try:
        return part()
    except UsageError as error:
        return {"failed": str(error)}
    except SystemExit as error:
        return {"failed": f"It ended with status {error.code}, and printed its error."}


@cli.command
def main() -> None:
    args = _parser().parse_args()
    started = time.monotonic()
    if args.parity_only:
        _measure_parity(args)
        return
    out = args.out or Path("runs", time.strftime("check-%Y%m%d-%H%M%S.json"))
    files.check_new(out, "--out", folder=False)
    found: Findings = {name: metadata.version(name) for name in ("jax", "jaxlib", "flax")}
    found |= {"model": args.model, "attention": args.attention, "layout": args.layout, "passed": False}
    parity = _parity(args)  # without an accelerator this ends the check, and there is nothing to send
    with tempfile.TemporaryDirectory(prefix="jaxrl-check-") as scratch:
        model = args.model
        if model in presets.CONFIGS:
            model = str(Path(scratch, "config.json"))
            Path(model).write_text(json.dumps(presets.CONFIGS[args.model]))
        parts: dict[str, Callable[[], Findings]] = {
            "parity": lambda: parity,
            "default_recipe": lambda: _default_recipe(args, model, Path(scratch)),
            "games": lambda: _games(args),
            "same_step": lambda: _same_step(args, model),
        }
        failures = []
        for name, part in parts.items():
            found[name] = result = _tried(part)
            if "failed" in result:
                failures.append(f"{name}: {result['failed']}")
            found["passed"] = parts.keys() <= found.keys() and not failures
            out.parent.mkdir(parents=True, exist_ok=True)
            files.write_whole(out, json.dumps(found, indent=2) + "\n")
            sys.stdout.flush()
    if failures:
        sys.exit(cli.printable("\n".join([f"The check failed. Please send us {out}.", *failures])))
    print(cli.printable(f"Passed in {(time.monotonic() - started) / 60:.1f} minutes. Please send us {out}."))


if __name__ == "__main__":
    main()
