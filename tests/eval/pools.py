"""Many games between bots, by the rules alone, which is far quicker than a referee that also carries messages."""

from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax.protocol import InTurns, OneSided, playable_seats
from jaxrl_games.runtime.trees import select


def play_pools(rules, deals, seed):
    """By policy and opponent, each result as [deal, seat]. As in evaluation, a deal's luck is the same for all."""
    scripts = {name: partial(_seeing, rules, bot) for name, bot in rules.bots.items()}
    opponents = list(scripts)
    if isinstance(rules, OneSided):
        opponents = [rules.default_bot]
        scripts |= {name: partial(_informed, bot) for name, bot in rules.informed_bots.items()}
    names = list(scripts)
    dealt, seats = np.divmod(np.arange(deals * playable_seats(rules)), playable_seats(rules))
    keys = jax.random.split(jax.random.key(seed), deals)[dealt]
    play = jax.jit(partial(_play, rules, list(scripts.values())))
    pools = {}
    for pair in product(names, opponents):
        scores = play(np.array([names.index(name) for name in pair]), keys, seats)
        pools[pair] = {name: np.asarray(values).reshape(deals, -1) for name, values in scores.items()}
    return pools


def _seeing(rules, bot, state, seat, key):
    return bot(rules.observe(state, seat), key)


def _informed(bot, state, seat, key):
    return bot(state, key)


def _moves(rules, script, state, key):
    """Every seat's action, if `script` played them all."""
    if isinstance(rules, InTurns):
        action = script(state, rules.mover(state), key)
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (rules.num_players, *jnp.shape(x))), action)
    return jax.vmap(script, (None, 0, 0))(
        state, jnp.arange(rules.num_players), jax.random.split(key, rules.num_players)
    )


def _play(rules, scripts, pair, keys, seats):
    apart = seats[:, None] == jnp.arange(rules.num_players)
    branches = [jax.vmap(partial(_moves, rules, script)) for script in scripts]

    def step(carried):
        states, keys, earned = carried
        keys, for_bots, for_chance = jax.vmap(lambda key: jax.random.split(key, 3), out_axes=1)(keys)
        both = jax.lax.map(lambda which: jax.lax.switch(which, branches, states, for_bots), pair)
        actions = jax.vmap(jax.vmap(select))(apart, *(jax.tree.map(lambda x, at=at: x[at], both) for at in (0, 1)))
        states, rewards = jax.vmap(rules.step)(states, actions, for_chance)
        return states, keys, earned + rewards

    for_start, for_play = jax.vmap(jax.random.split, out_axes=1)(keys)
    start = jax.vmap(rules.init)(for_start), for_play, jnp.zeros(apart.shape)
    states, _, earned = jax.lax.while_loop(lambda carried: ~jax.vmap(rules.done)(carried[0]).all(), step, start)
    scores = {"reward": earned, **jax.vmap(rules.outcome)(states)}
    return {name: values[jnp.arange(len(seats)), seats] for name, values in scores.items()}
