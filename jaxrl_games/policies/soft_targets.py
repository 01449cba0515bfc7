"""What a small teacher would write in place of each token of a reply."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from envs_jax.protocol import Observation
from jaxrl_games.policies.small_policy import Teacher
from jaxrl_games.text import steering
from jaxrl_games.text.automaton import Automaton


def of(
    teacher: Teacher, automaton: Automaton, observation: Observation, replies: Int[Array, "S L"]
) -> Float[Array, "S L E"]:
    """The teacher's chance of each edge of the form, along S replies to one position."""
    policy = teacher.policy
    sight = policy.look(observation)
    chances = jnp.exp(policy.judge(teacher.weights, sight).logprobs)

    def along(tokens: Array) -> Array:
        return steering.soft_targets(automaton, policy.game.form, sight.moves.picks, chances, tokens)

    return jax.vmap(along)(replies)
