"""What a seat may do when its turn comes."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from envs_jax.poker.state import MIN_RAISE, MOVES, RAISE_TO, Action, Table

HALF_POTS = np.array([1, 2, 4])  # the raises between the least and all in


def to_call(table: Table, seat: Array) -> Int[Array, ""]:
    return jnp.minimum(table.bets.max() - table.bets[seat], table.stacks[seat])


def faces_bet(table: Table, seat: Array) -> Bool[Array, ""]:
    """Whether there is a bet or a raise to answer. A blind is neither."""
    return (table.raises[table.street] > 0) & (to_call(table, seat) > 0)


def may_raise(table: Table, seat: Array) -> Bool[Array, ""]:
    can_top = table.live & (table.stacks + table.bets > table.bets.max())
    # A seat owes less than a full raise only if it has acted, and nothing but short all-ins came after.
    open_to_it = to_call(table, seat) >= table.largest_raise
    return can_top[seat] & (can_top.sum() > 1) & open_to_it & (table.raises[table.street] < table.stakes.cap)


def raise_bounds(table: Table, seat: Array) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """The least and the most that the seat may raise to. It may always go all in for less than a full raise."""
    all_in = table.stacks[seat] + table.bets[seat]
    full_raise = jnp.maximum(table.largest_raise, table.stakes.bet_sizes[table.street])
    least = jnp.minimum(table.bets.max() + full_raise, all_in)
    return least, jnp.where(table.stakes.limit, least, all_in)


def named_amounts(table: Table, seat: Array) -> Int[Array, "5"]:
    """What each move from MIN_RAISE to ALL_IN raises to. A share of the pot counts the seat's call as part of it."""
    least, most = raise_bounds(table, seat)
    shares = table.bets.max() + (table.pot + to_call(table, seat)) * HALF_POTS // 2
    return jnp.concatenate([least[None], shares, most[None]])


def offered(table: Table, seat: Array) -> Bool[Array, "8"]:
    """The legal named moves. An amount has one name: ALL_IN before any other, but always MIN_RAISE in limit."""
    amounts, owes, limit = named_amounts(table, seat), to_call(table, seat) > 0, table.stakes.limit
    least, shares, most = amounts[:1], amounts[1:-1], amounts[-1:]
    sizes = jnp.concatenate([limit | (least < most), (least < shares) & (shares < most), ~limit[None]])
    return jnp.concatenate([jnp.stack([owes, ~owes, owes]), sizes & may_raise(table, seat)])


def nearest_size(table: Table, seat: Array, amount: Array) -> Int[Array, ""]:
    """The raise on offer that is nearest, by ratio, to a raise to `amount`."""
    high = table.bets.max()
    ratios = jnp.maximum(named_amounts(table, seat) - high, 1) / jnp.maximum(amount - high, 1)
    distances = jnp.where(offered(table, seat)[MIN_RAISE:], jnp.maximum(ratios, 1 / ratios), jnp.inf)
    return MIN_RAISE + jnp.argmin(distances)


def raised_to(table: Table, seat: Array, action: Action) -> Int[Array, ""]:
    """The amount of a named or an exact raise, and 0 for any other move."""
    by_name = jnp.where(np.arange(MIN_RAISE, MOVES) == action.move, named_amounts(table, seat), 0).sum()
    return jnp.where(action.move == RAISE_TO, action.amount, by_name)


def is_legal(table: Table, seat: Array, action: Action) -> Bool[Array, ""]:
    least, most = raise_bounds(table, seat)
    exact = may_raise(table, seat) & (least <= action.amount) & (action.amount <= most)
    return jnp.where(action.move == RAISE_TO, exact, (offered(table, seat) & (np.arange(MOVES) == action.move)).any())
