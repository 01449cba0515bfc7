"""Recipes: their keys, their files, and when two of them are the same run. Internal to the project."""

from train.recipe.reading import built_in, load
from train.recipe.resuming import differences, places, settled
from train.recipe.schema import Probe, Recipe, Stage, keys, labelled

__all__ = ["Probe", "Recipe", "Stage", "built_in", "differences", "keys", "labelled", "load", "places", "settled"]
