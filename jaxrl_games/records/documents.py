"""Finding the records in files and folders, one at a time, and going on past those that cannot be read."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_games.records import irc, lines, tables
from jaxrl_games.records.protocol import BadRecord
from jaxrl_games.runtime.errors import UsageError
from models import textfiles

LINES = (".jsonl", ".ndjson")
SUFFIXES = (".json", *LINES, *tables.SUFFIXES)  # of the files that are taken from a folder, as is any `hdb`
OPENING = re.compile(r'\A[\s\[]*\{\s*"|^variant\s*=', re.MULTILINE | re.IGNORECASE)  # of any other that is
SNIFFED = 4096  # characters
MOST_BLANK = 10_000  # lines, within which a file shows its format


class Document(NamedTuple):
    file: Path
    place: str  # such as "line 3"; empty if the file is one record
    content: object  # decoded, or a BadRecord

    @property
    def origin(self) -> str:
        return f"{self.file}, {self.place}" if self.place else str(self.file)

    def decoded(self) -> Any:
        if isinstance(self.content, BadRecord):
            raise self.content
        return self.content


def listed(paths: Sequence[Path]) -> list[Path]:
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise UsageError(f"There is no file or folder {path}. Check the path.")
        if hands := irc.hands_beside(path):  # a month is read once, however many of its parts are named
            found += [hands] * (hands not in found)
            continue
        inside = sorted([file for file in path.rglob("*") if _is_record(file, path)])
        if path.is_dir() and not inside:
            kinds = f"{', '.join(SUFFIXES)} or {irc.HANDS}"
            raise UsageError(f"{path} holds no {kinds} file. Name the files, or another folder.")
        found += inside or [path]
    return found


def documents(paths: Sequence[Path]) -> Iterator[Document]:
    """A file holds a JSON record, a list of them or one on each line; a TOML record or one in each table; or the
    hands of a month of IRC poker. Lines and tables are read as a stream."""
    for file in listed(paths):
        try:
            yield from _of_file(file)
        except OSError as error:
            yield Document(file, "", BadRecord("invalid", f"cannot be read: {error.strerror}"))
        except BadRecord as error:
            yield Document(file, "", error)


def _is_record(file: Path, top: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(top).parts)
    if hidden or file.is_dir():
        return False
    return file.suffix.lower() in SUFFIXES or file.name == irc.HANDS or _opens_like_one(file)


def _opens_like_one(file: Path) -> bool:
    if not file.is_file():
        return False
    try:
        with textfiles.opened(file) as stream:
            return bool(OPENING.search(stream.read(SNIFFED)))
    except OSError:
        return False


def _of_file(file: Path) -> Iterator[Document]:
    with textfiles.opened(file) as stream:  # once, since it may be a pipe
        rest = lines.of(stream)
        head, opening = _opening(rest)
        if other := _not_json(file, opening):
            yield from (Document(file, *record) for record in other(chain(head, rest)))
            return
        if opening and (file.suffix.lower() in LINES or _one_on_each(opening)):
            numbered = enumerate(chain(head, rest), 1)
            yield from (Document(file, f"line {number}", _decode(line)) for number, line in numbered if line.strip())
            return
        content = _decode("".join(head) + stream.read(lines.MOST_CHARACTERS + 1))
    if isinstance(content, list) and content:
        yield from (Document(file, f"item {number}", item) for number, item in enumerate(content, 1))
    else:
        yield Document(file, "", content)


def _opening(rest: Iterator[str]) -> tuple[list[str], list[str]]:
    """The lines as far as the second that is not blank, and those two."""
    head, opening = [], []
    for line in islice(rest, MOST_BLANK):
        head.append(line)
        opening += [line.strip()] * bool(line.strip())
        if len(opening) == 2:
            break
    return head, opening


def _one_on_each(opening: list[str]) -> bool:
    """Whether two opening lines are a record each, even if one of them is broken."""
    return len(opening) == 2 and opening[0][0] != "[" and any(isinstance(_decode(line), dict) for line in opening)


def _not_json(file: Path, opening: list[str]) -> Callable[[Iterable[str]], Iterator[tuple[str, object]]] | None:
    """The reader that the first two lines call for. The name decides only where they do not."""
    if not opening or any(line.startswith("{") for line in opening):
        return None
    month = partial(irc.records, file.parent)
    if any(map(irc.opens, opening)):
        return month
    if len(opening) == 2 and all(map(tables.opens, opening)):
        return tables.records
    return month if file.name == irc.HANDS else tables.records if file.suffix.lower() in tables.SUFFIXES else None


def _decode(text: str) -> object:
    try:
        return textfiles.from_json(textfiles.checked(text, lines.MOST_CHARACTERS))
    except textfiles.Unreadable as error:
        return BadRecord("invalid", str(error))
