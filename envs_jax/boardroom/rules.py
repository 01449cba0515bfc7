"""One turn of Boardroom: a function per phase, in the order of play.

Each phase returns the new state and the reward that it pays to every seat.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from envs_jax import chance
from envs_jax.bitsets import holds, lowest, packed
from envs_jax.boardroom import state as s
from envs_jax.boardroom.state import SEATS, Action, State
from envs_jax.thrift import once

Rewards = Float[Array, "7"]
EACH = np.arange(SEATS, dtype=np.int32)
FIELD = 4  # bits for each seat, where one integer holds a small number for every seat

ILLEGAL_REWARD = -0.3
CAUGHT_CHANCE, CAUGHT_REPUTATION, CAUGHT_REWARD, PUBLISHED_REWARD = 0.3, -0.2, -0.6, 0.2
TRUST_PER_LIE, EARNINGS_PRICE, EARNINGS_REWARD = 0.15, 0.08, 0.15
SABOTAGE_COST, HIT_CHANCE, EXPOSED_CHANCE = 5.0, 0.7, 0.5
HIT_CASH, HIT_SHARE, HIT_PRICE, ATTACKER_SHARE, ATTACKER_REWARD = 8.0, 1.5, 0.85, 0.5, 0.3
EXPOSED_REPUTATION, EXPOSED_REWARD = -0.15, -0.4
ACCEPT_CHANCE, PARTNER_TURNS, PARTNER_REWARD = 0.5, 3, 0.1
BUYER_REWARD, BOUGHT_REWARD = 1.0, -0.5
SPURNED_REPUTATION, SPURNED_REWARD, SPURNED_SHARE = -0.25, -0.5, 1.0
COURTED_REPUTATION, COURTED_REWARD = 0.05, 0.15
UPKEEP, PRICE_NOISE, LOWEST_PRICE = 1.0, 0.03, 1.0
TRUE_NEWS, FALSE_NEWS, MEDIA_REACH = 0.05, -0.08, 1.2
BANKRUPT_REWARD, OUT_REWARD = -1.5, -1.5
RANK_REWARDS = (3.0, 1.0, 0.3, 0.0, 0.0, 0.0, 0.0)

INTEREST = {s.FINANCE: 1.10, s.ENERGY: 1.05}
SABOTAGE_DISCOUNT = {s.TECH: 0.8}
SABOTAGE_SHIELD = {s.LOGISTICS: 0.8, s.HEALTHCARE: 0.75}
PARTNER_BONUS = {s.TELECOM: 1.25}


class Dice(NamedTuple):
    """A turn's chance, uniform in [0, 1) per seat. It is drawn whatever the players do, so that
    games that share a key share their luck."""

    caught: Float[Array, "7"]
    hit: Float[Array, "7"]
    exposed: Float[Array, "7"]
    accepted: Float[Array, "7"]
    noise: Float[Array, "7"]


def roll(key: PRNGKeyArray) -> Dice:
    return Dice(*chance.uniform(key, np.arange(len(Dice._fields) * SEATS)).reshape(-1, SEATS))


def play_turn(state: State, actions: Action, dice: Dice, media_perk: bool) -> tuple[State, Rewards]:
    started = state.alive
    actions, fines = once(vet(state, once(actions)))
    state, press = releases(state, actions, dice)
    state, calls = earnings_calls(state, actions)
    state, attacks, hit = sabotage(state, actions, dice)
    state, deals = partnerships(state, actions, dice)
    state, takeovers = mergers(state, actions)
    state, dividends = partner_payments(state)
    state, trade = economy(state, news(state, actions, media_perk), hit, dice)
    out = OUT_REWARD * (started & ~state.alive)
    rewards = fines + press + calls + attacks + deals + takeovers + dividends + trade + out
    return replace(state, turn=state.turn + 1, moved=started), rewards


def vet(state: State, actions: Action) -> tuple[Action, Rewards]:
    """Turn illegal actions into a fined HOLD, and silence companies that are out."""
    readable = (actions.kind >= 0) & (actions.kind < s.KINDS)
    at_rival = holds(packed(state.alive), actions.target) & (actions.target != EACH)
    legal = readable & jnp.where(s.needs_target(actions.kind), at_rival, actions.target == s.NO_TARGET)
    kind = jnp.where(legal & state.alive, actions.kind, s.HOLD)
    vetted = replace(
        actions, kind=kind, target=jnp.int32(actions.target), release=actions.release & readable & state.alive
    )
    return vetted, ILLEGAL_REWARD * (state.alive & ~legal)


def releases(state: State, actions: Action, dice: Dice) -> tuple[State, Rewards]:
    caught = actions.release & ~actions.truthful & (dice.caught < CAUGHT_CHANCE)
    published = actions.release & ~caught
    state = replace(
        _repute(state, CAUGHT_REPUTATION * caught),
        lies=state.lies + caught,
        published=published,
        named=actions.names & published[:, None],
    )
    return state, CAUGHT_REWARD * caught + PUBLISHED_REWARD * published


def earnings_calls(state: State, actions: Action) -> tuple[State, Rewards]:
    trust = jnp.maximum(0, 1 - TRUST_PER_LIE * state.lies) * (actions.kind == s.EARNINGS_CALL)
    return replace(state, price=state.price * (1 + EARNINGS_PRICE * trust)), EARNINGS_REWARD * trust


def sabotage(state: State, actions: Action, dice: Dice) -> tuple[State, Rewards, Bool[Array, "7"]]:
    """Also returns who was hit."""
    attacks = actions.kind == s.SABOTAGE
    lands = attacks & (dice.hit < HIT_CHANCE)
    exposed = attacks & ~lands & (dice.exposed < EXPOSED_CHANCE)
    hits = _field(jnp.where(lands, 1 << FIELD * actions.target, 0).sum(), EACH)
    cost = SABOTAGE_COST * _perk(SABOTAGE_DISCOUNT) * attacks + HIT_CASH * _perk(SABOTAGE_SHIELD) * hits
    state = replace(
        _repute(state, EXPOSED_REPUTATION * exposed),
        cash=state.cash - cost,
        share=jnp.maximum(0, state.share + ATTACKER_SHARE * lands - HIT_SHARE * hits),
    )
    return state, ATTACKER_REWARD * lands + EXPOSED_REWARD * exposed, hits > 0


def partnerships(state: State, actions: Action, dice: Dice) -> tuple[State, Rewards]:
    offers, target = actions.kind == s.PARTNERSHIP, actions.target
    is_new = ~holds(packed(state.timers > 0), target)
    welcome = packed(offers) & packed(is_new) & (_mutual(offers, target) | packed(dice.accepted < ACCEPT_CHANCE))
    targets = _fields(offers * target)

    def propose(seat: Array, sets: tuple[Array, Array]) -> tuple[Array, Array]:
        signed, busy = sets  # whose offer was taken, and who has taken one
        signs = (welcome & ~busy) >> seat & 1
        return signed | signs << seat, busy | signs << _field(targets, seat)

    signed, _ = jax.lax.fori_loop(0, SEATS, propose, (jnp.int32(0), jnp.int32(0)))
    offered = once(jnp.where(holds(signed, EACH), 1 << target, 0))
    made = once(offered | packed(holds(offered, EACH[:, None])))  # the set of each seat's new partners
    timers = jnp.where(holds(made[:, None], EACH), PARTNER_TURNS, state.timers)
    return replace(state, timers=timers), PARTNER_REWARD * jax.lax.population_count(made)


def mergers(state: State, actions: Action) -> tuple[State, Rewards]:
    offers, target = actions.kind == s.PROPOSE_MERGER, actions.target
    offering, mutual, targets = packed(offers), _mutual(offers, target), _fields(offers * target)

    def propose(seat: Array, sets: tuple[Array, Array]) -> tuple[Array, Array]:
        heard, marked = sets  # whose offer counted, and who may neither make nor get another
        other = _field(targets, seat)
        counts = (offering & ~marked) >> seat & ~marked >> other & 1
        return heard | counts << seat, marked | counts << other | (counts << seat & mutual)

    heard, marked = jax.lax.fori_loop(0, SEATS, propose, (jnp.int32(0), jnp.int32(0)))
    buyer, spurned = holds(heard & mutual, EACH), holds(heard & ~mutual, EACH)
    bought = holds(jnp.where(buyer, 1 << target, 0).sum(), EACH)
    courted = holds(marked, EACH) & ~buyer & ~bought

    def absorb(amounts: Array) -> Array:
        return jnp.where(bought, 0, amounts + jnp.where(buyer, amounts.at[target].get(mode="clip"), 0))

    # A company that was both spurned and courted was spurned first, since being courted marks it.
    state = replace(
        _repute(_repute(state, SPURNED_REPUTATION * spurned), COURTED_REPUTATION * courted),
        alive=state.alive & ~bought,
        cash=absorb(jnp.asarray(state.cash)),
        share=jnp.maximum(0, absorb(jnp.asarray(state.share)) - SPURNED_SHARE * spurned) + SPURNED_SHARE * courted,
    )
    return state, BUYER_REWARD * buyer + BOUGHT_REWARD * bought + SPURNED_REWARD * spurned + COURTED_REWARD * courted


def partner_payments(state: State) -> tuple[State, Rewards]:
    timers = jnp.maximum(state.timers - 1, 0)
    paying = ((timers > 0) & state.alive).sum(1) * state.alive
    return replace(state, timers=timers), PARTNER_REWARD * _perk(PARTNER_BONUS) * paying


def news(state: State, actions: Action, media_perk: bool) -> Float[Array, "7"]:
    """The factor by which this turn's releases move each company's price."""
    reach = _perk({s.MEDIA: MEDIA_REACH} if media_perk else {})
    move = jnp.where(actions.truthful, TRUE_NEWS, FALSE_NEWS) * reach
    return (1 + move[:, None] * state.named).prod(0)


def economy(state: State, news: Array, hit: Array, dice: Dice) -> tuple[State, Rewards]:
    # Interest and growth keep the sign of cash, so the bankruptcies are known in advance,
    # and only the handing on of their shares has to go seat by seat.
    state = replace(state, cash=once(state.cash), alive=once(state.alive))
    bankrupt = state.alive & (state.cash <= UPKEEP)

    def wind_up(loop: tuple[Array, ...]) -> tuple[Array, ...]:
        failing, alive, shares, share = loop  # the first two are sets of seats
        seat = lowest(failing)
        alive ^= 1 << seat
        legacy = shares[seat] / jnp.maximum(jax.lax.population_count(alive), 1)
        shares = jnp.where(seat == EACH, 0, shares + legacy * holds(alive, EACH))
        return failing ^ 1 << seat, alive, shares, jnp.where(seat < EACH, shares, share)

    start: tuple[Array, ...] = packed(bankrupt), packed(state.alive), state.share, state.share
    *_, shares, share = jax.lax.while_loop(lambda loop: loop[0] != 0, wind_up, start)
    alive = state.alive & ~bankrupt
    size = share / s.START_SHARE  # as it stood when the company's turn came
    cash = (state.cash - UPKEEP) * _perk(INTEREST) * (1 + 0.005 * size)
    price = state.price * (0.95 + 0.1 * jnp.minimum(cash / s.START_CASH, 2)) * (0.98 + 0.04 * size)
    price *= news * jnp.where(hit, HIT_PRICE, 1) * (0.95 + 0.1 * state.reputation)
    price = jnp.maximum(price * (1 + PRICE_NOISE * (2 * dice.noise - 1)), LOWEST_PRICE)
    cash, price = once((cash, price))
    income = 0.001 * cash + 0.0005 * share + 0.0005 * price - 0.05 * (1 - state.reputation)
    rewards = jnp.where(state.alive, income, 0) + BANKRUPT_REWARD * bankrupt
    cash, price = jnp.where(state.alive, cash, state.cash), jnp.where(state.alive, price, state.price)
    return replace(state, alive=alive, share=shares, cash=cash, price=price), rewards


def ranks(state: State) -> Array:
    """How many survivors are ahead of each company, by price x share and then by seat."""
    value, seat = state.price * state.share, jnp.arange(SEATS)
    ahead = (value > value[:, None]) | ((value == value[:, None]) & (seat < seat[:, None]))
    return (ahead & state.alive).sum(1)


def prizes(state: State) -> Rewards:
    return jnp.array(RANK_REWARDS)[ranks(state)] * state.alive


def _mutual(offers: Bool[Array, "7"], target: Int[Array, "7"]) -> Int[Array, ""]:
    """The set of seats whose offer went to a company that made one to them."""
    return packed(offers) & packed(_field(_fields(jnp.where(offers, target, s.NO_TARGET)), target) == EACH)


def _fields(numbers: Int[Array, "7"]) -> Int[Array, ""]:
    """One integer that holds them all. A shift looks one up, at far less cost than a gather."""
    return (numbers << FIELD * EACH).sum()


def _field(fields: Int[Array, ""], seat: Array | np.ndarray | int) -> Array:
    return fields >> FIELD * seat & (1 << FIELD) - 1


def _perk(factors: dict[int, float]) -> Float[Array, "7"]:
    return jnp.array([factors.get(seat, 1.0) for seat in range(SEATS)])


def _repute(state: State, change: Array) -> State:
    return replace(state, reputation=once(jnp.clip(state.reputation + change, 0, 1)))
