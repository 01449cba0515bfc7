"""The best possible buyer in `haggle` against a scripted seller. It knows the seller's secrets, but not future chance.

A refused offer has no effect on the prices that the seller names. So only three moves can be best: to accept, to offer
the least that the seller takes, or to offer the floor, which draws out the next price and is no insult. Backward
induction finds what each is worth, in dollars saved on the asking price.

A firm seller's threat to leave needs no place here. Its final price never falls, so that price is accepted at once.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from envs_jax.market import sellers
from envs_jax.market.state import ACCEPT, GHOSTER, MOST_SILENCES, OFFER, Action, Seller, State, Thread, move
from envs_jax.trees import at, either

Prices = Int[Array, "refusals"]
Savings = Float[Array, "refusals silences"]


def best_move(state: State, key: PRNGKeyArray) -> Action:
    """Of moves that are equally good, it makes the one that ends the talks soonest."""
    thread, seller = at((state.threads, state.sellers), 0)
    turns = len(state.log.offer)
    standing, least = _prices_ahead(thread, seller, turns)
    savings = _savings(thread.ask, standing, least, sellers.SILENCE * (seller.kind == GHOSTER))
    turns_after = turns - state.turn - 1
    best = savings[turns_after, :, thread.silences].argmax()
    offer = jnp.stack([thread.price, least[0], seller.floor])[best]
    return either(offer == thread.price, move(ACCEPT), move(OFFER, offer))


def _prices_ahead(thread: Thread, seller: Seller, turns: int) -> tuple[Prices, Prices]:
    """The standing price and the least offer that is taken, after each number of further refusals.

    A silence also counts as a round. That changes no price, since a ghoster has no round in which it calls one final.
    """

    def refuse(thread: Thread, _: None) -> tuple[Thread, tuple[Array, Array]]:
        least = jnp.int32(jnp.ceil(sellers.least(thread, seller)))
        price, _final = sellers.next_price(thread, seller)
        return thread._replace(price=price, rounds=thread.rounds + 1), (thread.price, least)

    return jax.lax.scan(refuse, thread, length=turns)[1]


def _savings(
    ask: Int[Array, ""], standing: Prices, least: Prices, silence: Float[Array, ""]
) -> Float[Array, "turns moves silences"]:
    """The expected saving from each of the three moves at the present price, by the number of turns that follow it."""

    def add_turn(later: Savings, _: None) -> tuple[Savings, Float[Array, "moves silences"]]:
        # Nothing is saved beyond the table: there the seller has left, or the turns have run out.
        later = jnp.pad(later, (0, 1))
        after_silence = later[:-1, 1:]
        after_refusal = later[1:, :1]

        accept = (ask - standing)[:, None]
        offer_least = silence * after_silence + (1 - silence) * (ask - least)[:, None]
        offer_least = jnp.where((least < standing)[:, None], offer_least, accept)  # an offer of the price accepts it
        offer_floor = silence * after_silence + (1 - silence) * after_refusal
        moves = jnp.stack(jnp.broadcast_arrays(accept, offer_least, offer_floor))
        return moves.max(0), moves[:, 0]

    return jax.lax.scan(add_turn, jnp.zeros((len(standing), MOST_SILENCES)), length=len(standing))[1]
