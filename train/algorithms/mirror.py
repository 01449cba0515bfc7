"""The mirror: a small network that is fitted to the policy's own moves at every step.

A playout is too long for a language model. The mirror plays the policy's seats there, which makes forks possible in
self-play.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from envs_jax.protocol import Observation
from jaxrl_games.policies.small_policy import Sight, SmallPolicy, Weights
from jaxrl_games.text.forms import Reply

UPDATES = 24  # on each batch
OPTIMIZER = optax.adam(1e-3)


class Mirror(NamedTuple):
    """Checkpoints store the fields by these names."""

    weights: Weights
    opt_state: optax.OptState


def begin(policy: SmallPolicy, key: PRNGKeyArray) -> Mirror:
    weights = policy.init(key)
    return Mirror(weights, OPTIMIZER.init(weights))


def fitted(
    policy: SmallPolicy, mirror: Mirror, observations: Observation, replies: Reply, chances: Float[Array, "G S"]
) -> tuple[Mirror, Float[Array, ""]]:
    """After it has learnt the moves of S replies to each of G positions, and its KL from them before it did."""
    sights = jax.vmap(policy.look)(observations)
    targets = jax.vmap(_shares)(sights, replies, chances)

    def divergence(weights: Weights) -> Array:
        logprobs = jax.vmap(policy.judge, (None, 0))(weights, sights).logprobs
        return (jax.scipy.special.xlogy(targets, targets) - targets * logprobs).sum(-1).mean()

    def update(mirror: Mirror, _: None) -> tuple[Mirror, Array]:
        gap, gradient = jax.value_and_grad(divergence)(mirror.weights)
        changes, opt_state = OPTIMIZER.update(gradient, mirror.opt_state)
        return Mirror(optax.apply_updates(mirror.weights, changes), opt_state), gap

    mirror, gaps = jax.lax.scan(update, mirror, length=UPDATES)
    return mirror, gaps[0]


def _shares(sight: Sight, replies: Reply, chances: Float[Array, "S"]) -> Float[Array, "K"]:
    """Each listed move's share of the replies."""
    same = [replies.picks[path][:, None] == picks for path, picks in sight.moves.picks.items()]
    return chances @ (jnp.stack(same).all(0) & sight.moves.legal)
