"""From a stage of a recipe to its trainer: checks, sizing for the memory, and validation."""
