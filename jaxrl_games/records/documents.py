"""Finding the records in files and folders, one at a time, and going on past those that cannot be read."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_games import files
from jaxrl_games.errors import UsageError
from jaxrl_games.records import irc, tables
from jaxrl_games.records.protocol import BadRecord

LINES = (".jsonl", ".ndjson")
SUFFIXES = (".json", *LINES, *tables.SUFFIXES)  # of the files that are taken from a folder, as is any `hdb`
OPENING = re.compile(rb'\A[\s\[\xef\xbb\xbf]*\{\s*"|^variant\s*=', re.MULTILINE)  # of any other that is
SNIFFED = 4096  # bytes
PACKED = (b"\x1f\x8b", b"PK\x03\x04", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")  # gzip, zip, bzip2, xz and zstd


class Document(NamedTuple):
    file: Path
    place: str  # such as "line 3"; empty if the file is one record
    content: Any  # decoded, or a BadRecord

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
        except (OSError, UnicodeError) as error:
            yield Document(file, "", BadRecord("invalid", f"cannot be read: {getattr(error, 'strerror', error)}"))


def _is_record(file: Path, top: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(top).parts)
    if hidden or file.is_dir():
        return False
    return file.suffix.lower() in SUFFIXES or file.name == irc.HANDS or _opens_like_one(file)


def _opens_like_one(file: Path) -> bool:
    if not file.is_file():
        return False
    try:
        with file.open("rb") as stream:
            return bool(OPENING.search(stream.read(SNIFFED)))
    except OSError:
        return False


def _is_packed(file: Path) -> bool:
    if not file.is_file():  # looking into a pipe would use it up
        return False
    with file.open("rb") as stream:
        return stream.read(SNIFFED).startswith(PACKED)


def _of_file(file: Path) -> Iterator[Document]:
    if _is_packed(file):
        yield Document(file, "", BadRecord("invalid", "it is compressed; unpack it first"))
        return
    with files.open_text(file) as stream:
        lines = ((number, line) for number, line in enumerate(stream, 1) if line.strip())
        opening = [line for line in (next(lines, None), next(lines, None)) if line]
        if other := _not_json(file, [line for _, line in opening]):
            yield from (Document(file, *record) for record in other(file))
            return
        if file.suffix.lower() in LINES or _one_on_each(opening):
            yield from (Document(file, f"line {number}", _decode(line)) for number, line in chain(opening, lines))
            if opening:
                return
    with files.open_text(file) as stream:
        content = _decode(stream.read(), whole=True)
    if isinstance(content, list) and content:
        yield from (Document(file, f"item {number}", item) for number, item in enumerate(content, 1))
    else:
        yield Document(file, "", content)


def _one_on_each(opening: list[tuple[int, str]]) -> bool:
    """Whether two opening lines are a record each, even if one of them is broken."""
    lines = [line.strip() for _, line in opening]
    return len(lines) == 2 and lines[0][0] != "[" and any(isinstance(_decode(line), dict) for line in lines)


def _not_json(file: Path, opening: list[str]) -> Callable[[Path], Iterator[tuple[str, Any]]] | None:
    """The reader that the first two lines call for. The name decides only where they do not."""
    if not opening or any(line.lstrip().startswith("{") for line in opening):
        return None
    if any(map(irc.opens, opening)):
        return irc.records
    if len(opening) == 2 and all(map(tables.opens, opening)):
        return tables.records
    return irc.records if file.name == irc.HANDS else tables.records if file.suffix.lower() in tables.SUFFIXES else None


def _decode(text: str, whole: bool = False) -> Any:
    try:
        text.encode()
        return json.loads(text)
    except UnicodeError:
        return BadRecord("invalid", "not UTF-8 text")
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}" if whole else f"column {error.pos + 1}"
        return BadRecord(
            "invalid", f"not JSON ({error.msg.removesuffix(' at')} at {where})" if text.strip() else "empty"
        )
    except (ValueError, RecursionError):
        return BadRecord("invalid", "nested too deeply, or has a number that is too long")
