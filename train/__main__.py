"""Teach a language model a game. Every recipe key is also a flag; the same command and --out resume a run."""

import argparse
import dataclasses
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from jaxrl_games.runtime import cli, distributed, files, platforms, plugins, remote_dir
from jaxrl_games.runtime.errors import UsageError
from train import recipe as recipes
from train.launch import resolve
from train.recipe import Recipe, Stage
from train.run import directory, loggers, preemption


def _parser() -> cli.Parser:
    parser = cli.Parser("python -m train", __doc__)
    add = parser.add_argument
    add("--recipe", metavar="NAME|FILE.toml", help="default: the recipe named after the game")
    add("--out", metavar="DIR", help="the run folder, which may be in gs:// (default: runs/RECIPE)")
    add("--dry-run", action="store_true", help="print the resolved recipe, the mesh and the memory; load no weights")
    add("--stop-after", type=cli.ranged(int, 1), metavar="STEP", help="save and stop there, to resume later")
    add(
        "--save-minutes",
        type=cli.ranged(float, 0),
        default=preemption.SAVE_MINUTES,
        metavar="X",
        help="the longest time between checkpoints (default: %(default)g)",
    )
    add("--hub-model-id", metavar="OWNER/NAME", help="upload each best checkpoint; a new repository is private")
    add("--hardware", metavar="NAME", help="plan a --dry-run for t4, l40s, a100x8, h100, v5e-16, v6e-64 and the like")
    add("--compile", type=Path, metavar="DIR", help="with --dry-run, compile each stage's programs and save their HLO")
    add(
        "--report-to",
        nargs="*",
        choices=[loggers.TENSORBOARD, loggers.WANDB],
        default=[loggers.TENSORBOARD],
        help="where metrics are copied to (default: tensorboard)",
    )
    add("--profile", action="store_true", help="write a trace of each stage's second step to RUN/profile")
    parser.add_devices()
    group = parser.add_argument_group(
        "recipe keys (--dry-run shows their values; a stage's key applies to every stage)"
    )
    for name, field in (recipes.keys(Recipe) | recipes.keys(Stage)).items():
        flag = "--" + name.replace("_", "-")
        group.add_argument(flag, default=argparse.SUPPRESS, help=field.metadata["about"], **_spelling(field))
    return parser


def _spelling(field: dataclasses.Field[Any]) -> dict[str, Any]:
    if field.name == "system_prompt":
        return {"type": lambda name: "" if name == "default" else cli.file_text(name), "metavar": "FILE|default"}
    if field.name == "seat":
        return {"type": cli.seat, "metavar": "N|all"}
    if field.type is dict:
        return {"type": cli.pair, "nargs": "+", "action": "extend", "metavar": "KEY=VALUE"}
    if get_origin(field.type) is Literal:
        return {"choices": get_args(field.type)}
    return {"type": field.type, "metavar": "NAME" if field.type is str else "N" if field.type is int else "X"}


@cli.command
def main() -> None:
    args = _parser().parse_args()
    args.report_to = tuple(args.report_to)
    flags = {key: dict(value) if isinstance(value, list) else value for key, value in vars(args).items()}
    recipe, name = resolve.chosen(args.recipe, flags)
    if args.hardware and not args.dry_run:
        raise UsageError("--hardware plans for a machine that need not be this one, so it goes with --dry-run.")
    if args.compile and not args.dry_run:
        raise UsageError("--compile makes the programs without running them, so it goes with --dry-run.")
    loggers.check(args.report_to)
    place = args.out or str(Path("runs") / name)
    if args.dry_run:  # by itself, and without asking any bucket
        platforms.start("cpu" if args.hardware else args.platform, args.mesh)
        checks_out = bool(args.out) and not remote_dir.is_remote(place)
        _rehearse(recipe, args.hardware, args.compile, Path(place), checks_out)
        return
    device = platforms.start_from(flags)
    recipe = recipes.settled(recipe, device.platform)
    with remote_dir.opened(place) as out:
        with distributed.together():
            recipe = resolve.checked(recipe, out)
        from train import loop

        conduct = loop.RunOptions(args.stop_after, args.hub_model_id, args.save_minutes, args.report_to, args.profile)
        if loop.train(recipe, out, device.device_kind, conduct):
            _conclude(recipe, out)
        else:
            cli.log("Stopped early. Run the command again, without --stop-after, to go on.")


def _rehearse(recipe: Recipe, named: str | None, hlo: Path | None, out: Path, checks_out: bool) -> None:
    from models import hardware, hub
    from train.launch import compiling, dry_run

    def comment(lines: Iterable[str]) -> None:
        for line in lines:
            print(f"# {cli.printable(line)}", flush=True)

    devices = hardware.named(named) if named else hardware.present()
    if hlo:
        files.check_new(hlo, "--compile")
    target = compiling.target(devices, present=not named) if hlo else ()
    recipe = recipes.settled(recipe, devices.platform)
    resolve.check(recipe, out)
    with suppress(hub.Unreachable):  # the plan says so
        recipe = dry_run.with_batches(recipe, devices, directory.stored_recipe(out) if checks_out else None)
    if checks_out:
        directory.check(out, recipe)
    plan = "\n".join(dry_run.describe(recipe, devices))
    print(recipe.to_toml())
    comment(plan.splitlines())
    if hlo:
        comment(compiling.describe(recipe, devices, target, hlo))


def _conclude(recipe: Recipe, out: Path) -> None:
    from eval import tables
    from train.report import final_eval

    for report in final_eval.evaluations(recipe, out):
        print(cli.printable(tables.to_text(report)), end="\n\n", flush=True)
    if recipe.probes:
        print(cli.printable(final_eval.transfer(recipe, out)), end="\n\n", flush=True)
    if (out / directory.PAGE).is_file():
        print(cli.printable(f"The report is {remote_dir.home(out) / directory.PAGE}."))
    python = Path(sys.executable)
    python = python.relative_to(Path.cwd()) if python.is_relative_to(Path.cwd()) else python
    command = [
        str(python),
        "-m",
        "train.export",
        str(remote_dir.home(out)),
        "--out",
        str(Path("exports") / out.absolute().name),
    ]
    if plugins.code(game := recipe.stages[-1].game) or plugins.is_outside(game):
        command += ["--game", game]
    print(cli.printable(f"To export it:\n  {shlex.join(command)}"))


if __name__ == "__main__":
    main()
