"""Pointer, a bot with one convention: a colour hint tells the next player to play the newest card that it touches.

It keeps no memory. It reads the table, the hands, the beliefs and the latest move, so a prompt can show all of that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from envs_jax.hanabi import bots, cards
from envs_jax.hanabi.cards import COLOURS, RANKS
from envs_jax.hanabi.marks import Needs, proves
from envs_jax.hanabi.state import TOKENS, Observation

Slots = Bool[Array, "H"]
Beliefs = Int[Array, "H"]

SPARE_TOKENS = 6  # with so many, it hints rather than discards
SPARE_TOKENS_BEFORE_A_PLAY = 4  # the same, when the next player has a play and so will need none
LAST_DRAWS = 2  # with so few cards left, it hints to put off the end

# What makes one hint better than another.
STARTS_A_PLAY = 10.0
PROVES_ANOTHER_PLAY = 2.0
PROTECTS_A_PRECIOUS_CARD = 3.0
PROTECTS_A_USELESS_CARD = -1.0
NARROWS_A_USEFUL_CARD = 0.1
STARTS_A_MISPLAY = -100.0


class Hint(NamedTuple):
    """What a hint to the next player would do."""

    legal: Bool[Array, ""]
    plays: Bool[Array, ""]  # that player would then play a playable card
    misleads: Bool[Array, ""]  # or one that fails
    saves: Bool[Array, ""]  # it would not then discard a precious card
    prepares: Bool[Array, ""]  # it touches a playable card, and says something new of it
    merit: Float[Array, ""]


def pointer(observation: Observation, key: PRNGKeyArray | None = None) -> Int[Array, ""]:
    """The first rule that applies."""
    table = observation.table
    players, size = observation.hands.shape
    needs = Needs.of(table)
    own, theirs = table.beliefs[:2]
    spare_life = table.lives > 1

    told_to_play = pointed_at(observation)
    certain = proves(own, needs.playable)
    they_can_play = proves(theirs, needs.playable).any()
    in_danger = ~they_can_play & (_next_discard(theirs, needs) & _precious(observation, needs)).any()

    named = jnp.concatenate([cards.of_colour(np.arange(COLOURS)), cards.of_rank(np.arange(RANKS))])
    hints = jax.vmap(_weighed, (None, None, 0, 0))(observation, needs, named, jnp.arange(len(named)) < COLOURS)
    hint_ids = 2 * size + jnp.concatenate([jnp.arange(COLOURS), COLOURS * (players - 1) + jnp.arange(RANKS)])
    harmless = hints.legal & ~hints.misleads

    def best_hint(among: Bool[Array, "10"]) -> tuple[Array, Array]:
        return among.any(), hint_ids[jnp.where(among, hints.merit, -jnp.inf).argmax()]

    starts_a_play = hints.legal & hints.plays & ~they_can_play
    has_a_last_hint = starts_a_play.any() & (table.overtime < players - 1)
    spare_tokens = table.tokens >= jnp.where(they_can_play, SPARE_TOKENS_BEFORE_A_PLAY, SPARE_TOKENS)
    chances = bots.chances(observation, needs.playable)  # these count the cards in view
    # On the last life it plays only what the hints prove, so that a pupil who miscounts loses no game by it.
    in_order = [
        (told_to_play.any(), size + told_to_play.argmax()),
        best_hint(harmless & hints.saves & in_danger),
        (certain.any(), size + certain.argmax()),
        (spare_life & (chances.max() == 1), size + chances.argmax()),
        (spare_life & (table.undrawn == 0) & ~has_a_last_hint, size + chances.argmax()),
        best_hint(starts_a_play),
        best_hint(harmless & hints.prepares & ~they_can_play),
        best_hint(harmless & (spare_tokens | (table.undrawn <= LAST_DRAWS))),
        (table.tokens < TOKENS, _next_discard(own, needs).argmax()),
    ]
    _, move = best_hint(hints.legal)
    for applies, chosen in reversed(in_order):
        move = jnp.where(applies, chosen, move)
    return jnp.int32(move)


def pointed_at(observation: Observation) -> Slots:
    """The slot, if any, that the player before has just told the observer to play."""
    table = observation.table
    size = observation.hands.shape[1]
    colour = table.recent.move[-1] - 2 * size  # hints of a colour to the next player have the first ids of the hints
    touched = (table.recent.touched[-1] >> np.arange(size)) & 1 > 0
    trusted = (colour >= 0) & (colour < COLOURS) & (table.lives > 1)
    return trusted & _meant(table.beliefs[0], touched, Needs.of(table))


def _meant(beliefs: Beliefs, touched: Slots, needs: Needs) -> Slots:
    """What a colour hint points at: its newest card, unless that cannot be playable, or another is certain to be."""
    slots = np.arange(len(touched))
    newest = slots == jnp.where(touched, slots, -1).max()
    others_certain = (touched & ~newest & proves(beliefs, needs.playable)).any()
    return newest & (beliefs & needs.playable > 0) & ~others_certain


def _weighed(observation: Observation, needs: Needs, named: Int[Array, ""], by_colour: Bool[Array, ""]) -> Hint:
    """The hint that names this set of cards."""
    table = observation.table
    hand, before = observation.hands[1], table.beliefs[1]
    playable = cards.holds(needs.playable, hand)
    useless = cards.holds(needs.useless, hand)
    precious = _precious(observation, needs)

    touched = cards.holds(named, hand)
    after = before & jnp.where(touched, named, ~named)
    narrowed = after != before
    protected = touched & ~cards.is_hinted(before)
    certain = proves(after, needs.playable)
    meant = by_colour & (table.lives > 1) & _meant(after, touched, needs)
    played = jnp.where(meant.any(), meant, _oldest(certain))

    plays = (played & playable).any()
    misleads = (played & ~playable).any()
    prepares = (touched & playable & narrowed).any()
    merit = (
        STARTS_A_PLAY * plays
        + PROVES_ANOTHER_PLAY * (certain & ~played).sum()
        + PROTECTS_A_PRECIOUS_CARD * (protected & precious).sum()
        + PROTECTS_A_USELESS_CARD * (protected & useless & ~proves(after, needs.useless)).sum()
        + NARROWS_A_USEFUL_CARD * (narrowed & ~useless).sum()
        + STARTS_A_MISPLAY * misleads
    )
    saves = played.any() | ~(_next_discard(after, needs) & precious).any()
    return Hint(touched.any() & (table.tokens > 0), plays, misleads, saves, prepares, merit)


def _precious(observation: Observation, needs: Needs) -> Slots:
    """The next player's cards that are worth a hint to keep: last copies, and lone 2s, which hold up a colour."""
    hand = observation.hands[1]
    lone = (hand[:, None] == hand).sum(1) == 1
    needed_two = (hand % RANKS == 1) & ~cards.holds(needs.useless, hand)
    return cards.holds(needs.critical, hand) | (needed_two & lone)


def _next_discard(beliefs: Beliefs, needs: Needs) -> Slots:
    """The oldest card that is known to be useless, or else that is not hinted, or else of all."""
    useless = proves(beliefs, needs.useless)
    unhinted = (beliefs > 0) & ~cards.is_hinted(beliefs)
    return _oldest(jnp.where(useless.any(), useless, jnp.where(unhinted.any(), unhinted, True)))


def _oldest(slots: Slots) -> Slots:
    return slots & (np.arange(len(slots)) == slots.argmax())
