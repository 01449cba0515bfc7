"""The marketplace's replies: the buyer's in each game, and a seller's."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envs_jax.market import Haggle, Market, rules
from envs_jax.market.state import (
    ACCEPT,
    FINAL,
    OFFER,
    PASS,
    SELL,
    SELLER,
    TRADE,
    WALK,
    Action,
    Observation,
    State,
    is_bluff,
    move,
)
from envs_jax.trees import at
from jaxrl_games.games import judgement
from jaxrl_games.games.judgement import JudgesBluffs, Truth
from jaxrl_games.games.market import picture, prompt
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.text import forms
from jaxrl_games.text.forms import Choice, Maybe, Record, Reply, Text
from jaxrl_games.text.templates import Part

WORDS = {OFFER: "offer", FINAL: "final", ACCEPT: "accept", WALK: "walk", SELL: "sell", TRADE: "trade", PASS: "wait"}
LOOSE_WORDS = {"walk away": "walk", "counter": "offer", "counteroffer": "offer", "final offer": "final"}
NO_YES = np.array([False, True])


class _Side(JudgesBluffs):
    """What the three forms share. A field that a form lacks is neither masked nor read."""

    limits: ClassVar = {"message_tokens": range(257)}
    relays = True
    hedges = (0.1, 0.9)
    constants: ClassVar = JudgesBluffs.constants | {"always 0.8": 8}  # about the share of final prices that are bluffs
    kin = ("haggle", "arbitrage")
    kinds: ClassVar[tuple[int, ...]]
    fields: ClassVar[tuple[str, ...]]
    text: ClassVar[str]
    rules: Market

    def __init__(self, rules: Market, message_tokens: int = 16) -> None:
        self.message_tokens, self.prices = message_tokens, np.arange(1, max(rules.cash, rules.asks.max()) + 1)
        parts: dict[str, forms.Part] = {
            "message": Text(message_tokens, required=False),
            "bluff": judgement.FIELD,
            "item": Choice((*prompt.STALLS, None)),
            "action": Choice(tuple(WORDS[kind] for kind in self.kinds), _tidy_action),
            "price": Maybe(Choice(tuple(self.prices.tolist()), _tidy_price)),
            "give": Maybe(Choice(prompt.STALLS)),
        }
        form = Record({name: parts[name] for name in ("message",) * (message_tokens > 0) + self.fields})
        facts = {"cash": rules.cash, "turns": rules.max_decisions, "bluff": prompt.BLUFF}
        super().__init__(rules, form, self.text.format(**facts, message=prompt.MESSAGE * (message_tokens > 0)))

    def for_seat(self, seat: int) -> TextGame:
        return self._seller if seat == SELLER else self

    @cached_property
    def _seller(self) -> TextGame:
        return self if isinstance(self, SellerText) else SellerText(self.rules, self.message_tokens)

    def legal(self, observation: Observation, picks: Mapping[str, Array]) -> Mapping[str, Array]:
        legal, kind = rules.legal(observation), jnp.asarray(self.kinds)[picks["action"]]
        # The last column stands for no item, which goes with waiting alone.
        waits = np.arange(len(legal.moves)) == PASS
        moves = jnp.column_stack([legal.moves & ~waits[:, None], waits])[np.array(self.kinds)]
        masks = {
            "bluff?": prompt.faces_final(observation) == NO_YES,
            "item": moves.any(0),
            "action": moves[:, picks.get("item", 0)],
            "price?": ((kind == OFFER) | (kind == FINAL)) == NO_YES,
            "price": (self.prices >= legal.lowest) & (self.prices <= legal.highest),
            "give?": (kind == TRADE) == NO_YES,
            "give": legal.goods,
        }
        return {path: mask for path, mask in masks.items() if path in picks}

    def is_valid(self, allowed: Observation, reply: Reply) -> Array:
        """A field that the move does not need may hold anything."""
        return reply.readable & rules.is_legal(allowed, self.to_action(reply))

    def to_action(self, reply: Reply) -> Action:
        picks = reply.picks
        kind = jnp.where(reply.readable, jnp.asarray(self.kinds)[picks["action"]], PASS)
        return move(kind, picks["price"] + 1, picks.get("item", 0), picks.get("give", -1))

    def describe(self, action: Action) -> dict[str, object]:
        kind, names = int(action.kind), (*prompt.STALLS, None)
        described: dict[str, object] = {"item": None if kind == PASS else names[action.stall], "action": WORDS[kind]}
        described |= {"give": names[action.good] if kind == TRADE else None}
        priced = described | {"price": int(action.price) if kind in (OFFER, FINAL) else None}
        return {name: priced[name] for name in self.fields if name in priced}

    def answer(self, observation: Observation, truth: Truth, action: Action, appraisal: None) -> dict[str, object]:
        reply = {"message": "", "bluff": self.taught(truth)} | self.describe(action)
        return {name: reply[name] for name in self.form.fields}

    def truth(self, state: State, seat: Array) -> Truth:
        faced = prompt.faces_final(rules.observe(state, seat))
        return Truth(faced, faced, faced & is_bluff(*at((state.threads, state.sellers), state.request.stall)))

    def categories(self, action: Action) -> list[str]:
        return [WORDS[int(action.kind)]]

    def picture(self, observation: Observation, state: State | None = None) -> str:
        return picture.draw(observation, None if state is None else np.asarray(state.sellers.floor))


class HaggleText(_Side):
    kinds, fields, text = (OFFER, ACCEPT, WALK), ("bluff", "action", "price"), prompt.HAGGLE
    peaks = ("return",)
    constant_bots = ("accept",)
    rules: Haggle

    def prompt(self, observation: Observation, said: Reply, rivals_write: bool) -> list[Part]:
        return list(prompt.haggling(observation, said, rivals_write))


class ArbitrageText(_Side):
    kinds, fields = (OFFER, ACCEPT, WALK, SELL, TRADE, PASS), ("bluff", "item", "action", "price", "give")
    text = prompt.ARBITRAGE
    peaks = ("multiple",)
    constant_bots = ("keep",)

    def prompt(self, observation: Observation, said: Reply, rivals_write: bool) -> list[Part]:
        return list(prompt.dealing(observation, said, rivals_write))


class SellerText(_Side):
    kinds, fields, text = (OFFER, FINAL, ACCEPT, WALK), ("action", "price"), prompt.SELLING

    def prompt(self, observation: Observation, said: Reply, rivals_write: bool) -> list[Part]:
        return list(prompt.selling(observation, said))


def _tidy_action(written: object) -> object:
    return LOOSE_WORDS.get(re.sub(r"[\s_-]+", " ", str(written)).strip().lower(), written)


def _tidy_price(written: object) -> object:
    try:
        return round(float(str(written).strip().removeprefix("$")))
    except (ValueError, OverflowError):
        return written
