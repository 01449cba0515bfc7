"""Earlier copies of the trainable weights, to play against. They are stacked, so that which one plays is data."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from models.backbone import Adapter
from train.recipe import Stage


def begin(stage: Stage, start: Adapter) -> Adapter:
    return jax.tree.map(lambda x: jnp.stack([x] * stage.pool_size), start)


def drawn(stage: Stage, pool: Adapter, steps: Array, key: PRNGKeyArray) -> Adapter:
    """One of the copies that there are after so many steps. The stage's start is the first."""
    member = jax.random.randint(key, (), 0, jnp.minimum(steps // stage.pool_every + 1, stage.pool_size))
    return jax.tree.map(lambda x: x[member], pool)


def updated(stage: Stage, pool: Adapter, steps: Array, adapter: Adapter) -> Adapter:
    """Every `pool_every` steps, the policy takes the place of the oldest copy."""
    place = steps // stage.pool_every % stage.pool_size
    due = steps % stage.pool_every == 0
    return jax.tree.map(lambda all_, new: all_.at[place].set(jnp.where(due, new, all_[place])), pool, adapter)
