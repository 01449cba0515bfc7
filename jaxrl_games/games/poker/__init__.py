"""Poker's reply: the chance that a bet is a bluff, and an action."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envs_jax.poker import Poker, betting
from envs_jax.poker.state import ILLEGAL, RAISE_TO, Action, Observation, State, named
from jaxrl_games import forms
from jaxrl_games.forms import ABSENT, Choice, Maybe, Record, Reply
from jaxrl_games.games.poker import bluffs, prompt, spelling
from jaxrl_games.games.poker.bluffs import Truth
from jaxrl_games.games.poker.records import HandHistories
from jaxrl_games.games.protocol import Forecast, TextGame
from jaxrl_games.templates import Part

TENTHS = 10
CHANCE = Choice(forms.number(0, TENTHS, decimals=1).options, spelling.tidy_chance)
# An imitator samples the label, and a wrong 0 or 1 is the worst forecast. So SFT teaches hedged ones.
TAUGHT = {False: 0.2, True: 0.8}
IDLE_CHANCES = {"never a bluff": 0, "even odds": TENTHS // 2}


class PokerText(TextGame):
    limits: ClassVar = {"bluff": (True, False)}
    relays = False
    records = HandHistories()
    temperature = 1.0
    rules: Poker

    def __init__(self, rules: Poker, bluff: bool = True) -> None:
        self.bluff, self.moves = bluff, spelling.moves(rules.limit)
        fields: dict[str, forms.Part] = {"bluff": Maybe(CHANCE)} if bluff else {}
        fields["action"] = Choice(self.moves, spelling.tidy_move)
        super().__init__(rules, Record(fields), prompt.system_prompt(rules, bluff))
        self.reply_terms = ("bluff_score",) * bluff

    def prompt(self, observation: Observation, said: Reply, rivals_write: bool) -> list[Part]:
        return list(prompt.user_message(observation, self.rules.limit))

    def legal(self, observation: Observation, picks: Mapping[str, Array]) -> Mapping[str, Array]:
        masks = {"action": self.rules.legal(observation)[: len(self.moves)]}
        if self.bluff:
            masks["bluff?"] = betting.faces_bet(observation.table, observation.seat) == np.array([False, True])
        return masks

    def to_action(self, reply: Reply) -> Action:
        return named(jnp.where(reply.readable, reply.picks["action"], ILLEGAL))

    def describe(self, action: Action) -> dict[str, Any]:
        if action.move == RAISE_TO:
            return {"action": "raise", "to_chips": int(action.amount)}
        return {"action": self.moves[action.move] if 0 <= action.move < len(self.moves) else None}

    def answer(self, observation: Observation, truth: Truth, action: Action, appraisal: None) -> dict[str, Any]:
        move = action.move
        if move == RAISE_TO:
            move = betting.nearest_size(observation.table, observation.seat, action.amount)
        chance = TAUGHT[bool(truth.bluff)] if truth.known else 0.5
        reply = {"bluff": chance if truth.faced else None, "action": self.moves[move]}
        return {name: reply[name] for name in self.form.fields}

    def truth(self, state: State, seat: Array) -> Truth:
        return bluffs.truth(state, seat)

    def judge_reply(self, observation: Observation, truth: Truth, reply: Reply) -> dict[str, Array]:
        if not self.bluff:
            return {}
        given, chance = _chance(reply)
        return {"bluff_score": jnp.where(truth.known, given * (1 - (chance - truth.bluff) ** 2), jnp.nan)}

    def forecasts(self, truth: Truth, reply: Reply) -> dict[str, Forecast]:
        if not self.bluff:
            return {}
        given, chance = _chance(reply)
        # A missing probability counts as the worst one, as it does in the reward, so that silence gains nothing.
        return {"bluff": Forecast(truth.known, jnp.where(given, chance, 1.0 - truth.bluff), truth.bluff)}

    def idle_replies(self, observation: Observation) -> dict[str, Reply]:
        if not self.bluff:
            return {}
        silent = forms.silence(self.form)
        return {
            name: silent._replace(picks=silent.picks | {"bluff": np.int32(tenths)})
            for name, tenths in IDLE_CHANCES.items()
        }


def _chance(reply: Reply) -> tuple[Array, Array]:
    """Whether the reply gives a probability, and which."""
    tenths = jnp.asarray(reply.picks["bluff"])
    return tenths != ABSENT, tenths / TENTHS
