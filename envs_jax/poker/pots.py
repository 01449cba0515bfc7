"""Who gets the chips: uncalled bets, side pots and split pots."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from envs_jax import bitsets


def runner_up(amounts: Int[Array, "P"]) -> Int[Array, ""]:
    """The second largest, which is the largest if two share that."""
    return jnp.where(np.tri(len(amounts), k=-1, dtype=bool), jnp.minimum(amounts, amounts[:, None]), 0).max()


def winnings(
    paid: Int[Array, "P"], dead: Int[Array, ""], live: Bool[Array, "P"], strengths: Int[Array, "P"]
) -> Int[Array, "P"]:
    """What each seat takes from the table. The chips left over from a split go to the first of those who share it."""
    uncalled = jnp.maximum(paid - runner_up(paid), 0)
    paid -= uncalled
    # In the matrices, [i, j] is about seat j as seat i sees it.
    covers = paid >= paid[:, None]
    wins = live & ~(live & covers & (strengths > strengths[:, None])).any(1)
    shares = wins & covers & (strengths == strengths[:, None])

    # What a winner paid bounds a pot, which holds all that was paid above the next lower winner's bound.
    lower, higher = wins & ~covers, wins & (paid > paid[:, None])
    up_to = dead + jnp.where(higher.any(1), jnp.minimum(paid, paid[:, None]).sum(1), paid.sum())
    pots = up_to - jnp.where(lower, up_to, 0).max(1)
    repeats = (wins & (paid == paid[:, None]) & np.tri(len(paid), k=-1, dtype=bool)).any(1)
    pots, sharers = jnp.where(wins & ~repeats, pots, 0), jnp.maximum(shares.sum(1), 1)
    each = jax.lax.div(pots, sharers)
    first = np.arange(len(paid)) == bitsets.lowest(bitsets.packed(shares))[:, None]
    return uncalled + (shares * each[:, None] + first * (pots - each * sharers)[:, None]).sum(0)
