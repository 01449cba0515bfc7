"""Finding and counting the causes of `failed_replies` inside a compiled program."""

from collections import Counter
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Int

from jaxrl_games.generation.sampler import Samples
from jaxrl_games.policies.failed_replies import Cause, Tally

Counts = Int[Array, "... causes"]
"""A tally as an array."""


def of_samples(samples: Samples, stop_ids: Iterable[int]) -> Int[Array, "R"]:
    """What is wrong with each freely sampled reply before any game has read it."""
    last = jnp.take_along_axis(samples.tokens, jnp.maximum(samples.lengths - 1, 0)[:, None], -1)
    stopped = (last == np.array(list(stop_ids))).any(-1)
    return jnp.select([~stopped, samples.lengths == 1], [Cause.CUT_OFF.value, Cause.EMPTY.value], Cause.NONE.value)


def judged(written: ArrayLike, readable: ArrayLike, valid: ArrayLike) -> Array:
    """The causes once a game has read the replies. One that was cut off after its move has not failed."""
    conditions = [valid, readable, jnp.asarray(written) != Cause.NONE.value]
    return jnp.select(conditions, [Cause.NONE.value, Cause.ILLEGAL.value, written], Cause.UNREADABLE.value)


def counted(causes: Int[Array, "R"], asked: Bool[Array, "R"]) -> Counts:
    return ((causes[:, None] == np.arange(len(Cause))) & asked[:, None]).sum(0)


def as_tally(counts: Counts | np.ndarray) -> Tally:
    """Summed over any leading axes."""
    totals = np.asarray(counts).reshape(-1, len(Cause)).sum(0)
    return Counter({cause: int(totals[cause]) for cause in Cause if totals[cause]})


def as_counts(tally: Tally) -> np.ndarray:
    return np.array([tally[cause] for cause in Cause], np.int32)
