"""Playability: what each card is good for, as far as an observer can tell. No cards are counted."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from envs_jax.hanabi import cards
from envs_jax.hanabi.cards import COPIES, NO_CARD
from envs_jax.hanabi.state import Observation, Table

EMPTY, SURE, PLAYABLE, MAYBE, CRITICAL, LATER, USELESS = range(7)


class Needs(NamedTuple):
    """Three sets of cards."""

    playable: Int[Array, ""]
    useless: Int[Array, ""]  # played already, or cut off by the discards
    critical: Int[Array, ""]  # still needed, with one copy left

    @classmethod
    def of(cls, table: Table) -> "Needs":
        useless = cards.played(table.fireworks) | cards.lost(table.discards)
        critical = cards.as_set(table.discards == COPIES - 1) & ~useless
        return cls(cards.playable(table.fireworks), useless, critical)


def proves(beliefs: Int[Array, "..."], wanted: Int[Array, ""]) -> Bool[Array, "..."]:
    """Whether a slot holds a card, and its hints allow none but the `wanted` ones."""
    return (beliefs > 0) & (beliefs & ~wanted == 0)


def of(observation: Observation) -> Int[Array, "P H"]:
    """Each slot's mark: the first below that applies. A card that the observer cannot see goes by its hints alone."""
    beliefs = observation.table.beliefs
    needs = Needs.of(observation.table)
    possible = jnp.where(observation.hands == NO_CARD, beliefs, 1 << jnp.int32(observation.hands))
    in_order = {
        EMPTY: beliefs == 0,
        SURE: proves(beliefs, needs.playable),  # its holder can tell
        PLAYABLE: proves(possible, needs.playable),
        MAYBE: possible & needs.playable > 0,
        USELESS: proves(possible, needs.useless),
        CRITICAL: proves(possible, needs.critical),
    }
    return jnp.select(list(in_order.values()), list(in_order), LATER)
