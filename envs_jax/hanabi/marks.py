"""Playability: what each card is good for, as far as an observer can tell. The cards in view are not counted."""

from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from envs_jax.hanabi import cards
from envs_jax.hanabi.cards import COPIES, NO_CARD
from envs_jax.hanabi.state import Observation, Table


class Mark(IntEnum):
    EMPTY = 0
    SURE = 1
    PLAYABLE = 2
    MAYBE = 3
    CRITICAL = 4
    LATER = 5
    USELESS = 6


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
        Mark.EMPTY: beliefs == 0,
        Mark.SURE: proves(beliefs, needs.playable),  # its holder can tell
        Mark.PLAYABLE: proves(possible, needs.playable),
        Mark.MAYBE: possible & needs.playable > 0,
        Mark.USELESS: proves(possible, needs.useless),
        Mark.CRITICAL: proves(possible, needs.critical),
    }
    return jnp.select(list(in_order.values()), [mark.value for mark in in_order], Mark.LATER.value)
