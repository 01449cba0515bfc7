"""Credit by field."""

import json

import jax.numpy as jnp
import numpy as np

import jaxrl_games
from jaxrl_games.generation.sampler import Samples
from jaxrl_games.policies.game_generator import GameGenerator
from jaxrl_games.rollouts.batch import Batch
from train.algorithms.credit import Credit
from train.recipe import Stage


def test_a_judgements_reward_goes_to_its_own_tokens_and_the_games_to_the_move(base):
    vocabulary = base.vocabulary
    generator = GameGenerator(jaxrl_games.make("poker"), vocabulary)
    replies = [{"bluff": 0.9, "action": "fold"}, {"bluff": 0.1, "action": "call"}]
    spelt = [vocabulary.continuation(json.dumps(reply)) for reply in replies]
    tokens = jnp.array([[[*row, *[0] * (40 - len(row))] for row in spelt]])
    terms = {"game": jnp.array([[[-1.0, 9]]]), "bluff_score": jnp.array([[[1.0, 0]]])}
    batch = Batch(None, Samples(tokens, None, None, None), terms, None, jnp.ones((1, 1, 2), bool), None, None)

    def credited(credit):
        stage = Stage(rewards={"game": 1, "bluff_score": 0.5}, credit=credit, advantage="unscaled")
        return np.asarray(Credit(stage, generator, 2).advantages(batch)[0][0, 0, 0])

    assert credited("reply") == -5 + 0.25
    by_token = credited("field")[: len(spelt[0])]
    assert set(by_token) == {-5, 0.25}
    assert vocabulary.decode(np.array(spelt[0])[by_token == 0.25].tolist()) == " 0.9,"
