"""The course of a hand: the forced bets, each action, and the end of each street."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from envs_jax import bitsets
from envs_jax.poker import betting, cards, pots
from envs_jax.poker.state import FOLD, PREFLOP, REMEMBERED, RIVER, STREETS, Action, Stakes, State, Table
from envs_jax.thrift import once
from envs_jax.trees import either


def deal(stakes: Stakes, holes: Int[Array, "P 2"], board: Int[Array, "5"]) -> State:
    strengths = once(cards.strengths(holes, board))
    return State(begin(stakes, strengths), jnp.int8(holes), jnp.int8(board), strengths, jnp.ones(len(holes), bool))


def begin(stakes: Stakes, strengths: Int[Array, "P"]) -> Table:
    """Post the antes and the blinds. If they leave no betting to do, the hand is over."""
    stakes = jax.tree.map(jnp.asarray, stakes)
    antes = jnp.minimum(stakes.antes, stakes.stacks)
    antes = jnp.where(stakes.dead_antes, antes, jnp.minimum(antes, pots.runner_up(antes)))
    blinds = jnp.minimum(jnp.abs(stakes.blinds), stakes.stacks - antes)
    stacks, live = stakes.stacks - antes - blinds, stakes.stacks > 0
    table = Table(
        stakes=stakes,
        street=jnp.int32(PREFLOP),
        mover=len(live) - 1 - jnp.argmax((blinds * jnp.sign(stakes.blinds))[::-1]),  # the last of the largest blinds
        stacks=stacks,
        bets=blinds,
        paid=blinds + antes * ~stakes.dead_antes,
        dead=antes.sum() * stakes.dead_antes,
        live=live,
        waiting=_can_bet(live, stacks, blinds),
        largest_raise=jnp.int32(0),
        raises=jnp.zeros(STREETS, jnp.int32),
        raisers=jnp.zeros((STREETS, REMEMBERED), jnp.int8),
        sizes=jnp.zeros((STREETS, REMEMBERED), jnp.int8),
    )
    return _move_on(table, strengths)


def act(table: Table, action: Action, strengths: Int[Array, "P"]) -> Table:
    """The mover's action. An illegal one folds, even where a check was free. A finished hand stays as it is."""
    seat = table.mover
    own = np.arange(len(table.live)) == seat
    folds = (action.move == FOLD) | ~betting.is_legal(table, seat, action)
    folds, amount = once((folds, jnp.where(folds, 0, betting.raised_to(table, seat, action))))
    added = own * ~folds * jnp.where(amount > 0, amount - table.bets[seat], betting.to_call(table, seat))
    after = replace(
        either(amount > 0, _reopened(table, amount), table),
        stacks=table.stacks - added,
        bets=table.bets + added,
        paid=table.paid + added,
        live=table.live & ~(own & folds),
    )
    after = replace(after, waiting=after.waiting & ~own & (after.live.sum() > 1))
    stacks, bets, paid, live, waiting = once((after.stacks, after.bets, after.paid, after.live, after.waiting))
    after = replace(after, stacks=stacks, bets=bets, paid=paid, live=live, waiting=waiting)
    return either(table.over, table, _move_on(after, strengths))


def net(table: Table) -> Float[Array, "P"]:
    """What each seat won or lost, in big blinds; nothing until the hand is over."""
    return jnp.where(table.over, (table.stacks - table.stakes.stacks) / table.stakes.big_blind, 0)


def most_decisions(players: int, stack: int, cap: int) -> int:
    """A bound on one seat's decisions in a hand with equal stacks, of `stack` big blinds.

    A street's first bet comes within one round of the table, and each raise, or the end, within `players - 1` more
    places. So a street with r bets and raises has at most 1 + ceil(r (players - 1) / players) rounds. Each of them
    but a last all-in adds a big blind or more.
    """
    by_chips = (stack - 1 + STREETS) * (players - 1) // players
    by_cap = STREETS * (cap - cap // players)
    return STREETS + min(by_chips, by_cap)


def _reopened(table: Table, amount: Array) -> Table:
    """Note the mover's raise to `amount`, which everyone with chips must answer."""
    now = np.arange(STREETS) == table.street

    def noted(earlier: Array, latest: Array) -> Array:
        shifted = jnp.concatenate([earlier[:, 1:], jnp.full((STREETS, 1), latest, earlier.dtype)], axis=1)
        return jnp.where(now[:, None], shifted, earlier)

    return replace(
        table,
        waiting=table.live & (table.stacks > 0),
        largest_raise=jnp.maximum(table.largest_raise, amount - table.bets.max()),
        raises=table.raises + now,
        raisers=noted(table.raisers, table.mover),
        sizes=noted(table.sizes, betting.nearest_size(table, table.mover, amount)),
    )


def _move_on(table: Table, strengths: Int[Array, "P"]) -> Table:
    """To the next seat that is waiting, else to the next street, else to the payout."""
    seats, cleared = len(table.live), jnp.zeros_like(table.bets)
    bettors = _can_bet(table.live, table.stacks, cleared) & (table.street < RIVER)
    same_street = replace(table, mover=_first_after(table.mover, table.waiting))
    next_street = replace(
        table,
        street=table.street + 1,
        mover=_first_after(seats - 1, bettors),
        bets=cleared,
        waiting=bettors,
        largest_raise=jnp.int32(0),
    )
    paid_out = replace(
        table,
        street=jnp.where(table.live.sum() > 1, RIVER, table.street),
        stacks=table.stacks + pots.winnings(table.paid, table.dead, table.live, strengths),
        bets=cleared,
    )
    return either(table.waiting.any(), same_street, either(bettors.any(), next_street, paid_out))


def _can_bet(live: Array, stacks: Array, bets: Array) -> Bool[Array, "P"]:
    """Who has a say as a street opens: a seat with chips, some of which another seat could match."""
    able = live & (stacks > 0) & (bets < pots.runner_up(live * (stacks + bets)))
    return able & ((able.sum() > 1) | (bets < bets.max()))


def _first_after(seat: Array | int, among: Bool[Array, "P"]) -> Int[Array, ""]:
    """The next of `among` to the left of `seat`, round the table."""
    everyone = bitsets.packed(among)
    later = everyone >> (seat + 1) << (seat + 1)
    return bitsets.lowest(jnp.where(later != 0, later, everyone))
