"""What a count of the centres is worth."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from envs_jax.diplomacy.board import WINNING_CENTRES

PLACES_PAID = 2
LEADING, TRAILING, WIN, ELIMINATION = 0.3, -0.2, 2.0, -2.0


def shares(centres: Int[Array, "7"]) -> Float[Array, "7"]:
    """All to a winner; otherwise in proportion to the square of each power's centres."""
    wins, squares = centres >= WINNING_CENTRES, jnp.float32(centres) ** 2
    return jnp.where(wins.any(), wins, squares / jnp.maximum(squares.sum(), 1))


def standing(before: Int[Array, "7"], centres: Int[Array, "7"]) -> Float[Array, "7"]:
    """Play-gent's shaping, without its point for each centre."""
    ranking = LEADING * _among_first(centres) + TRAILING * _among_first(-centres)
    return ranking + WIN * (centres >= WINNING_CENTRES) + ELIMINATION * ((before > 0) & (centres == 0))


def _among_first(values: Int[Array, "7"]) -> Float[Array, "7"]:
    """Powers that tie share the paid places that they span."""
    ahead, tied = (values > values[:, None]).sum(-1), (values == values[:, None]).sum(-1)
    return jnp.clip(PLACES_PAID - ahead, 0, tied) / tied
