"""Scripted buyers. The one that takes a `State` sees the floors, and serves only as a yardstick."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from envs_jax.market import rules, sellers
from envs_jax.market.state import (
    ACCEPT,
    BLUFF_MARGIN,
    BUYER,
    LAPSED,
    MOST_SILENCES,
    OFFER,
    OPEN,
    PASS,
    SELL,
    STOCK,
    TRADE,
    TRADER,
    Action,
    Observation,
    State,
    Thread,
    move,
    worth,
)
from envs_jax.trees import at, either

# The offer of each round, in percent of the asking price, as a search on training seeds found it.
LADDER = (72, 72, 72, 74, 76, 81, 81, 86, 89, 92)
OPENING = 0.72  # the reader's usual offer, as a share of the asking price
PRESSING = 0.92  # or of the standing price, if that is less
GOOD_PRICE = 0.85  # it takes this from a seller who is about to vanish
HASTY = 0.8  # its offer where turns are scarce, and the most that it then pays once it has tried twice
TRIES = 2
WORTH_A_TURN = 0.1  # the share of an asking price for which the informed trader waits one more turn


def random(observation: Observation, key: PRNGKeyArray) -> Action:
    """Any legal move but a PASS, which it makes only when there is no other."""
    (for_move, for_price, for_good), legal = jax.random.split(key, 3), rules.legal(observation)
    odds = legal.moves * np.where(np.arange(TRADE + 1) == PASS, 1e-9, 1)[:, None]
    kind, stall = jnp.divmod(jax.random.categorical(for_move, jnp.log(odds).ravel()), len(legal.goods))
    price = jax.random.randint(for_price, (), 1, jnp.minimum(legal.highest, at(observation.threads, stall).ask) + 1)
    return move(kind, price, stall, jax.random.categorical(for_good, jnp.log(legal.goods + 1e-9)))


def accept(observation: Observation, key: PRNGKeyArray) -> Action:
    return move(ACCEPT)


def ladder(observation: Observation, key: PRNGKeyArray, rungs: Sequence[int] | np.ndarray = LADDER) -> Action:
    thread = observation.thread
    return _bid(thread, thread.ask * jnp.asarray(rungs)[observation.turn] / 100)


def suspects(thread: Thread) -> Bool[Array, "..."]:
    """Whether a final price looks like a bluff: it is too high for any floor, or most of the three tells are there."""
    early = jnp.clip(4 - thread.final_since, -1, 2) - 1  # only bluffers call one in round 2, and none after round 3
    tells = 2 * early + 2 * (thread.price % sellers.ROUND_NUMBER == 0) + 2 * (thread.wording == STOCK) - 2
    return (thread.price > BLUFF_MARGIN * sellers.FLOOR_SHARES[1] * thread.ask) | (tells >= 0)


def reader(observation: Observation, key: PRNGKeyArray) -> Action:
    """It presses a final price that looks like a bluff, and takes one that does not, or a last chance."""
    thread, last = observation.thread, observation.turn == len(observation.log.offer) - 1
    believes = (thread.final_since > 0) & ~suspects(thread)
    stop = last | believes | ((thread.silences == MOST_SILENCES - 1) & (thread.price <= GOOD_PRICE * thread.ask))
    return _bid(thread, jnp.where(stop, thread.price, jnp.minimum(OPENING * thread.ask, PRESSING * thread.price)))


def keep(observation: Observation, key: PRNGKeyArray) -> Action:
    return move(PASS)


def flip(observation: Observation, key: PRNGKeyArray) -> Action:
    """It buys at the asking price whatever someone bids more for."""
    return _dealing(observation, observation.threads.price, observation.threads.price)


def bargain(observation: Observation, key: PRNGKeyArray) -> Action:
    """It tries each seller twice, and then pays the standing price if that leaves a profit."""
    threads = observation.threads
    believes = (threads.final_since > 0) & ~suspects(threads)
    hoped = jnp.minimum(jnp.round(HASTY * threads.ask), threads.price)
    cost = jnp.where(believes | (threads.rounds >= TRIES + 2 * (threads.final_since > 0)), threads.price, hoped)
    return _dealing(observation, cost, cost)


def informed_dealer(state: State, key: PRNGKeyArray) -> Action:
    """It knows every floor and kind: it trades up where it can, and offers exactly what a seller takes."""
    observation, threads = rules.observe(state, BUYER), state.threads
    now = jnp.minimum(jnp.ceil(jax.vmap(sellers.least)(threads, state.sellers)), threads.price)
    moved = threads._replace(price=jax.vmap(sellers.next_price)(threads, state.sellers)[0], rounds=threads.rounds + 1)
    later = jnp.ceil(jax.vmap(sellers.least)(moved, state.sellers))
    waits = (now - later > WORTH_A_TURN * threads.ask) | (now > state.cash)
    action = _dealing(observation, jnp.where(waits, later, now), jnp.where(waits, state.sellers.floor, now))

    good = jnp.argmax(state.resale.held * threads.ask)
    takes = jax.vmap(worth, (None, 0, None))(threads, state.sellers, move(TRADE, good=good)) >= state.sellers.floor
    gain = (threads.ask - threads.ask[good]) * (takes & (threads.status == OPEN) & (state.sellers.kind == TRADER))
    trades = state.resale.held.any() & (gain.max() > 0) & (_turns_left(observation) > 3)
    return either(trades, move(TRADE, stall=gain.argmax(), good=good), action)


def _dealing(observation: Observation, cost: Float[Array, "stalls"], offer: Float[Array, "stalls"]) -> Action:
    """Sell what can be sold. Else make `offer` for the item that promises most, if it can be had for `cost`."""
    threads, resale, sellable = observation.threads, observation.resale, rules.legal(observation).moves[SELL]
    hope = jnp.where(resale.status == LAPSED, threads.ask, resale.bid)
    profit = (hope - cost) * ((threads.status == OPEN) & (cost <= observation.cash) & (_turns_left(observation) > 3))
    stall = profit.argmax()
    buying = either(profit[stall] > 0, _bid(at(threads, stall), offer[stall], stall), move(PASS))
    return either(sellable.any(), move(SELL, stall=jnp.argmax(sellable * resale.bid)), buying)


def _turns_left(observation: Observation) -> Array:
    return len(observation.log.offer) - observation.turn


def _bid(thread: Thread, price: Array, stall: Array | int = 0) -> Action:
    price = jnp.round(price)
    return either(price >= thread.price, move(ACCEPT, stall=stall), move(OFFER, price, stall))
