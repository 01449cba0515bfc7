"""The five scripted sellers."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from envs_jax.market.state import (
    ACCEPT,
    BLUFFER,
    FINAL,
    FIRM,
    GHOSTER,
    KINDS,
    OFFER,
    PASS,
    TRADE,
    WALK,
    Action,
    Observation,
    Seller,
    Thread,
    move,
    worth,
)

FLOOR_SHARES = (0.6, 0.8)
# By kind: motivated, bluffer, firm, ghoster, trader.
PACES = np.array([[0.4, 0.6], [0.2, 0.3], [0.2, 0.3], [0.25, 0.45], [0.01, 0.04]], np.float32)
FINAL_ROUNDS = np.array([[0, 0], [2, 3], [3, 5], [0, 0], [0, 0]])  # 0 for never
TELLS = np.array([0, 0.8, 0.2, 0, 0], np.float32)  # the chance of a round number, and apart from it of a stock phrase
HOLDS = (2, 3)
YIELDING_PACE = 0.6  # of a bluffer who has given in
FIRM_MARGIN = 1.03  # a firm seller's final price, over its floor
ROUND_NUMBER = 5
MEETS_AT = 0.7  # it takes an offer that is this share of the way from its floor to the price that it would name
SILENCE = 0.45
PRESSED = 0.6  # the chance that a firm seller leaves at each offer under its final price
INSULT, INSULT_RISK = 0.9, 2.0  # each 1% of the floor by which an offer is under 90% of it is a 2% risk of leaving


def draw(ask: Int[Array, ""], key: PRNGKeyArray) -> Seller:
    for_floor, for_kind, for_pace, for_round, for_holds, for_tells = jax.random.split(key, 6)
    kind = jax.random.randint(for_kind, (), 0, len(KINDS))
    first, last = jnp.asarray(FINAL_ROUNDS)[kind]
    rounds_off, stock = jax.random.bernoulli(for_tells, jnp.asarray(TELLS)[kind], (2,))
    return Seller(
        floor=jnp.int32(jnp.round(ask * jax.random.uniform(for_floor, (), float, *FLOOR_SHARES))),
        kind=kind,
        pace=jax.random.uniform(for_pace, (), float, *jnp.asarray(PACES)[kind]),
        final_round=jax.random.randint(for_round, (), first, last + 1),
        holds=jax.random.randint(for_holds, (), HOLDS[0], HOLDS[1] + 1),
        rounds_off=rounds_off,
        wording=jnp.int32(stock),
    )


@jax.jit
def next_price(thread: Thread, seller: Seller) -> tuple[Int[Array, ""], Array]:
    """What it names if it turns the next offer down, and whether it calls that final."""
    now, bluffer = thread.rounds + 1, seller.kind == BLUFFER
    declares = now == seller.final_round
    past = (seller.final_round > 0) & (now > seller.final_round)
    stands = past & ~(bluffer & (now > seller.final_round + seller.holds))
    conceded = thread.price - jnp.where(past, YIELDING_PACE, seller.pace) * (thread.price - seller.floor)
    last_word = jnp.where(bluffer, conceded, FIRM_MARGIN * seller.floor)
    unit = jnp.where(seller.rounds_off, ROUND_NUMBER, 1)
    price = jnp.select([declares, stands], [jnp.round(last_word / unit) * unit, thread.price], jnp.round(conceded))
    return jnp.clip(jnp.int32(price), seller.floor, thread.price), declares | stands


def least(thread: Thread, seller: Seller) -> Float[Array, ""]:
    """The lowest next offer that it takes."""
    price, final = next_price(thread, seller)
    return jnp.where(final, price, seller.floor + MEETS_AT * (price - seller.floor))


@jax.jit
def answer(observation: Observation, key: PRNGKeyArray) -> Action:
    thread, seller, request = observation.thread, observation.seller, observation.request
    price, final = next_price(thread, seller)
    value, trade = worth(observation.threads, seller, request), request.kind == TRADE
    insult = INSULT_RISK * (INSULT - value / jnp.maximum(seller.floor, 1)) * ~trade
    risk = jnp.maximum(insult, PRESSED * ((seller.kind == FIRM) & (thread.final_since > 0)))
    silent, leaves = jax.random.uniform(key, (2,)) < jnp.stack([SILENCE * (seller.kind == GHOSTER), risk])
    takes = value >= jnp.where(trade, seller.floor, least(thread, seller))
    kind = jnp.select([silent, takes, leaves, final], [PASS, ACCEPT, WALK, FINAL], OFFER)
    return move(kind, price, wording=seller.wording * final)
