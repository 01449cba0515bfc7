"""Keeping the data shards' loops and branches together, where they cannot go their own ways.

When the weights are split too, the compiler puts exchanges inside those loops, and some of them wait for every device.
A shard that left a loop early would then stall the rest for ever.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array

DATA = "data"


def highest(value: Array) -> Array:
    """A count or a condition: the highest over the shards if they must keep together, and else the shard's own."""
    mesh = jax.sharding.get_abstract_mesh()
    if DATA not in mesh.manual_axes or mesh.size == mesh.shape[DATA]:
        return value
    return jax.lax.pmax(jnp.int32(value), DATA).astype(jnp.result_type(value))
