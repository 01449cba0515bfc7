"""A group with one reply for each legal move, in place of sampled ones.

The sampler is held to each move's picks, and gives the policy's own chance of them. With those chances as weights, the
loss is the exact mean of what sampling estimates (Expected Policy Gradients, arXiv:1706.05374).
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from envs_jax.protocol import Observation
from jaxrl_games.games.moves import MoveList, deciding_tokens
from jaxrl_games.generation.sampler import Samples
from jaxrl_games.rollouts.batch import Batch
from jaxrl_games.rollouts.setup import RolloutSetup
from jaxrl_games.runtime import seeds
from jaxrl_games.runtime.trees import unstack
from jaxrl_games.text import steering
from jaxrl_games.text.steering import Course


def course(setup: RolloutSetup, observations: Observation, key: PRNGKeyArray) -> Course:
    """The legal moves come first, in a random order, since the form is taught on a group's first rows."""
    moves = MoveList(setup.game)
    rows = jnp.arange(setup.group_size)

    def group(observation: Observation, key: PRNGKeyArray) -> Course:
        picks, legal = moves.of(observation)
        order = jnp.argsort(jax.random.uniform(key, legal.shape) - legal)[rows % len(legal)]
        wanted = jax.vmap(lambda one: steering.wanted(setup.generator.automaton, one))(unstack(picks, order))
        return Course(wanted, rows < legal.sum())

    groups = jax.vmap(group)(observations, seeds.keys(key, setup.groups))
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), groups)


def chances(setup: RolloutSetup, samples: Samples) -> Float[Array, "G S"]:
    """The policy's chance of each reply's move. Those of a group add up to 1."""
    in_move = deciding_tokens(setup.game, setup.generator.automaton.tables, samples.tokens)
    logprobs = samples.logprobs.sum(-1, where=in_move & samples.live)
    shape = setup.groups, setup.group_size
    return jax.nn.softmax(logprobs.reshape(shape), where=samples.lengths.reshape(shape) > 0)


def played(setup: RolloutSetup, wave: Batch, key: PRNGKeyArray) -> Int[Array, "G"]:
    """The row by which each live game goes on: drawn by its chance, or in a share `slips` of them evenly."""
    assert wave.chances is not None
    even = wave.live / wave.live.sum(-1, keepdims=True)
    odds = (1 - setup.slips) * wave.chances + setup.slips * even
    return jax.vmap(jax.random.categorical)(seeds.keys(key, setup.groups), jnp.log(odds))
