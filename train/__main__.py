"""Teach a language model a game. Every recipe key is also a flag; the same command and --out resume a run."""

import argparse
import dataclasses
import shlex
import sys
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from jaxrl_games import cli, platforms
from train import folder, pauses
from train import recipe as recipes
from train.recipe import Recipe, Stage

DEFAULT_RECIPE = "boardroom"


def _parser() -> cli.Parser:
    parser = cli.Parser("python -m train", __doc__)
    add = parser.add_argument
    add("--recipe", metavar="NAME|FILE.toml", help="default: the recipe named after the game")
    add("--out", type=Path, metavar="DIR", help="the run folder (default: runs/RECIPE)")
    add("--dry-run", action="store_true", help="print the resolved recipe and stop, without loading the model")
    add("--stop-after", type=cli.ranged(int, 1), metavar="STEP", help="save and stop there, to resume later")
    add(
        "--save-minutes",
        type=cli.ranged(float, 0),
        default=pauses.SAVE_MINUTES,
        metavar="X",
        help="the longest time between checkpoints (default: %(default)g)",
    )
    add("--hub-model-id", metavar="OWNER/NAME", help="upload each best checkpoint; a new repository is private")
    parser.add_platform()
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


def _train() -> None:
    args = _parser().parse_args()
    flags = {key: dict(value) if isinstance(value, list) else value for key, value in vars(args).items()}
    game = flags.get("game", DEFAULT_RECIPE)
    name = args.recipe or (game if game in recipes.built_in() else DEFAULT_RECIPE)
    recipe = recipes.load(name, flags)
    _warn_if_made_for_nano(name, recipe, flags)
    device = platforms.start(args.platform)
    recipe = recipes.settled(recipe, device.platform)
    out = args.out or Path("runs") / Path(name).stem
    if args.out or not args.dry_run:
        folder.check(out, recipe)
    from train import loop, setup, supplies

    for part in (part for stage in recipe.stages for part in stage.parts):
        setup.arena(part)
    for probe in recipe.probes:
        setup.check_probe(probe)
    supplies.check(recipe, out)
    if args.dry_run:
        print(recipe.to_toml(), end="")
    elif loop.train(
        recipe, out, device.device_kind, args.stop_after, args.hub_model_id, pauses.Watch(args.save_minutes)
    ):
        _conclude(recipe, out)
    else:
        cli.log("Stopped early. Run the command again, without --stop-after, to go on.")


def _warn_if_made_for_nano(name: str, recipe: Recipe, flags: dict[str, Any]) -> None:
    pretrained = recipe.model != "nano" and not Path(recipe.model.partition("@")[0], folder.RECIPE).exists()
    spared = "system_prompt" not in flags and any(stage.system_prompt for stage in recipe.stages)
    if pretrained and spared and name in recipes.built_in() and recipes.load(name, {}).model == "nano":
        cli.log(
            f"warning: the recipe {name} is made for nano, so its prompt leaves out the rules and its learning rates "
            "are high. For a pretrained model, add --system-prompt default and a lower --learning-rate."
        )


def _conclude(recipe: Recipe, out: Path) -> None:
    from eval import tables
    from train import closing

    for report in closing.evaluations(recipe, out):
        print(cli.printable(tables.to_text(report)), end="\n\n", flush=True)
    if recipe.probes:
        print(cli.printable(closing.transfer(recipe, out)), end="\n\n", flush=True)
    python = Path(sys.executable)
    python = python.relative_to(Path.cwd()) if python.is_relative_to(Path.cwd()) else python
    command = [str(python), "-m", "train.export", str(out), "--out", str(Path("exports") / out.absolute().name)]
    print(cli.printable(f"To export it:\n  {shlex.join(command)}"))


def main() -> None:
    cli.run(_train)


if __name__ == "__main__":
    main()
