"""All that a game of one's own is built from. These names are public."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar

import jax
import numpy as np
from jaxtyping import Array, PyTree

import envs_jax
from envs_jax.protocol import Action, Observation, Rules
from jaxrl_games.games import moves
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.text import forms
from jaxrl_games.text.forms import Choice, Maybe, Record, Repeat, Reply, Text
from jaxrl_games.text.templates import OneOf, Part, When, number

__all__ = ["Choice", "Game", "Maybe", "OneOf", "Part", "Record", "Repeat", "Reply", "Rules", "Text", "When", "number"]


class Game(TextGame):
    """A subclass sets the three attributes below, and writes `prompt`, `legal` and `to_action`."""

    rules_class: ClassVar[type]  # a frozen dataclass, whose fields are the game's options
    form: Record
    system_prompt: str

    limits: ClassVar[Mapping[str, Sequence[object]]] = {}
    reads_adjacent_picks = True

    def __init__(self, rules: envs_jax.Game) -> None:
        if missing := [name for name in ("form", "system_prompt") if not hasattr(self, name)]:
            raise UsageError(f"{type(self).__name__} lacks these attributes: {', '.join(missing)}.")
        super().__init__(rules, self.form, self.system_prompt)

    @cached_property
    def relays(self) -> bool:  # type: ignore[override]
        """Any text in a reply may be shown to another seat, which must then get it in its own model's tokens."""
        return bool(forms.texts(self.form))

    def describe(self, action: Action) -> dict[str, object]:
        leaves = jax.tree.leaves_with_path(action)
        return {jax.tree_util.keystr(path, simple=True) or "action": np.asarray(x).tolist() for path, x in leaves}

    def move_picks(self, observation: Observation, action: Action) -> dict[str, Array] | None:
        """Unless the game has an `answer` of its own: those of the first listed move that takes `action`."""
        if type(self).answer is not Game.answer or moves.why_not(self) or forms.texts(self.form):
            return None
        return moves.MoveList(self).picks_for(observation, action)

    def answer(
        self, observation: Observation, truth: PyTree[Array], action: Action, appraisal: PyTree[Array]
    ) -> dict[str, object]:
        raise UsageError(f"To imitate a bot, {type(self).__name__} needs `answer`, which gives an action as a reply.")
