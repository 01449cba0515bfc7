"""Whether a bet was a bluff."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from envs_jax.poker import betting
from envs_jax.poker.equity import equity
from envs_jax.poker.state import State, open_board
from jaxrl_games.games.judgement import Truth

THRESHOLD = 0.5  # of equity against one random hand
SAMPLES = 2048  # a standard error of at most 0.011, so only a hand within about 0.02 of the threshold is in doubt
SEED = 0


def truth(state: State, seat: Array) -> Truth:
    """Of the last bet or raise, if the seat faces one. The samples are fixed, so the same cards get the same label."""
    table = state.table
    bettor, faced = table.raisers[table.street, -1], betting.faces_bet(table, seat)
    known = faced & jnp.asarray(state.known)[bettor]
    chance = equity(jnp.asarray(state.holes)[bettor], open_board(state), jax.random.key(SEED), SAMPLES)
    return Truth(faced, known, known & (chance < THRESHOLD))
