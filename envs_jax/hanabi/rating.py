"""Rating moves by playouts. The rater is given an observation, so it cannot use what the mover may not see."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from envs_jax.hanabi import bots, cards, rules
from envs_jax.hanabi.cards import DECK, NO_CARD
from envs_jax.hanabi.state import Observation, State, movers_view, unseen

# A move that loses this much against the best is rated 0. It was chosen so that, with 256 playouts, a random move earns
# about what it did under the published ratings, 0.33.
POINTS = 1 / 3


def ratings(observation: Observation, key: PRNGKeyArray, playouts: int) -> Float[Array, "moves"]:
    """1 for the best move, falling with the points that a move loses, down to -1. Illegal moves get NaN."""
    worth = values(observation, key, playouts)
    return jnp.clip(1 - (jnp.nanmax(worth) - worth) / POINTS, -1, 1)


def values(observation: Observation, key: PRNGKeyArray, playouts: int) -> Float[Array, "moves"]:
    """Each legal move's mean final score when Piers plays on in every seat; NaN for the others.

    All the moves meet the same redrawn cards and the same luck.
    """
    allowed, players = rules.legal(observation), len(observation.hands)
    stand_ins = jnp.where(allowed, np.arange(len(allowed)), allowed.argmax())

    def begin(key: PRNGKeyArray) -> tuple[State, Array]:
        for_cards, for_bots = jax.random.split(key)
        moved = jax.vmap(rules.make, (None, 0))(redraw(observation, for_cards), stand_ins)
        return moved, jax.random.uniform(for_bots, [rules.most_moves(players)])

    def move(state: State, luck: Array) -> State:
        return rules.make(state, bots.piers_with(movers_view(state), luck))

    def turn(carry: tuple[State, Array]) -> tuple[State, Array]:
        states, index = carry
        return jax.vmap(jax.vmap(move, (0, None)))(states, luck[:, index]), index + 1

    over, score = (jax.vmap(jax.vmap(function)) for function in (rules.is_over, rules.score))
    starts, luck = jax.vmap(begin)(jax.random.split(key, playouts))
    ends, _ = jax.lax.while_loop(lambda carry: ~over(carry[0].table).all(), turn, (starts, jnp.int32(0)))
    return jnp.where(allowed, score(ends.table).mean(0), jnp.nan)


def redraw(observation: Observation, key: PRNGKeyArray) -> State:
    """A state drawn uniformly from those in which the mover would have this observation.

    Each slot picks one of the unseen cards that its hints allow, and all pick again until no two want the same.
    Dealing slot after slot would be biased, and could leave none for the last.
    """
    for_hand, for_deck = jax.random.split(key)
    own, size = observation.table.beliefs[0], observation.hands.shape[1]
    copy = np.arange(len(DECK)) - np.searchsorted(DECK, DECK)  # which copy of its kind each card is
    hidden = copy < unseen(observation)[DECK]
    fitting = jnp.cumsum(hidden & cards.holds(own[:, None], jnp.asarray(DECK)), axis=1)

    def pick(attempt: Array) -> tuple[Array, Array]:
        draws = jax.random.randint(jax.random.fold_in(for_hand, attempt), (size, 1), 0, fitting[:, -1:])
        return attempt + 1, (fitting <= draws).sum(1)  # past the deck for an empty slot

    def taken(picks: Array) -> Array:
        return (picks[:, None] == np.arange(len(DECK))).sum(0)

    _, picks = jax.lax.while_loop(lambda c: taken(c[1]).max() > 1, lambda c: pick(c[0]), pick(jnp.int32(0)))
    hand = jnp.asarray(np.append(DECK, np.int8(NO_CARD)))[picks]
    shuffle = jnp.where(hidden & (taken(picks) == 0), jax.random.uniform(for_deck, DECK.shape), -1)
    deck = jnp.asarray(DECK)[jnp.argsort(shuffle)]  # the undrawn cards come last
    recalled = jnp.stack([observation.recalled] * len(observation.hands))
    return State(observation.table, jnp.asarray(observation.hands).at[0].set(hand), deck, recalled)
