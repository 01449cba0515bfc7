"""From a recipe's name and some keys to a checked, running recipe: what the command and the Python API share."""

from collections.abc import Mapping
from pathlib import Path

from jaxrl_games.runtime import cli, plugins, spelling
from jaxrl_games.runtime.errors import UsageError
from train import recipe as recipes
from train.recipe import Recipe
from train.run import directory

DEFAULT_RECIPE = "boardroom"


def chosen(name: str | None, flags: Mapping[str, object]) -> tuple[Recipe, str]:
    """The recipe, whose code may now be loaded, and a name for its run."""
    name, title = (name, Path(name).stem) if name else _by_game(flags)
    recipe = recipes.load(name, flags)
    _warn_if_made_for_nano(name, recipe, flags)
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
    directory.check(out, recipe)  # first, since the other checks and a new run's batches take time
    check(recipe, out)
    return dry_run.with_batches(recipe, hardware.present())


def check(recipe: Recipe, out: Path) -> None:
    """All that needs no weights."""
    from train.run import datasets
    from train.stages import checks

    for stage in recipe.stages:
        for part in stage.parts:
            checks.checked(part, bool(recipe.probes))
    for probe in recipe.probes:
        checks.check_probe(probe)
    datasets.check(recipe, out)


def _by_game(flags: Mapping[str, object]) -> tuple[str, str]:
    """The built-in recipe for the game in `flags`, and a name for its run."""
    game = spelling.Known(recipes.built_in())(str(flags.get("game", DEFAULT_RECIPE)))
    if plugins.is_built_in(game):
        name = game if game in recipes.built_in() else DEFAULT_RECIPE
        return name, name
    from jaxrl_games.games import registry

    parsed = plugins.parse(game)
    title = parsed.path.stem if isinstance(parsed, plugins.UserCode) else game.partition(":")[0]
    if not isinstance(registry.find(plugins.named(game)), registry.JaxSpec):
        return "environment", title
    return "own-nano" if flags.get("model") == "nano" else "own", title


def _warn_if_made_for_nano(name: str, recipe: Recipe, flags: Mapping[str, object]) -> None:
    pretrained = recipe.model != "nano" and not Path(recipe.model.partition("@")[0], directory.RECIPE).exists()
    spared = "system_prompt" not in flags and any(stage.system_prompt for stage in recipe.stages)
    if pretrained and spared and name in recipes.built_in() and recipes.load(name, {}).model == "nano":
        cli.log(
            f"warning: the recipe {name} is made for nano, so its prompt leaves out the rules and its learning rates "
            "are high. For a pretrained model, add --system-prompt default and a lower --learning-rate."
        )
