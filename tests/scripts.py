"""Generators that need no model, for testing what is done with replies."""

import json

import jax
import jax.numpy as jnp

from jaxrl_games.generation.generator import Generation
from jaxrl_games.generation.sampler import Samples
from jaxrl_games.rollouts import forks, opponent_mix
from jaxrl_games.rollouts.setup import RolloutSetup
from jaxrl_games.text import parsing


class Script:
    """Its rows give these replies in turn, or the one that `choose(adapter, observation, key)` numbers.

    In place of a tree of tokens, it returns what each prompt would have been made from.
    """

    free = False

    def __init__(self, game, *replies, choose=None):
        read = [parsing.to_reply(game.form, game.parse(json.dumps(reply)), lambda _: [5]) for reply in replies]
        self.game, self.choose, self.replies = game, choose, jax.tree.map(lambda *x: jnp.stack(x), *read)

    def empty_system(self, _):
        return None

    def prompts(self, views, keys):
        return views, keys

    def generate(self, backbone, adapter, prompts, *_, **__):
        (observations, said, active), keys = prompts
        which = jnp.arange(keys.size) % len(self.replies.readable)
        if self.choose:
            which = jax.vmap(jax.vmap(self.choose, (None, None, 0)), (None, 0, 0))(adapter, observations, keys).ravel()
        lengths = jnp.repeat(active, keys.shape[1]).astype(jnp.int32)
        return Generation((observations, said), Samples(which, lengths, None, None), None, None, None)

    def read(self, generation):
        return jax.tree.map(lambda x: x[generation.samples.tokens], self.replies)

    def valid(self, views, replies):
        return replies.readable


def rollouts(script, groups, size, opponents="", lineup=None, playouts=1, own=None, seat=0):
    rules = script.game.rules
    mix, _ = opponent_mix.of(rules, opponents, lineup or {})
    seats = rules.num_players if mix[:, : opponent_mix.FIRST_BOT].any() else 1
    bot = rules.bots[own or rules.default_bot]
    return RolloutSetup(script, jnp.asarray(mix), seat, groups, size, 1.0, bot, playouts, model_seats=seats)


def fork(setup, games, key):
    """The batch, and the games after it."""
    games, made = forks.branch(setup, None, None, games, key)
    return forks.value(setup, games, made, setup.generator.read(made), key, None)
