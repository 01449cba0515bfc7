"""Scripted Hanabi players."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from envs_jax import bitsets
from envs_jax.chance import uniform
from envs_jax.hanabi import cards, rules
from envs_jax.hanabi.cards import NO_CARD, RANKS
from envs_jax.hanabi.state import TOKENS, TOLD_COLOUR, TOLD_RANK, Observation, unseen

SAFE_ENOUGH = 0.6
FEW_TOKENS = 4


def random(observation: Observation, key: PRNGKeyArray) -> Array:
    return bitsets.at_quantile(rules.legal(observation), uniform(key))


def piers(observation: Observation, key: PRNGKeyArray) -> Array:
    return piers_with(observation, uniform(key))


def piers_with(observation: Observation, luck: Float[Array, ""]) -> Array:
    """The first of Piers's rules that applies. `luck`, from 0 to 1, picks the hint when it gives one at random.

    Its last rule, a random discard, is never reached: whenever a discard is legal, the oldest card goes.
    """
    table, theirs, (players, size) = observation.table, observation.hands[1:], observation.hands.shape
    playable, played = cards.playable(table.fireworks), cards.played(table.fireworks)
    chance = chances(observation, playable)
    likeliest, spare_life = size + chance.argmax(), table.lives > 1
    useless = table.beliefs[0] & ~(played | cards.lost(table.discards)) == 0

    # For each of the teammates' cards: the two hints that touch it, and what each would leave possible.
    known, colour, rank = table.beliefs[1:], theirs // RANKS, theirs % RANKS
    colour_hint = 2 * size + RANKS * np.arange(players - 1)[:, None] + colour
    rank_hint = colour_hint - colour + RANKS * (players - 1) + rank
    by_colour, by_rank = known & cards.of_colour(colour), known & cards.of_rank(rank)
    worth_telling = cards.holds(playable, theirs) & (table.told[1:] != TOLD_COLOUR | TOLD_RANK)
    colour_proves, rank_proves = by_colour & ~played == 0, by_rank & ~played == 0
    provable = (theirs != NO_CARD) & (colour_proves | rank_proves)

    can_hint, can_discard = table.tokens > 0, table.tokens < TOKENS
    in_order: list[tuple[Array, Array | int]] = [
        ((table.undrawn == 0) & spare_life, likeliest),
        (chance.max() == 1, likeliest),
        (spare_life & (chance.max() >= SAFE_ENOUGH), likeliest),
        _first(can_hint & worth_telling, jnp.where(table.told[1:] & TOLD_RANK, colour_hint, rank_hint)),
        _first(can_hint & (table.tokens < FEW_TOKENS) & provable, jnp.where(colour_proves, colour_hint, rank_hint)),
        _first(can_discard & useless, np.arange(size)),
        (can_discard, 0),
    ]
    move = 2 * size + bitsets.at_quantile(rules.legal(observation)[2 * size :], luck)
    for applies, chosen in reversed(in_order):
        move = jnp.where(applies, chosen, move)
    return jnp.int32(move)


def chances(observation: Observation, wanted: Array) -> Float[Array, "H"]:
    """For each of the observer's cards, the share of the unseen copies that its hints allow which are `wanted`."""
    own, copies = observation.table.beliefs[0], unseen(observation)
    among, total = cards.weigh(own & wanted, copies), cards.weigh(own, copies)
    return jnp.where((among == total) & (total > 0), 1, among / jnp.maximum(total, 1))


def _first(where: Array, moves: Array | np.ndarray) -> tuple[Array, Array]:
    """Whether any place is marked, and the move at the first. One minimum finds both, as ids are below 64."""
    marked = jnp.where(where, 64 * np.arange(where.size).reshape(where.shape) + moves, 64 * where.size).min()
    return marked < 64 * where.size, marked % 64
