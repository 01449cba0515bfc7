"""The bluff judgement, for every game that asks for one: a probability in the field `bluff`, scored by Brier's rule."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from envs_jax.protocol import Observation
from jaxrl_games.games.protocol import Forecast, TextGame
from jaxrl_games.text import forms
from jaxrl_games.text.forms import ABSENT, Choice, Maybe, Reply

TENTHS = 10


class Truth(NamedTuple):
    faced: Bool[Array, ""]  # whether the seat has something to judge
    known: Bool[Array, ""]  # and the engine knows how things stand
    bluff: Bool[Array, ""]  # and it is a bluff


FIELD = Maybe(Choice(forms.number(0, TENTHS, decimals=1).options, forms.to_tenths))


class JudgesBluffs(TextGame):
    """Its `truth` is a `Truth`. If its form has no such field, nothing is judged."""

    # The chances that SFT teaches for an honest move and for a bluff. A model cannot see the label, so it can only
    # learn which of the two to give. They should be about as far apart as the game's tells justify.
    hedges: ClassVar[tuple[float, float]]
    constants: ClassVar = {"never a bluff": 0, "even odds": TENTHS // 2}  # in tenths, to compare a judgement with

    def taught(self, truth: Truth) -> float | None:
        return None if not truth.faced else self.hedges[bool(truth.bluff)] if truth.known else 0.5

    @property
    def reply_terms(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("bluff_score",) * ("bluff" in self.form.fields)

    @property
    def judged_fields(self) -> Mapping[str, str]:
        return dict.fromkeys(self.reply_terms, "bluff")

    def judgement_picks(self, observation: Observation, truth: Truth) -> dict[str, Array]:
        if not self.reply_terms:
            return {}
        honest, bluffing = (round(hedge * TENTHS) for hedge in self.hedges)
        tenths = jnp.where(truth.known, jnp.where(truth.bluff, bluffing, honest), TENTHS // 2)
        return {"bluff?": jnp.int32(truth.faced), "bluff": jnp.where(truth.faced, tenths, ABSENT)}

    def judge_reply(self, observation: Observation, truth: Truth, reply: Reply) -> dict[str, Array]:
        made = self.forecasts(truth, reply).get("bluff")
        return {"bluff_score": jnp.where(made.counts, 1 - (made.chance - made.outcome) ** 2, jnp.nan)} if made else {}

    def forecasts(self, truth: Truth, reply: Reply) -> dict[str, Forecast]:
        if not self.reply_terms:
            return {}
        tenths = jnp.asarray(reply.picks["bluff"])
        # A missing probability counts as the worst one, so that silence gains nothing.
        chance = jnp.where(tenths == ABSENT, 1.0 - truth.bluff, tenths / TENTHS)
        return {"bluff": Forecast(truth.known, chance, truth.bluff)}

    def idle_replies(self, observation: Observation) -> dict[str, Reply]:
        silent, chances = forms.silence(self.form), self.constants if self.reply_terms else {}
        return {name: silent._replace(picks=silent.picks | {"bluff": np.int32(at)}) for name, at in chances.items()}
