"""Saved games as Cicero and DipNet published them, checked for form. Nothing here knows the rules."""

import re
from typing import NamedTuple

import numpy as np

from envs_jax.diplomacy.board import CENTRE, NOBODY, PLACES, POWERS, PROVINCE_OF, PROVINCES, STANDS
from envs_jax.diplomacy.state import FALL_MOVES, FALL_RETREATS, SPRING_MOVES, SPRING_RETREATS, WINTER, Units, placed
from jaxrl_games.records.protocol import BadRecord
from jaxrl_games.runtime.spelling import Known, Value
from models.textfiles import is_unicode

COMPLETED = "COMPLETED"
EVERYONE = "ALL"
NOTICES = "SYSTEM"  # the sender of what the site itself says
KINDS = {"SM": SPRING_MOVES, "SR": SPRING_RETREATS, "FM": FALL_MOVES, "FR": FALL_RETREATS, "WA": WINTER}
KEYS = Known(
    [
        *("map", "rules", "phases", "name", "state", "units", "centers", "orders", *POWERS),
        *("messages", "message", "sender", "recipient"),
    ]
)


class Phase(NamedTuple):
    name: str
    when: tuple[int, int] | None  # the year and the engine's phase; None once the game is COMPLETED
    units: Units
    dislodged: Units
    owner: np.ndarray
    orders: list[list[str]]  # by power


class Message(NamedTuple):
    phase: Phase
    sender: str
    recipient: str  # a power, or EVERYONE
    text: str


def phases(given: object) -> list[Phase]:
    record = KEYS.throughout(given)
    if _upper(board := record.get("map", "standard")) != "STANDARD":
        raise BadRecord("unsupported", f"its map is {board!r:.60}, and we play the standard map only")
    if isinstance(record.get("rules"), list) and "BUILD_ANY" in map(_upper, record["rules"]):
        raise BadRecord("unsupported", "it has the rule BUILD_ANY, and we play the standard rules only")
    if not isinstance(record.get("phases"), list) or not record["phases"]:
        raise BadRecord("invalid", "phases should be a list of at least one phase")
    found: list[Phase] = []
    for index, entry in enumerate(record["phases"]):
        phase = _phase(entry, f"phases[{index}]")
        if found and (found[-1].when is None or (phase.when and phase.when <= found[-1].when)):
            raise BadRecord("invalid", f"phases[{index}] is {phase.name}, which cannot follow {found[-1].name}")
        found.append(phase)
    return found


def messages(record: object) -> list[Message]:
    found = []
    for phase, entry in zip(phases(record), KEYS.throughout(record)["phases"], strict=True):
        sent = entry.get("messages") or []
        sent = list(sent.values()) if isinstance(sent, dict) else sent  # some writers key them by time
        if not isinstance(sent, list):
            raise BadRecord("invalid", f"the messages of {phase.name} should be a list")
        for number, each in enumerate(sent, 1):
            if not (isinstance(each, dict) and _upper(each.get("sender")) == NOTICES):
                found.append(_message(each, phase, f"message {number} of {phase.name}"))
    return found


def _upper(name: Value) -> Value | str:
    return name.upper() if isinstance(name, str) else name


def _phase(given: object, where: str) -> Phase:
    entry = given if isinstance(given, dict) else {}
    name = _upper(entry.get("name"))
    parts = re.fullmatch(r"([SFW])([0-9]{4})([MRA])", name) if isinstance(name, str) else None
    when = (int(parts[2]), KINDS[parts[1] + parts[3]]) if parts and parts[1] + parts[3] in KINDS else None
    if not isinstance(name, str) or not (when or name == COMPLETED):
        raise BadRecord("invalid", f"{where} needs a name such as S1901M, not {name!r:.40}")
    state = entry.get("state")
    if not isinstance(state, dict) or not all(isinstance(state.get(key), dict) for key in ("units", "centers")):
        raise BadRecord("invalid", f"{name} needs a state with units and centers")
    units = _by_power(state["units"], f"the units of {name}")
    standing, dislodged = (_units(units, starred, name) for starred in (False, True))
    owner = _owners(_by_power(state["centers"], f"the centers of {name}"), name)
    return Phase(name, when, standing, dislodged, owner, _by_power(entry.get("orders") or {}, f"the orders of {name}"))


def _by_power(table: object, what: str) -> list[list[str]]:
    """A power that is missing, or null, has nothing."""
    if not isinstance(table, dict):
        raise BadRecord("invalid", f"{what} should be an object with a list for each power")
    for power, items in table.items():
        if power not in POWERS:
            raise BadRecord("invalid", f"{what} name {power!r:.40}, which is not a power")
        if items is not None and not (isinstance(items, list) and all(isinstance(item, str) for item in items)):
            raise BadRecord("invalid", f"{what} should have a list of strings for {power}")
    return [list(map(_upper, table.get(power) or [])) for power in POWERS]


def _units(names: list[list[str]], starred: bool, phase: str) -> Units:
    found: dict[int, tuple[int, bool, int]] = {}
    for seat, name in [(seat, name) for seat, own in enumerate(names) for name in own if (name[:1] == "*") == starred]:
        kind, _, place = name.removeprefix("*").partition(" ")
        if kind not in ("A", "F") or place not in PLACES or not STANDS[int(kind == "F"), PLACES.index(place)]:
            raise BadRecord("invalid", f"{phase} gives {POWERS[seat]} {name!r:.40}, which cannot be on the map")
        if (at := PROVINCE_OF[PLACES.index(place)]) in found:
            raise BadRecord("invalid", f"{phase} has two units in {PROVINCES[at]}")
        found[at] = seat, kind == "F", PLACES.index(place)
    return placed(list(found.values()))


def _owners(centres: list[list[str]], phase: str) -> np.ndarray:
    owner = np.full(len(PROVINCES), NOBODY, np.int8)
    for seat, name in [(seat, name) for seat, own in enumerate(centres) for name in own]:
        if name not in PLACES or not CENTRE[at := PROVINCE_OF[PLACES.index(name)]]:
            raise BadRecord("invalid", f"{phase} gives {POWERS[seat]} {name!r:.40}, which is not a supply centre")
        if owner[at] != NOBODY:
            raise BadRecord("invalid", f"{phase} lists the centre {name} twice")
        owner[at] = seat
    return owner


def _message(entry: object, phase: Phase, where: str) -> Message:
    if not isinstance(entry, dict) or not isinstance(text := entry.get("message"), str):
        raise BadRecord("invalid", f"{where} needs its text as `message`")
    if not is_unicode(text):
        raise BadRecord("invalid", f"{where} has half of a surrogate pair")
    sender, recipient = _upper(entry.get("sender")), _upper(entry.get("recipient"))
    if sender not in POWERS or recipient not in (*POWERS, EVERYONE, "GLOBAL"):
        raise BadRecord("invalid", f"{where} should go from a power to a power or to {EVERYONE}")
    return Message(phase, str(sender), recipient if recipient in POWERS else EVERYONE, text)
