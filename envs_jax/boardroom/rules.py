"""One turn of Boardroom: a function per phase, in the order of play.

Each phase returns the new state and the reward that it pays to every seat.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from envs_jax.boardroom import state as s
from envs_jax.boardroom.state import SEATS, Action, State

Rewards = Float[Array, "7"]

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
    return Dice(*jax.random.uniform(key, (len(Dice._fields), SEATS)))


def play_turn(state: State, actions: Action, dice: Dice, media_perk: bool) -> tuple[State, Rewards]:
    started = state.alive
    actions, fines = vet(state, actions)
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
    at_rival = (_targets(actions) & state.alive & ~jnp.eye(SEATS, dtype=bool)).any(1)
    legal = readable & jnp.where(s.needs_target(actions.kind), at_rival, actions.target == s.NO_TARGET)
    kind = jnp.where(legal & state.alive, actions.kind, s.HOLD)
    vetted = replace(actions, kind=kind, release=actions.release & readable & state.alive)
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
    hits = (_targets(actions) & lands[:, None]).sum(0)
    cost = SABOTAGE_COST * _perk(SABOTAGE_DISCOUNT) * attacks + HIT_CASH * _perk(SABOTAGE_SHIELD) * hits
    state = replace(
        _repute(state, EXPOSED_REPUTATION * exposed),
        cash=state.cash - cost,
        share=jnp.maximum(0, state.share + ATTACKER_SHARE * lands - HIT_SHARE * hits),
    )
    return state, ATTACKER_REWARD * lands + EXPOSED_REWARD * exposed, hits > 0


def partnerships(state: State, actions: Action, dice: Dice) -> tuple[State, Rewards]:
    offers = _targets(actions) & (actions.kind == s.PARTNERSHIP)[:, None]
    welcome = offers & (offers.T | (dice.accepted < ACCEPT_CHANCE)[:, None]) & (state.timers == 0)

    def propose(seat: Array, made: Array) -> Array:
        busy = made[seat].any() | made[:, seat].any()
        return made.at[seat].set(welcome[seat] & ~busy)

    made = jax.lax.fori_loop(0, SEATS, propose, jnp.zeros_like(offers))
    made |= made.T
    return replace(state, timers=jnp.where(made, PARTNER_TURNS, state.timers)), PARTNER_REWARD * made.sum(1)


def mergers(state: State, actions: Action) -> tuple[State, Rewards]:
    offers = _targets(actions) & (actions.kind == s.PROPOSE_MERGER)[:, None]

    def propose(seat: Array, carry: tuple[State, Array, Rewards]) -> tuple[State, Array, Rewards]:
        state, marked, rewards = carry
        me = jnp.arange(SEATS) == seat
        target = offers[seat] & ~marked & ~marked[seat]  # one-hot, or empty if the proposal is skipped
        bought, courted = target & offers[:, seat], target & ~offers[:, seat]
        buyer, spurned = me & bought.any(), me & courted.any()

        def absorb(amounts: Array) -> Array:
            return jnp.where(bought, 0, amounts + buyer * (amounts * bought).sum())

        state = replace(
            _repute(state, SPURNED_REPUTATION * spurned + COURTED_REPUTATION * courted),
            alive=state.alive & ~bought,
            cash=absorb(state.cash),
            share=jnp.maximum(0, absorb(state.share) + SPURNED_SHARE * courted - SPURNED_SHARE * spurned),
        )
        rewards += BUYER_REWARD * buyer + BOUGHT_REWARD * bought
        rewards += SPURNED_REWARD * spurned + COURTED_REWARD * courted
        return state, marked | target | buyer, rewards

    state, _, rewards = jax.lax.fori_loop(0, SEATS, propose, (state, jnp.zeros(SEATS, bool), jnp.zeros(SEATS)))
    return state, rewards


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
    bankrupt = state.alive & (state.cash <= UPKEEP)

    def wind_up(carry: tuple[Array, Array], seat: Array) -> tuple[tuple[Array, Array], Array]:
        shares, alive = carry
        fails = bankrupt & (jnp.arange(SEATS) == seat)
        alive &= ~fails
        legacy = (shares * fails).sum() / jnp.maximum(alive.sum(), 1)
        return (jnp.where(fails, 0, shares + legacy * alive), alive), shares[seat]

    (shares, alive), share = jax.lax.scan(wind_up, (state.share, state.alive), jnp.arange(SEATS))
    size = share / s.START_SHARE  # as it stood when the company's turn came
    cash = (state.cash - UPKEEP) * _perk(INTEREST) * (1 + 0.005 * size)
    price = state.price * (0.95 + 0.1 * jnp.minimum(cash / s.START_CASH, 2)) * (0.98 + 0.04 * size)
    price *= news * jnp.where(hit, HIT_PRICE, 1) * (0.95 + 0.1 * state.reputation)
    price = jnp.maximum(price * (1 + PRICE_NOISE * (2 * dice.noise - 1)), LOWEST_PRICE)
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


def _targets(actions: Action) -> Bool[Array, "7 7"]:
    """[actor, company]: whom each seat aims at."""
    return actions.target[:, None] == jnp.arange(SEATS)


def _perk(factors: dict[int, float]) -> Float[Array, "7"]:
    return jnp.array([factors.get(seat, 1.0) for seat in range(SEATS)])


def _repute(state: State, change: Array) -> State:
    return replace(state, reputation=jnp.clip(state.reputation + change, 0, 1))
