"""The precision of the model's matrix products."""

import jax
import jax.numpy as jnp
from jaxtyping import Array


def precision_for(operand: Array) -> jax.lax.Precision | None:
    """Unless it is told not to, a GPU rounds float32 operands to TF32, and a TPU to bfloat16."""
    return jax.lax.Precision.HIGHEST if operand.dtype == jnp.float32 else None
