"""Games of one's own that are unlike the examples: the defaults must suit them, or say what is missing."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_games
from jaxrl_games import UsageError, kit
from jaxrl_games.games import moves
from jaxrl_games.rollouts import opponent_mix
from jaxrl_games.runtime import plugins
from train.launch import default_recipe
from train.recipe import Stage
from train.stages import checks, prepare


class State(NamedTuple):
    number: jax.Array
    over: jax.Array


class Observation(NamedTuple):
    seat: jax.Array
    number: jax.Array


@dataclass(frozen=True)
class Guessing(kit.Rules):
    """Both seats see a number, and are paid for naming it."""

    num_players = 2
    max_steps = 1
    max_decisions = 1

    @property
    def bots(self):
        return {"random": lambda seen, key: jax.random.randint(key, (), 0, 3), "wild": lambda seen, key: jnp.int32(7)}

    def init(self, key):
        return State(jax.random.randint(key, (), 0, 3), jnp.array(False))

    def step(self, state, actions, key):
        return state._replace(over=jnp.array(True)), jnp.float32((actions == state.number) & ~state.over)

    def observe(self, state, seat):
        return Observation(jnp.int32(seat), state.number)

    def legal(self, observation):
        return jnp.ones(3, bool)

    def acting(self, state):
        return jnp.full(2, ~state.over)

    def done(self, state):
        return state.over


@dataclass(frozen=True)
class GuessingTogether(Guessing):
    cooperative = True


class Plain(kit.Game):
    rules_class = Guessing
    form = kit.Record({"guess": kit.Choice((0, 1, 2))})
    system_prompt = "Name the number."

    def prompt(self, observation, said, rivals_write):
        return ["Number", kit.OneOf([" zero", " one", " two"], observation.number)]

    def legal(self, observation, picks):
        return {}

    def to_action(self, reply):
        return jnp.int32(reply.picks["guess"])


class Team(Plain):
    rules_class = GuessingTogether


class Talking(Plain):
    form = kit.Record({"note": kit.Text(4), **Plain.form.fields})


class Nested(Plain):
    form = kit.Record({"aside": kit.Record({"to": kit.Choice("ab"), "note": kit.Text(4)}), **Plain.form.fields})


def own_stage(name):
    stage = default_recipe.find({"game": f"{__file__}:{name}", "model": "nano"})[0].stages[0]
    checks.checked(stage)
    return stage


def test_a_team_learns_together_as_it_is_judged():
    stage = own_stage("Team")
    assert (stage.seat, stage.opponents, stage.grouping, stage.teacher_weight) == ("all", "self", "fork", 1)


def test_replies_with_a_text_are_sampled_and_still_have_a_teacher():
    stage = own_stage("Talking")
    assert (stage.moves, stage.playout_bot) == ("sampled", "teacher")


def test_a_choice_that_cannot_be_listed_leaves_no_teacher_of_another_game():
    assert "aside holds both free text and a choice" in moves.why_not(Nested(Guessing()))
    assert not own_stage("Nested").has_small_teacher


def test_a_bots_action_that_no_reply_gives_is_not_taught_as_another(base):
    game = f"{__file__}:Plain"
    plugins.named(game)
    stage = Stage(kind="sft", game=game, data="bot:wild", batch_size=2, validation_games=0)
    with pytest.raises(UsageError, match="needs `answer`"):
        prepare.prepare(stage, base, seed=0).trainer.lessons.batch("train", 0)


def test_a_buyers_teacher_meets_the_scripted_seller_in_place_of_a_model():
    rules = jaxrl_games.make("haggle").rules
    lineup = opponent_mix.lineups(rules, opponent_mix.of(rules, "nano", {})[0], 0)(jax.random.key(0))
    np.testing.assert_array_equal(lineup.scripted, [False, True])
