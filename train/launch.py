"""From a recipe's name and some keys to a checked, running recipe: what the command and the Python API share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl_games import cli, names, own
from jaxrl_games.errors import UsageError
from train import folder
from train import recipe as recipes
from train.recipe import Recipe

DEFAULT_RECIPE = "boardroom"


def chosen(name: str | None, flags: Mapping[str, Any]) -> tuple[Recipe, str]:
    """The recipe, whose code may now be loaded, and a name for its run."""
    game = names.Known(recipes.built_in())(flags.get("game", DEFAULT_RECIPE))
    title = Path(name).stem if name else game if game in recipes.built_in() else DEFAULT_RECIPE
    if not name and (own.code(game) or own.is_outside(game)):
        from jaxrl_games import environments

        name = (
            "environment" if environments.is_one(own.named(game)) else "own" + "-nano" * (flags.get("model") == "nano")
        )
        title = found[0].stem if (found := own.code(game)) else game.partition(":")[0]
    recipe = recipes.load(name or title, flags)
    _warn_if_made_for_nano(name or title, recipe, flags)
    brought = {*recipe.played, *(term for stage in recipe.stages for part in stage.parts for term in part.rewards)}
    for each in brought:
        own.named(each)
    for each in brought:
        if own.whole(each) != each:
            raise UsageError(f"One recipe cannot hold both {each} and {own.whole(each)}, which are known by one name.")
    return recipe, title


def checked(recipe: Recipe, out: Path) -> Recipe:
    """The recipe with its batches chosen, once `out` is known to be free or to hold a run of it."""
    from models import hardware
    from train import planning

    if stored := folder.stored_recipe(out):
        recipe = planning.with_batches(recipe, hardware.present(), stored)
    folder.check(out, recipe)
    check(recipe, out)
    return planning.with_batches(recipe, hardware.present())


def check(recipe: Recipe, out: Path) -> None:
    """All that needs no weights."""
    from train import setup, supplies

    for stage in recipe.stages:
        for part in stage.parts:
            setup.check(part, bool(recipe.probes))
    for probe in recipe.probes:
        setup.check_probe(probe)
    supplies.check(recipe, out)


def _warn_if_made_for_nano(name: str, recipe: Recipe, flags: Mapping[str, Any]) -> None:
    pretrained = recipe.model != "nano" and not Path(recipe.model.partition("@")[0], folder.RECIPE).exists()
    spared = "system_prompt" not in flags and any(stage.system_prompt for stage in recipe.stages)
    if pretrained and spared and name in recipes.built_in() and recipes.load(name, {}).model == "nano":
        cli.log(
            f"warning: the recipe {name} is made for nano, so its prompt leaves out the rules and its learning rates "
            "are high. For a pretrained model, add --system-prompt default and a lower --learning-rate."
        )
