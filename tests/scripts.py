"""Speakers that need no model, for testing what is done with replies."""

import json

import jax
import jax.numpy as jnp

from jaxrl_games.generation.sampler import Samples
from jaxrl_games.policies.game_generator import Generation
from jaxrl_games.rollouts import opponent_mix
from jaxrl_games.text import parsing


class Script:
    """Its rows give these replies in turn, or the one that `choose(adapter, observation, key)` numbers.

    In place of a tree of tokens, it returns what each prompt would have been made from.
    """

    def __init__(self, game, *replies, choose=None):
        read = [parsing.to_reply(game.form, game.parse(json.dumps(reply)), lambda _: [5]) for reply in replies]
        self.game, self.choose, self.replies = game, choose, jax.tree.map(lambda *x: jnp.stack(x), *read)

    def no_rules(self, _):
        return None

    def speak(self, backbone, adapter, observations, said, active, keys, *_):
        which = jnp.arange(keys.size) % len(self.replies.readable)
        if self.choose:
            which = jax.vmap(jax.vmap(self.choose, (None, None, 0)), (None, 0, 0))(adapter, observations, keys).ravel()
        replies = jax.tree.map(lambda x: x[which], self.replies)
        lengths = jnp.repeat(active, keys.shape[1]).astype(jnp.int32)
        return Generation((observations, said), Samples(which, lengths, None, None), replies, replies.readable, None)


def rollouts(script, groups, size, opponents="", lineup=None, playouts=1, own=None, seat=0):
    rules = script.game.rules
    odds = opponent_mix.odds(rules, opponents, lineup or {})
    seats = rules.num_players if odds[:, : opponent_mix.FIRST_BOT].any() else 1
    bot = rules.bots[own or rules.default_bot]
    return Rollouts(script, jnp.asarray(odds), seat, groups, size, 1.0, bot, playouts, model_seats=seats)
