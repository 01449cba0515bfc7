"""Joining a month of the IRC Poker Database: `hdb` has a line for each hand, `hroster` its players' names, and
`pdb/pdb.NICK` a row for each hand of one player. The timestamp is their key."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from jaxrl_games.records import lines
from jaxrl_games.records.protocol import BadRecord
from models import textfiles

HANDS, ROSTER, PLAYERS = "hdb", "hroster", "pdb"
HAND_LINE = re.compile(r"\s*(\d+\s+){4}(\d+/\d+\s*){4}", re.ASCII)


class IrcHand(NamedTuple):
    """The words of its line in `hdb`, of its names, and of its players' rows."""

    summary: list[str]
    roster: list[str]
    rows: list[list[str]]


def opens(line: str) -> bool:
    return bool(HAND_LINE.match(line))


def hands_beside(path: Path) -> Path | None:
    """The month's `hdb`, if `path` is any part of a month."""
    part = path.parent if path.parent.name == PLAYERS and path.name.startswith(f"{PLAYERS}.") else path
    return part.parent / HANDS if part.name in (HANDS, ROSTER, PLAYERS) and (part.parent / HANDS).is_file() else None


def records(month: Path, hands: Iterable[str]) -> Iterator[tuple[str, IrcHand | BadRecord]]:
    """Each hand's place and content, from the lines of `hdb`. The month's rows are held in memory."""
    players = sorted(path for path in (month / PLAYERS).glob(f"{PLAYERS}.*") if path.is_file())
    if not players:
        yield "", BadRecord("invalid", f"there is no folder {PLAYERS} of players' files beside it")
        return
    rows, rosters = _by_time(players, column=1), _by_time([month / ROSTER], column=0)
    for number, line in enumerate(hands, 1):
        if opens(line):
            words = line.split()
            roster = next(iter(rosters[words[0]]), "").split()[2:]
            yield f"line {number}", IrcHand(words, roster, [row.split() for row in rows[words[0]]])
        elif line.strip():
            yield f"line {number}", BadRecord("invalid", "not four numbers, four players/pot fields and a board")


def _by_time(paths: list[Path], column: int) -> dict[str, list[str]]:
    found: dict[str, list[str]] = defaultdict(list)
    for path in filter(Path.is_file, paths):
        with textfiles.opened(path) as stream:
            for words in map(str.split, lines.of(stream)):
                if len(words) > column and (line := " ".join(words)) not in found[words[column]]:
                    found[words[column]].append(line)
    return found
