"""Cicero's and DipNet's saved games, and stored positions: a board, a seat and its orders."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from envs_jax.diplomacy import Diplomacy, orders
from envs_jax.diplomacy.rules import acting
from envs_jax.diplomacy.state import SEATS, Action, Movement, State, Units, is_press, position, units_of
from jaxrl_games.games.diplomacy import notation, press, replay, saved
from jaxrl_games.records.protocol import BadRecord, Example, History, Position, Records, Replayed

IDENTITY_WORDS = 2


class SavedGames(Records[Diplomacy]):
    name = "diplomacy"
    any_options = True

    def recognises(self, record: object) -> bool:
        return "phases" in saved.KEYS.among(record)

    def replay(self, record: object) -> Replayed:
        return replay.played(saved.phases(record))[1]

    def examples(self, rules: Diplomacy, record: object) -> Iterator[Example]:
        phases = saved.phases(record)
        turns, result = replay.played(phases)
        if result.status != "ok":
            raise BadRecord(result.status, result.detail)
        game = _identity(phases)
        for phase, state, action in turns:
            actions, acting = jax.device_get(_as_played(state, action))
            for seat in np.flatnonzero(acting & np.array([_readable(own) for own in phase.orders])):
                yield _stored(game, state, np.int32(seat), Action(*(field[seat] for field in actions)))

    def chats(self, record: object) -> tuple[np.ndarray, Iterator[list[dict[str, str]]]]:
        """The game need not replay."""
        return _identity(saved.phases(record)), press.chats(saved.messages(record))

    def example(self, rules: Diplomacy, position: Position, history: History) -> Example:
        made = jnp.concatenate([jnp.int32(field).ravel() for field in history.actions])
        weights = np.random.default_rng(0).integers(-(2**31), 2**31, (IDENTITY_WORDS, len(made)), np.int32)
        return _stored((weights * made).sum(-1), position.state, jnp.int32(position.seat), position.action)

    def restore(self, rules: Diplomacy, example: Example) -> Position:
        """The game lasts for `rules.years` from the stored year."""

        def units(name: str) -> Units:
            return units_of(*(jnp.asarray(example[f"{name}_{field}"]) for field in Units._fields))

        def action(name: str) -> Action:
            return Action(*(jnp.int8(example[f"{name}_{field}"]) for field in Action._fields))

        phase = example["phase"] + (is_press(example["phase"]) & (not rules.press))
        state = replace(
            position(example["year"], phase, units("unit"), example["owner"], rules.years),
            dislodged=units("dislodged"),
            barred=jnp.int8(example["barred"]),
            contested=jnp.bool_(example["contested"]),
            last=Movement(units("last_unit"), action("last_order")),
        )
        played = action("order")
        return Position(state, jnp.int32(example["seat"]), played, state, jnp.bool_(False), played, jnp.bool_(True))

    def identity(self, example: Example) -> np.ndarray:
        return example["game"]


def _identity(phases: list[saved.Phase]) -> np.ndarray:
    digest = hashlib.sha256(json.dumps([phase.orders for phase in phases]).encode()).digest()
    return np.frombuffer(digest, "<i4", IDENTITY_WORDS)


def _readable(written: list[str]) -> bool:
    """What stands in for a missing or garbled order is no player's choice."""
    return bool(written) and all(order == "WAIVE" or notation.parse(order) for order in written)


@jax.jit
def _as_played(state: State, action: Action) -> tuple[Action, Array]:
    """Each power's orders as they were carried out, and whether it had any to give."""
    actions = jax.vmap(orders.own, (None, 0, None))(state, jnp.asarray(SEATS), orders.sanitised(state, action))
    return actions, acting(state)


def _stored(game: ArrayLike, state: State, seat: ArrayLike, action: Action) -> Example:
    groups: dict[str, Units | Action] = {"unit": state.units, "dislodged": state.dislodged, "order": action}
    groups |= {"last_unit": state.last.units, "last_order": state.last.orders}
    example = {f"{name}_{field}": array for name, group in groups.items() for field, array in group._asdict().items()}
    example |= {name: getattr(state, name) for name in ("year", "phase", "owner", "barred", "contested")}
    return example | {"game": game, "seat": seat}
