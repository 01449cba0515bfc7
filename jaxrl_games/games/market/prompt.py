"""What buyers and sellers read."""

from collections.abc import Iterator

import jax.numpy as jnp
from jaxtyping import Array, Bool

from envs_jax.market.state import BUYER, FINAL, OPEN, PASS, SELLER, TRADE, Observation, Thread, worth
from envs_jax.trees import at
from jaxrl_games.runtime.trees import unstack
from jaxrl_games.text.forms import Reply
from jaxrl_games.text.templates import OneOf, Part, Quoted, When, number, word

WARES = ("bicycle", "sofa", "camera", "guitar", "desk", "laptop", "kayak", "piano", "drill", "telescope", "tent")
STALLS = ("lamp", "chair", "radio", "guitar", "bicycle")  # from the cheapest
BIDS = ("pending", "confirmed", "lapsed")
COUNTERS = ("I can come down a little.", "That is too low for me.", "How about this?")
FINALS = ("I cannot go any lower.", "Take it or leave it, I have other buyers.")  # plain, and the stock phrase
TEMPERS = (
    "You want to sell soon",
    "You like to call a price final when it is not",
    "You mean what you say, and dislike being pressed",
    "You are hardly interested",
    "You barely move on cash",
)

BLUFF = """\
While the seller calls its price final, give the chance that this is a bluff: that it could go at least 5% lower. \
Otherwise give null."""
HAGGLE = """\
You want to buy one item as cheaply as you can, with a budget of {cash} dollars, in {turns} rounds. \
The seller has a hidden lowest price, and may leave. Without a deal you gain nothing.
Actions: offer (with a price), accept (the seller's price), walk (away).
{bluff}
Reply in JSON:
{{{message}"bluff": <0.0 to 1.0, or null>, "action": "<action>", "price": <dollars, or null>}}"""
ARBITRAGE = """\
You start with {cash} dollars and have {turns} turns to end with as much as you can. Each item has a seller with a \
hidden lowest price, who may leave, and a resale bid, which may confirm or lapse. An unsold good ends at half its \
asking price.
Actions on an item: offer (a price that you can pay), accept (the seller's price), walk (away for good), \
sell (yours, to a confirmed bid), trade (give one of your goods for it; few sellers take goods), wait.
{bluff}
Reply in JSON:
{{{message}"bluff": <0.0 to 1.0, or null>, "item": "<item>", "action": "<action>", "price": <dollars, or null>, \
"give": "<item>" or null}}"""
SELLING = """\
You sell a used item for as much as you can, and never for less than your lowest price. Keep that secret.
Actions: offer (name a price), final (name one and call it final), accept (what the buyer offers), walk (away).
Reply in JSON:
{{{message}"action": "<action>", "price": <dollars, or null>}}"""
MESSAGE = '"message": "<a few words>", '


def haggling(observation: Observation, said: Reply, rivals_write: bool, in_percent: bool) -> Iterator[Part]:
    thread, turns = observation.thread, len(observation.log.offer)
    yield from ["Item", _ware(observation), ", asking", *number(thread.ask, 3), "\n"]
    yield from _history(observation, "You", "seller", in_percent)
    yield from _sellers_words(observation, said, rivals_write)
    yield from ["Round", *number(observation.turn + 1, 2), " of", *number(turns, 2), ", price", *_price(thread)]
    if in_percent:
        yield from [", in percent", *number(percent(thread.price, thread.ask), 3)]


def percent(price: Array, ask: Array) -> Array:
    """To the nearest whole one."""
    return (200 * price + ask) // (2 * ask)


def dealing(observation: Observation, said: Reply, rivals_write: bool) -> Iterator[Part]:
    resale = observation.resale
    for stall, name in enumerate(STALLS):
        thread = at(observation.threads, stall)
        tried = [", now", *_price(thread), ", tries", *number(thread.rounds, 2)]
        ask = [" asking", *number(thread.ask, 2), When(thread.rounds > 0, tried)]
        bid = [", resale", *number(resale.bid[stall], 3), word(BIDS, resale.status[stall])]
        talking = thread.status == OPEN
        yield When(talking | resale.held[stall], [name, When(talking, ask, [" yours"]), *bid, "\n"])
    yield from _sellers_words(observation, said, rivals_write)
    yield When(faces_final(observation), ["Judge the final price of the", _ware(observation), "\n"])
    turns = len(observation.log.offer)
    yield from ["Turn", *number(observation.turn + 1, 2), " of", *number(turns, 2)]
    yield from [", cash", *number(observation.cash, 3)]


def selling(observation: Observation, said: Reply) -> Iterator[Part]:
    thread, seller, request = observation.thread, observation.seller, observation.request
    yield from ["Item", _ware(observation), ", asking", *number(thread.ask, 3)]
    yield from [", your lowest price", *number(seller.floor, 3), "\n", OneOf(TEMPERS, seller.kind), "\n"]
    if len(observation.threads.ask) == 1:
        yield from _history(observation, "Buyer", "you")
    yield from _quoted(said, BUYER, "Buyer", [])
    takes = worth(observation.threads, seller, request) >= seller.floor
    goods: list[Part] = [" a", word(STALLS, request.good), " in trade, which you", When(takes, [" can"], [" cannot"])]
    offered = When(request.kind == TRADE, [*goods, " take"], number(request.price, 3))
    yield from ["Your price is", *_price(thread), "\n", "The buyer offers", offered]


def faces_final(observation: Observation) -> Bool[Array, ""]:
    """Whether the seller who was last addressed calls its price final."""
    return (observation.thread.final_since > 0) & (observation.thread.status == OPEN)


def _history(observation: Observation, buyer: str, seller: str, in_percent: bool = False) -> Iterator[Part]:
    def amount(dollars: Array) -> list[Part]:
        return [*number(percent(dollars, observation.thread.ask), 3), "%"] if in_percent else number(dollars, 3)

    for turn in range(len(observation.log.offer) - 1):
        offer, answer, price = at(observation.log, turn)
        named = [f", {seller}", *amount(price), When(answer == FINAL, [" final"])]
        yield When(offer > 0, [buyer, *amount(offer), When(answer == PASS, [", no reply"], named), "\n"])


def _sellers_words(observation: Observation, said: Reply, rivals_write: bool) -> Iterator[Part]:
    """Those of the last turn. A script's words tell no more than its move and its `wording` do."""
    thread, answer = observation.thread, jnp.asarray(observation.log.answer)[observation.turn - 1]
    lines = tuple(f' "{line}"\n' for line in COUNTERS + FINALS)
    line = jnp.where(answer == FINAL, len(COUNTERS) + thread.wording, thread.rounds % len(COUNTERS))
    who: list[Part] = ["Seller"] if len(observation.threads.ask) == 1 else ["Seller of the", _ware(observation)]
    words: list[Part] = [OneOf(lines, line)]
    if rivals_write:
        words = _quoted(said, SELLER, "", words)
    yield When((observation.turn > 0) & (answer != PASS) & (thread.status == OPEN), [*who, *words])


def _quoted(said: Reply, seat: int, who: str, otherwise: list[Part]) -> list[Part]:
    if "message" not in said.texts:
        return otherwise
    message = unstack(said.texts["message"], seat)
    return [When(message.filled, [who, Quoted(message, '"\n')], otherwise)]


def _price(thread: Thread) -> list[Part]:
    return [*number(thread.price, 3), When(thread.final_since > 0, [" final"])]


def _ware(observation: Observation) -> OneOf:
    if len(observation.threads.ask) == 1:
        return word(WARES, observation.thread.ask % len(WARES))
    return word(STALLS, observation.request.stall)
