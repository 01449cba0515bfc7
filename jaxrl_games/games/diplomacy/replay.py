"""Playing a saved game through the engine, and comparing each phase with the record."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import jax
import numpy as np

from envs_jax.diplomacy import orders, rules
from envs_jax.diplomacy import state as kinds
from envs_jax.diplomacy.adjudication import SLOTS
from envs_jax.diplomacy.board import NOBODY, POWERS, PROVINCES
from envs_jax.diplomacy.state import MOST_UNITS, Action, State, Units, opening
from jaxrl_games.games.diplomacy import notation
from jaxrl_games.games.diplomacy.rulings import RULINGS, Ruling
from jaxrl_games.games.diplomacy.saved import Phase
from jaxrl_games.records.protocol import BadRecord, Replayed

NO_LIMIT = 10_000  # later than any year that a record can name
SHOWN = 6  # differences


class Turn(NamedTuple):
    phase: Phase
    state: State
    action: Action  # everyone's orders, as they were given


merged = jax.jit(orders.merged)


def played(phases: list[Phase]) -> tuple[list[Turn], Replayed]:
    """Under the first ruling with which the game replays, or else the first that gets furthest."""
    attempts = []
    for ruling in RULINGS:
        attempts.append(_attempt(phases, ruling))
        if attempts[-1][1].status == "ok":
            return attempts[-1]
    return max(attempts, key=lambda attempt: attempt[1].steps)


def state_at(when: tuple[int, int], units: Units, owner: np.ndarray) -> State:
    """A game with no year limit, in host arrays."""
    year, phase, last_year = np.array([*when, NO_LIMIT], np.int32)
    return replace(_opening(), year=year, phase=phase, last_year=last_year, units=units, owner=owner)  # type: ignore


def given(state: State, written: list[list[str]], exact: bool = False) -> Action:
    """One action from each power's orders."""
    actions = [notation.read(state, seat, own, exact) for seat, own in enumerate(written)]
    return jax.device_get(merged(state, Action(*map(np.stack, zip(*actions, strict=True)))))  # type: ignore


@cache
def _opening() -> State:
    return jax.device_get(jax.jit(opening, static_argnums=(0, 1))(1, False))


def _attempt(phases: list[Phase], ruling: Ruling) -> tuple[list[Turn], Replayed]:
    state, turns, index, steps, fault = _start(phases[0]), [], 0, 0, ""
    while not fault and index < len(phases) and phases[index].when and not state.over:
        phase, index = phases[index], index + 1
        turns.append(Turn(phase, state, action := ruling.applied(state, given(state, phase.orders))))
        if index == len(phases):
            break
        after = jax.device_get(rules.step(state, action, False, ruling.explicit_via))
        index, fault = _compared(state, after, phases, index)
        state, steps, fault = after, steps + (not fault), fault and f"after {phase.name}, {fault}"
    centres = {power: int((state.owner == seat).sum()) for seat, power in enumerate(POWERS)}
    final = {"phase": notation.phase_name(state.year, state.phase), "centres": centres}
    return turns, Replayed("mismatch" if fault else "ok", steps, final, fault)


def _start(phase: Phase) -> State:
    if not phase.when or phase.when[1] not in (kinds.SPRING_MOVES, kinds.FALL_MOVES, kinds.WINTER):
        raise BadRecord("unsupported", f"it begins at {phase.name}, not at a movement or adjustment phase")
    counts = [np.bincount(powers[powers != NOBODY], minlength=1) for powers in (phase.units.power, phase.owner)]
    if np.max(np.concatenate(counts)) > MOST_UNITS or counts[0].sum() > SLOTS:
        raise BadRecord("invalid", f"{phase.name} has more units or centres than a game in progress can")
    if (phase.dislodged.power != NOBODY).any():
        raise BadRecord("invalid", f"{phase.name} has dislodged units, but is not a retreat phase")
    return state_at(phase.when, phase.units, phase.owner)


def _compared(before: State, after: State, phases: list[Phase], index: int) -> tuple[int, str]:
    """Check the recorded phases from `index` up to the one that we have reached. Returns its index, and any fault."""
    now = (int(after.year), int(after.phase))
    for at, phase in enumerate(phases[index:], index):
        if phase.when is None:  # a draw may be agreed before the last orders are carried out
            return at, _difference(before, before, phase) and _difference(before, after, phase)
        if phase.when > now:
            ours = "the game is over" if after.over else f"we reach {notation.phase_name(*now)}"
            return at, f"{ours}, but the record goes on to {phase.name}"
        # A record may keep a phase in which nobody has a choice. In a retreat phase, centres have yet to change hands.
        expected = after if phase.when[1] in (now[1], kinds.WINTER) else replace(after, owner=before.owner)
        if phase.when[1] in (kinds.SPRING_MOVES, kinds.FALL_MOVES) and phase.when < now:
            return at, f"we reach {notation.phase_name(*now)}, but the record has {phase.name}"
        if (fault := _difference(before, expected, phase)) or (phase.when == now and not after.over):
            return at, fault
    return len(phases), ""


def _difference(before: State, state: State, phase: Phase) -> str:
    def names(units: Units, mark: str = "") -> set[str]:
        return {f"{power} {mark}{name}" for power in POWERS for name in notation.unit_names(units, POWERS.index(power))}

    def items(board: State | Phase) -> set[str]:
        centres = {f"{POWERS[board.owner[at]]} owning {PROVINCES[at]}" for at in np.flatnonzero(board.owner != NOBODY)}
        return names(board.units) | names(board.dislodged, "*") | centres

    # We disband at once a unit that has nowhere to go. If it had somewhere, the record's next phase will differ.
    lost = (state.units.power != NOBODY) & (state.units.power != before.units.power)
    trapped = names(before.units._replace(power=np.where(lost, before.units.power, NOBODY)), "*")  # type: ignore
    ours, theirs = items(state), items(phase)
    sides = {"only we have": ours - theirs, f"only the record's {phase.name} has": theirs - ours - trapped}
    return "; ".join(f"{side} {', '.join(sorted(found)[:SHOWN])}" for side, found in sides.items() if found)
