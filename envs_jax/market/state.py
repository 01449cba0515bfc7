"""The marketplace's state and moves. Money is in whole dollars."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from envs_jax.trees import at

BUYER, SELLER = 0, 1
# Either seat may PASS, OFFER, ACCEPT or WALK. FINAL is the seller's alone, and SELL and TRADE are the buyer's.
PASS, OFFER, ACCEPT, WALK, FINAL, SELL, TRADE = range(7)
OFFER_PERCENT = 7  # the buyer's OFFER, with a price in percent of the asking price
OPEN, SOLD, WALKED, LEFT = range(4)  # a thread: WALKED is the buyer's doing, LEFT the seller's
MOTIVATED, BLUFFER, FIRM, GHOSTER, TRADER = KINDS = range(5)
PENDING, CONFIRMED, LAPSED = range(3)  # a resale bid
PLAIN, STOCK = 0, 1  # how a script words a final price
NOTHING = -1

MOST_SILENCES = 3
BLUFF_MARGIN = 1.05  # a final price more than this times the floor is a bluff
GOODS_PREMIUM = 1.25  # to a trader, a good is worth this times its asking price


class Action(NamedTuple):
    kind: Int[Array, ""]
    price: Int[Array, ""]
    stall: Int[Array, ""]  # the item that the buyer means
    good: Int[Array, ""]  # the one that it gives in a trade
    wording: Int[Array, ""]


class Thread(NamedTuple):
    """What both sides know of the talks about one item."""

    ask: Int[Array, "..."]
    price: Int[Array, "..."]  # the seller's standing price, or the one paid
    status: Int[Array, "..."]
    offer: Int[Array, "..."]  # the buyer's last, or 0
    rounds: Int[Array, "..."]  # offers and trades that the seller has had
    final_since: Int[Array, "..."]  # the round in which the standing price was called final, or 0
    wording: Int[Array, "..."]
    silences: Int[Array, "..."]  # in a row


class Seller(NamedTuple):
    """What the buyer may not know."""

    floor: Int[Array, "..."]
    kind: Int[Array, "..."]
    pace: Float[Array, "..."]  # the share of the way to the floor that it concedes in a round
    final_round: Int[Array, "..."]
    holds: Int[Array, "..."]  # rounds for which a bluffer stands by its final price
    rounds_off: Bool[Array, "..."]
    wording: Int[Array, "..."]


class Resale(NamedTuple):
    bid: Int[Array, "stalls"]
    status: Int[Array, "stalls"]
    held: Bool[Array, "stalls"]


class Log(NamedTuple):
    """By turn. The offer is 0 where none was made."""

    offer: Int[Array, "turns"]
    answer: Int[Array, "turns"]
    price: Int[Array, "turns"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class State:
    turn: Int[Array, ""]
    cash: Int[Array, ""]
    threads: Thread
    sellers: Seller
    resale: Resale
    log: Log
    request: Action  # the buyer's last legal move
    waiting: Bool[Array, ""]  # for the seller to answer it


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Observation:
    """The buyer's has a blank `seller`. The seller's has no cash and no resale, and `seller` is the one addressed."""

    seat: Int[Array, ""]
    turn: Int[Array, ""]
    cash: Int[Array, ""]
    threads: Thread
    seller: Seller
    resale: Resale
    log: Log
    request: Action

    @property
    def thread(self) -> Thread:
        """The one that was last addressed."""
        return at(self.threads, self.request.stall)


def move(
    kind: ArrayLike, price: ArrayLike = 0, stall: ArrayLike = 0, good: ArrayLike = NOTHING, wording: ArrayLike = PLAIN
) -> Action:
    return Action(*map(jnp.int32, (kind, price, stall, good, wording)))


def worth(threads: Thread, seller: Seller, request: Action) -> Float[Array, ""]:
    """What the seller would get by accepting. Goods are worth something to a trader alone."""
    goods = (seller.kind == TRADER) * GOODS_PREMIUM * jnp.asarray(threads.ask)[request.good]
    return jnp.where(request.kind == TRADE, goods, request.price)


def is_bluff(thread: Thread, seller: Seller) -> Bool[Array, "..."]:
    return (thread.final_since > 0) & (thread.price > BLUFF_MARGIN * seller.floor)
