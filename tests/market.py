"""Whole marketplace games by script, and the search that found `bot:ladder`: `python -m tests.market`."""

from dataclasses import replace
from functools import cache, partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np

import envs_jax
from envs_jax.market import buyers, sellers
from envs_jax.market.state import MOTIVATED
from envs_jax.trees import either
from jaxrl_games.runtime import seeds

HAGGLE, ARBITRAGE = envs_jax.make("haggle"), envs_jax.make("arbitrage")


def scenario(ask=200, floor=140, kind=MOTIVATED):
    state, ask = HAGGLE.init(jax.random.key(0)), jnp.array([ask])
    secrets = state.sellers._replace(floor=jnp.array([floor]), kind=jnp.array([kind]), final_round=jnp.array([0]))
    return replace(state, threads=state.threads._replace(ask=ask, price=ask), sellers=secrets)


@partial(jax.jit, static_argnums=0)
def turn(game, state, buyer, seller=None):
    """The buyer's move and, if it needs one, the seller's answer."""
    actions, key = jax.tree.map(lambda *x: jnp.stack(x), buyer, seller or buyer), jax.random.key(0)
    asked = game.step(state, actions, key)
    return either(asked[0].waiting, game.step(asked[0], actions, key), asked)


def seeing(game, bot, seat=0):
    return lambda state, key: bot(game.observe(state, seat), key)


def play(game, buyer, key, seller=None):
    """Every state of one game, the last one, and the rewards. The players are given the state."""
    seller = seller or seeing(game, sellers.answer, 1)

    def step(state, key):
        for_buyer, for_seller, for_chance = jax.random.split(key, 3)
        actions = jax.tree.map(lambda *x: jnp.stack(x), buyer(state, for_buyer), seller(state, for_seller))
        after, rewards = game.step(state, actions, for_chance)
        return after, (state, rewards)

    keys = jax.random.split(key, game.max_steps + 1)
    last, (states, rewards) = jax.lax.scan(step, game.init(keys[0]), keys[1:])
    return states, last, rewards.sum(0)


def many(game, buyer, count, seed=0, seller=None):
    keys = seeds.keys(seeds.stream(seed, "games"), count)
    return jax.device_get(jax.jit(jax.vmap(partial(play, game, buyer, seller=seller)))(keys))


@jax.jit
def surplus_of_ladder(rungs, keys):
    buyer = seeing(HAGGLE, partial(buyers.ladder, rungs=rungs))
    return jax.vmap(lambda key: play(HAGGLE, buyer, key)[2][0])(keys)


def best_ladder(scenarios, seed):
    """The best straight ladder of a grid, improved one rung at a time until no change helps. Rungs never fall."""
    keys, rounds = seeds.keys(seeds.stream(seed, "games"), scenarios), np.arange(HAGGLE.max_decisions)

    measured = cache(lambda *rungs: float(surplus_of_ladder(np.array(rungs), keys).mean()))

    def merit(rungs):
        return measured(*rungs.tolist())

    straight = (
        np.where(rounds < last, np.minimum(first + rise * rounds, 100), 100)
        for first in range(60, 80, 4) for rise in (0, 2, 4) for last in (3, 6, 9)
    )  # fmt: skip
    best = max(straight, key=merit)
    while True:
        before = best
        for at, change in product(rounds, (-2, 2, 40)):
            best = max(best, np.maximum.accumulate(np.clip(best + change * (rounds == at), 1, 100)), key=merit)
        if best is before:
            return best


if __name__ == "__main__":
    print(best_ladder(8192, seed=0).tolist())
