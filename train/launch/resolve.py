"""From a recipe's name and some keys to a checked, running recipe: what the command and the Python API share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl_games.runtime import cli, plugins, spelling
from jaxrl_games.runtime.errors import UsageError
from train import recipe as recipes
from train.recipe import Recipe
from train.run import directory

DEFAULT_RECIPE = "boardroom"


def chosen(name: str | None, flags: Mapping[str, Any]) -> tuple[Recipe, str]:
    """The recipe, whose code may now be loaded, and a name for its run."""
    game = spelling.Known(recipes.built_in())(flags.get("game", DEFAULT_RECIPE))
    title = Path(name).stem if name else game if game in recipes.built_in() else DEFAULT_RECIPE
    if not name and (plugins.code(game) or plugins.is_outside(game)):
        from jaxrl_games.games.external import environment

        name = (
            "environment"
            if environment.is_one(plugins.named(game))
            else "own" + "-nano" * (flags.get("model") == "nano")
        )
        title = found[0].stem if (found := plugins.code(game)) else game.partition(":")[0]
    recipe = recipes.load(name or title, flags)
    _warn_if_made_for_nano(name or title, recipe, flags)
    brought = {*recipe.played, *(term for stage in recipe.stages for part in stage.parts for term in part.rewards)}
    for each in brought:
        plugins.named(each)
    for each in brought:
        if plugins.whole(each) != each:
            raise UsageError(
                f"One recipe cannot hold both {each} and {plugins.whole(each)}, which are known by one name."
            )
    return recipe, title


def checked(recipe: Recipe, out: Path) -> Recipe:
    """The recipe with its batches chosen, once `out` is known to be free or to hold a run of it."""
    from models import hardware
    from train.launch import dry_run

    if stored := directory.stored_recipe(out):
        recipe = dry_run.with_batches(recipe, hardware.present(), stored)
    directory.check(out, recipe)
    check(recipe, out)
    return dry_run.with_batches(recipe, hardware.present())


def check(recipe: Recipe, out: Path) -> None:
    """All that needs no weights."""
    from train.run import datasets
    from train.stages import prepare

    for stage in recipe.stages:
        for part in stage.parts:
            prepare.check(part, bool(recipe.probes))
    for probe in recipe.probes:
        prepare.check_probe(probe)
    datasets.check(recipe, out)


def _warn_if_made_for_nano(name: str, recipe: Recipe, flags: Mapping[str, Any]) -> None:
    pretrained = recipe.model != "nano" and not Path(recipe.model.partition("@")[0], directory.RECIPE).exists()
    spared = "system_prompt" not in flags and any(stage.system_prompt for stage in recipe.stages)
    if pretrained and spared and name in recipes.built_in() and recipes.load(name, {}).model == "nano":
        cli.log(
            f"warning: the recipe {name} is made for nano, so its prompt leaves out the rules and its learning rates "
            "are high. For a pretrained model, add --system-prompt default and a lower --learning-rate."
        )
