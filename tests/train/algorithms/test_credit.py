"""Credit by field."""

import json

import jax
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


def test_two_rewards_that_judge_one_field_add_up_there(base):
    vocabulary = base.vocabulary
    game = jaxrl_games.make("hanabi", marks=True, move_ratings=False, reason_tokens=0)
    reply = game.answer(jax.device_get(game.rules.observe(game.rules.init(jax.random.key(0)), 0)), None, 5, None)
    spelt = vocabulary.continuation(json.dumps(reply))
    pairs = {"move_value": [-10.0, 0], "deduction_score": [1.0, 0], "marks_score": [0.5, 0]}
    terms = {name: jnp.array([[pair]]) for name, pair in pairs.items()}
    samples = Samples(jnp.array([[spelt, spelt]]), None, None, None)
    batch = Batch(None, samples, terms, None, jnp.ones((1, 1, 2), bool), None, None)
    stage = Stage(
        rewards={"move_value": 1, "deduction_score": 2, "marks_score": 1}, credit="field", advantage="unscaled"
    )
    by_token = Credit(stage, GameGenerator(game, vocabulary), 2).advantages(batch)[0][0, 0, 0]
    assert set(by_token.tolist()) == {-5, 2 * 0.5 + 0.25}
