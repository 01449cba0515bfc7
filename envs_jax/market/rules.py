"""A turn: the buyer moves, and a seller answers if it was an offer or a trade."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from envs_jax.market import sellers
from envs_jax.market.state import (
    ACCEPT,
    BUYER,
    CONFIRMED,
    FINAL,
    LAPSED,
    LEFT,
    MOST_SILENCES,
    OFFER,
    OFFER_PERCENT,
    OPEN,
    PASS,
    PENDING,
    SELL,
    SOLD,
    TRADE,
    WALK,
    WALKED,
    Action,
    Log,
    Observation,
    Resale,
    State,
    Thread,
    move,
    worth,
)
from envs_jax.trees import Tree, at, either

BID_SHARES = (1.1, 1.5)  # of the asking price
# A bid's chance in a turn of becoming pending, confirmed or lapsed, from each of those.
BID_ODDS = np.array([[0.5, 0.35, 0.15], [0.0, 0.9, 0.1], [0.5, 0.0, 0.5]], np.float32)


class Legal(NamedTuple):
    moves: Bool[Array, "kinds stalls"]
    lowest: Int[Array, ""]  # of the prices that may be named
    highest: Int[Array, ""]
    goods: Bool[Array, "stalls"]


def opening(asks: np.ndarray, cash: int, turns: int, key: PRNGKeyArray) -> State:
    """`asks` has each stall's lowest and highest asking price."""
    for_asks, for_sellers, for_bids = jax.random.split(key, 3)
    stalls = len(asks)
    ask, zeros = jax.random.randint(for_asks, (stalls,), asks[:, 0], asks[:, 1] + 1), jnp.zeros(stalls, jnp.int32)
    return State(
        turn=jnp.int32(0),
        cash=jnp.int32(cash),
        threads=Thread(ask, ask, zeros + OPEN, zeros, zeros, zeros, zeros, zeros),
        sellers=jax.vmap(sellers.draw)(ask, jax.random.split(for_sellers, stalls)),
        resale=Resale(_bids(ask, for_bids), zeros + PENDING, zeros > 0),
        log=Log(*jnp.zeros((3, turns), jnp.int32)),
        request=move(PASS),
        waiting=jnp.array(False),
    )


@jax.jit
def observe(state: State, seat: Array | int) -> Observation:
    def known(condition: Array | bool, secrets: Tree) -> Tree:
        return either(condition, secrets, jax.tree.map(jnp.zeros_like, secrets))

    cash, resale = known(seat == BUYER, (state.cash, state.resale))
    seller = known(seat != BUYER, at(state.sellers, state.request.stall))
    return Observation(jnp.int32(seat), state.turn, cash, state.threads, seller, resale, state.log, state.request)


@jax.jit
def legal(observation: Observation) -> Legal:
    threads, resale, cash, seller = observation.threads, observation.resale, observation.cash, observation.seller
    talking, nowhere = threads.status == OPEN, jnp.zeros_like(resale.held)
    buyers = {PASS: ~nowhere, OFFER: talking & (cash > 0), ACCEPT: talking & (threads.price <= cash), WALK: talking}
    buyers |= {SELL: resale.held & (resale.status == CONFIRMED), TRADE: talking & resale.held.any()}
    enough = worth(threads, seller, observation.request) >= seller.floor
    answers = {PASS: ~nowhere, OFFER: ~nowhere, ACCEPT: ~nowhere & enough, WALK: ~nowhere, FINAL: ~nowhere}
    buying, selling = (jnp.stack([each.get(kind, nowhere) for kind in range(TRADE + 1)]) for each in (buyers, answers))
    return either(
        observation.seat == BUYER,
        Legal(buying, jnp.int32(1), cash, resale.held),
        Legal(selling, seller.floor, observation.thread.price, nowhere),
    )


def in_dollars(threads: Thread, action: Action) -> Action:
    """An offer in percent as the plain offer that it stands for, and any other move as it is."""
    price = share_of(at(threads, action.stall).ask, action.price)
    return either(action.kind == OFFER_PERCENT, action._replace(kind=jnp.int32(OFFER), price=price), action)


def share_of(ask: Int[Array, "..."], percent: Int[Array, "..."] | np.ndarray) -> Int[Array, "..."]:
    """To the nearest dollar."""
    return (ask * percent + 50) // 100


@jax.jit
def is_legal(observation: Observation, action: Action) -> Bool[Array, ""]:
    action = in_dollars(observation.threads, action)
    allowed, stalls = legal(observation), np.arange(len(observation.threads.ask))
    chosen = (np.arange(TRADE + 1) == action.kind)[:, None] & (stalls == action.stall)
    priced = (action.price >= allowed.lowest) & (action.price <= allowed.highest)
    sound = (allowed.moves & chosen).any() & (priced | ((action.kind != OFFER) & (action.kind != FINAL)))
    return (sound & ((action.kind != TRADE) | (allowed.goods & (stalls == action.good)).any())) | (action.kind == PASS)


@jax.jit
def bought(state: State, action: Action) -> State:
    """After the buyer's move. An illegal one is a PASS, and an offer of the standing price or more accepts it."""
    action = in_dollars(state.threads, action)
    sound, stalls = is_legal(observe(state, BUYER), action) & (action.kind != PASS), np.arange(len(state.threads.ask))
    request = either(sound, action, move(PASS, stall=state.request.stall))
    request = request._replace(price=request.price * (request.kind == OFFER))
    thread, here = at(state.threads, request.stall), stalls == request.stall
    accepts = (request.kind == ACCEPT) | (request.price >= thread.price)
    sells = request.kind == SELL

    status = jnp.select([accepts, request.kind == WALK], [SOLD, WALKED], thread.status)
    thread = thread._replace(status=status, offer=jnp.where(request.kind == OFFER, request.price, thread.offer))
    return replace(
        state,
        cash=state.cash - accepts * thread.price + sells * state.resale.bid[request.stall],
        threads=either(here, thread, state.threads),
        resale=state.resale._replace(held=(state.resale.held | (here & accepts)) & ~(here & sells)),
        request=request,
        waiting=~accepts & ((request.kind == OFFER) | (request.kind == TRADE)),
    )


@jax.jit
def answered(state: State, action: Action) -> State:
    """After the seller's move. Whatever that is, the price neither rises nor goes under the floor.

    Accepting too little, or naming no price, only repeats the last one, and naming no more than the offer accepts it.
    """
    request, stalls = state.request, np.arange(len(state.threads.ask))
    thread, seller, here = at(state.threads, request.stall), at(state.sellers, request.stall), stalls == request.stall
    names = (action.kind == OFFER) | (action.kind == FINAL)
    price = jnp.where(names & (action.price > 0), jnp.clip(action.price, seller.floor, thread.price), thread.price)
    enough = worth(state.threads, seller, request) >= seller.floor
    deal = enough & ((action.kind == ACCEPT) | (price <= request.price))
    silent = ~names & (action.kind != ACCEPT) & (action.kind != WALK)
    silences, rounds = (thread.silences + 1) * silent, thread.rounds + 1
    repeats = (thread.final_since > 0) & (price == thread.price)
    final_since = jnp.select([repeats, action.kind == FINAL], [thread.final_since, rounds], 0)

    thread = thread._replace(
        price=jnp.where(deal, request.price, price),
        status=jnp.select([deal, (action.kind == WALK) | (silences == MOST_SILENCES)], [SOLD, LEFT], OPEN),
        rounds=rounds,
        final_since=final_since,
        wording=jnp.where(action.kind == FINAL, jnp.clip(action.wording, 0, 1), thread.wording),
        silences=silences,
    )
    given = deal & (request.kind == TRADE) & (stalls == request.good)
    entry = Log(request.price, jnp.select([silent, final_since > 0], [PASS, FINAL], OFFER), thread.price)
    return replace(
        state,
        cash=state.cash - deal * request.price,
        threads=either(here, thread, state.threads),
        resale=state.resale._replace(held=(state.resale.held | (here & deal)) & ~given),
        log=either(np.arange(len(state.log.offer)) == state.turn, entry, state.log),
        waiting=jnp.array(False),
    )


@jax.jit
def drifted(state: State, key: PRNGKeyArray) -> Resale:
    """The resale bids a turn later. A lapsed one gives way to a new bid."""
    (for_status, for_bids), resale = jax.random.split(key), state.resale
    thresholds = jnp.asarray(BID_ODDS.cumsum(1)[:, :-1])[resale.status]
    status = (jax.random.uniform(for_status, (len(thresholds), 1)) >= thresholds).sum(1)
    bid = jnp.where(resale.status == LAPSED, _bids(state.threads.ask, for_bids), resale.bid)
    return Resale(bid, status, resale.held)


def _bids(ask: Int[Array, "stalls"], key: PRNGKeyArray) -> Int[Array, "stalls"]:
    return jnp.int32(jnp.round(ask * jax.random.uniform(key, ask.shape, float, *BID_SHARES)))
