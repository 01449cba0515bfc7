"""Rating moves by playouts, in which what the mover cannot see is drawn again."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from envs_jax.hanabi import bots, cards, pointer, rules
from envs_jax.hanabi.cards import ANY, DECK, NO_CARD
from envs_jax.hanabi.state import ILLEGAL, Observation, State, movers_view, unseen

# A move that loses this much against the best is rated 0. It was chosen so that, with 256 playouts, a random move earns
# about what it did under the published ratings, 0.33.
POINTS = 1 / 3
NARROWED_ATTEMPTS = 64


def ratings(observation: Observation, key: PRNGKeyArray, playouts: int) -> Float[Array, "moves"]:
    """1 for the best move, falling with the points that a move loses, down to -1. Illegal moves get NaN."""
    worth = values(observation, key, playouts)
    return jnp.clip(1 - (jnp.nanmax(worth) - worth) / POINTS, -1, 1)


def values(observation: Observation, key: PRNGKeyArray, playouts: int) -> Float[Array, "moves"]:
    """Each legal move's mean final score when Piers plays on in every seat; NaN for the others."""
    allowed = rules.legal(observation)
    stand_ins = jnp.where(allowed, np.arange(len(allowed)), allowed.argmax())
    scores = _mean_scores(partial(redraw, observation), stand_ins, bots.piers_with, key, playouts)
    return jnp.where(allowed, scores, jnp.nan)


def advantages(
    observation: Observation, hand: Int[Array, "H"], key: PRNGKeyArray, playouts: int
) -> Float[Array, "moves+1"]:
    """The points that each move gains over Pointer's own, when Pointer plays on in every seat. Nothing is clipped.

    An illegal move costs a life and the turn, and so does the last entry, which is for no move at all.

    Of the true `hand`, the playouts keep one fact: whether a card that has just been pointed at is playable. So a hint
    is trusted as far as it deserves, whoever gave it.
    """
    allowed = jnp.append(rules.legal(observation), False)
    moves = jnp.where(allowed, np.arange(len(allowed)), ILLEGAL)
    playable = cards.playable(observation.table.fireworks)
    alike = jnp.where(cards.holds(playable, hand), playable, ~playable)
    draw = partial(redraw, observation, within=jnp.where(pointer.pointed_at(observation), alike, ANY))
    scores = _mean_scores(draw, moves, lambda view, _: pointer.pointer(view), key, playouts)
    return scores - scores[pointer.pointer(observation)]


def _mean_scores(
    draw: Callable[[PRNGKeyArray], State],
    moves: Int[Array, "K"],
    bot: Callable[[Observation, Array], Array],
    key: PRNGKeyArray,
    playouts: int,
) -> Float[Array, "K"]:
    """After each of the `moves`, with `bot` in every seat. All of them meet the same drawn states and the same luck."""

    def begin(key: PRNGKeyArray) -> tuple[State, Array]:
        for_cards, for_bots = jax.random.split(key)
        state = draw(for_cards)
        moved = jax.vmap(rules.make, (None, 0))(state, moves)
        return moved, jax.random.uniform(for_bots, [rules.most_moves(len(state.hands))])

    def move(state: State, luck: Array) -> State:
        return rules.make(state, bot(movers_view(state), luck))

    def turn(carry: tuple[State, Array]) -> tuple[State, Array]:
        states, index = carry
        return jax.vmap(jax.vmap(move, (0, None)))(states, luck[:, index]), index + 1

    over, score = (jax.vmap(jax.vmap(function)) for function in (rules.is_over, rules.score))
    starts, luck = jax.vmap(begin)(jax.random.split(key, playouts))
    ends, _ = jax.lax.while_loop(lambda carry: ~over(carry[0].table).all(), turn, (starts, jnp.int32(0)))
    return score(ends.table).mean(0)


def redraw(observation: Observation, key: PRNGKeyArray, within: Int[Array, "H"] | int = ANY) -> State:
    """A state drawn uniformly from those in which the mover would have this observation.

    Each slot picks one of the unseen cards that its hints allow, and all pick again until no two want the same.
    Dealing slot after slot would be biased, and could leave none for the last.

    `within` narrows each slot to a set of cards. It is given up if no such hand is found.
    """
    for_hand, for_deck = jax.random.split(key)
    own, size = observation.table.beliefs[0], observation.hands.shape[1]
    copy = np.arange(len(DECK)) - np.searchsorted(DECK, DECK)  # which copy of its kind each card is
    hidden = copy < unseen(observation)[DECK]
    allowed, narrowed = (
        jnp.cumsum(hidden & cards.holds(beliefs[:, None], jnp.asarray(DECK)), axis=1) for beliefs in (own, own & within)
    )

    def pick(attempt: Array) -> tuple[Array, Array]:
        fitting = jnp.where((attempt < NARROWED_ATTEMPTS) & (narrowed[:, -1:] > 0), narrowed, allowed)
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
