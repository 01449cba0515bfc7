"""The marketplace: `haggle` over one item, or `arbitrage` among several. Seat 0 buys, and seat 1 is every seller."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from envs_jax.market import buyers, ceiling, rules, sellers
from envs_jax.market.state import BUYER, OPEN, SELLER, SOLD, WALKED, Action, Observation, State
from envs_jax.protocol import Bot, GameError, Rules
from envs_jax.trees import at, either

NEAR_FLOOR = 1.02
SALVAGE = 0.5  # of its asking price, for a good that is unsold at the end: less than any floor
MOST_TURNS = 60


class Market(Rules, ABC):
    num_players = 2
    default_bot = "reader"
    asks: ClassVar[np.ndarray]  # each stall's lowest and highest asking price
    cash: ClassVar[int]
    scripts: ClassVar[Mapping[str, Bot]]

    observe = staticmethod(rules.observe)
    legal = staticmethod(rules.legal)

    @property
    @abstractmethod
    def max_decisions(self) -> int: ...

    @property
    def max_steps(self) -> int:
        return 2 * self.max_decisions

    @property
    def bots(self) -> Mapping[str, Bot]:
        return {name: partial(_either_side, buyer) for name, buyer in self.scripts.items()}

    def init(self, key: PRNGKeyArray) -> State:
        return rules.opening(self.asks, self.cash, self.max_decisions, key)

    def step(self, state: State, actions: Action, key: PRNGKeyArray) -> tuple[State, Array]:
        answered = rules.answered(state, at(actions, SELLER))
        bought = rules.bought(state, at(actions, BUYER))
        after = either(state.waiting, answered, bought)
        after = either(after.waiting, after, self._next_turn(after, key))
        after = either(self.done(state), state, after)
        return after, self._payoffs(after) * (self.done(after) & ~self.done(state))

    def acting(self, state: State) -> Array:
        return (np.arange(2) == jnp.int32(state.waiting)) & ~self.done(state)

    def done(self, state: State) -> Array:
        return (state.turn >= self.max_decisions) | ~self._unsettled(state)

    def _next_turn(self, state: State, key: PRNGKeyArray) -> State:
        return replace(state, turn=state.turn + 1)

    def _unsettled(self, state: State) -> Array:
        return (state.threads.status == OPEN).any()

    @abstractmethod
    def _payoffs(self, state: State) -> Float[Array, "2"]: ...


@dataclass(frozen=True)
class Haggle(Market):
    """On a deal, each side's reward is its share of the room between the floor and the asking price."""

    asks: ClassVar = np.array([[100, 400]])
    cash: ClassVar = 500
    scripts: ClassVar = {name: getattr(buyers, name) for name in ("random", "accept", "ladder", "reader")}
    informed_bots: ClassVar = {"knows_floor": ceiling.best_move}
    max_decisions = len(buyers.LADDER)

    @property
    def result_bounds(self) -> Mapping[str, tuple[float, float]]:
        ask = int(self.asks.min())
        floor = sellers.FLOOR_SHARES[0] * ask - 0.5  # rounding to whole dollars matters most at the lowest price
        return {"reward": (0, 1), "surplus": (0, 1), "return": (1, ask / floor)}

    def outcome(self, state: State) -> dict[str, Array]:
        thread, seller = at((state.threads, state.sellers), 0)
        sold = thread.status == SOLD
        results = {
            "surplus": self._payoffs(state)[BUYER],
            "closure": sold,
            "return": jnp.where(sold, thread.ask / thread.price, jnp.nan),
            "at_floor": sold & (thread.price <= NEAR_FLOOR * seller.floor),
            "walk_away": thread.status == WALKED,
        }
        return _for_both(results)

    def _payoffs(self, state: State) -> Float[Array, "2"]:
        thread, seller = at((state.threads, state.sellers), 0)
        shares = jnp.stack([thread.ask - thread.price, thread.price - seller.floor]) / (thread.ask - seller.floor)
        return shares * (thread.status == SOLD)


@dataclass(frozen=True)
class Arbitrage(Market):
    """The buyer's reward is the logarithm of its final capital over its first. The sellers' is its negative."""

    turns: int = 20

    asks: ClassVar = np.array([[14, 20], [18, 26], [26, 38], [36, 52], [50, 70]])
    cash: ClassVar = 20
    scripts: ClassVar = {"random": buyers.random, "keep": buyers.keep, "accept": buyers.flip, "reader": buyers.bargain}
    informed_bots: ClassVar = {"knows_floor": buyers.informed_dealer}

    def __post_init__(self) -> None:
        if not 1 <= self.turns <= MOST_TURNS:
            raise GameError(f"The option turns must be from 1 to {MOST_TURNS}, not {self.turns}.")

    @property
    def max_decisions(self) -> int:
        return self.turns

    @property
    def result_bounds(self) -> Mapping[str, tuple[float, float]]:
        """At worst the buyer ends with only the cheapest good. At best it pays nothing, and sells all at top bids."""
        least = SALVAGE * float(self.asks.min()) / self.cash
        most = 1 + float(np.ceil(rules.BID_SHARES[1] * self.asks[:, 1]).sum()) / self.cash
        return {"reward": (math.log(least), math.log(most)), "multiple": (least, most), "deals": (0, len(self.asks))}

    def outcome(self, state: State) -> dict[str, Array]:
        multiple = self._capital(state) / self.cash
        deals = jnp.float32((state.threads.status == SOLD).sum())
        return _for_both({"multiple": multiple, "deals": deals, "loss_rate": multiple < 1})

    def _next_turn(self, state: State, key: PRNGKeyArray) -> State:
        return replace(state, turn=state.turn + 1, resale=rules.drifted(state, key))

    def _unsettled(self, state: State) -> Array:
        return ((state.threads.status == OPEN) | state.resale.held).any()

    def _capital(self, state: State) -> Float[Array, ""]:
        return state.cash + SALVAGE * (state.resale.held * state.threads.ask).sum()

    def _payoffs(self, state: State) -> Float[Array, "2"]:
        return jnp.log(self._capital(state) / self.cash) * jnp.array([1, -1])


def _either_side(buyer: Bot, observation: Observation, key: PRNGKeyArray) -> Action:
    return either(observation.seat == BUYER, buyer(observation, key), sellers.answer(observation, key))


def _for_both(results: dict[str, Array]) -> dict[str, Array]:
    return {name: jnp.stack([value, value]) for name, value in results.items()}
