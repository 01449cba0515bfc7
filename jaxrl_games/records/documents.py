"""Finding the records in files and folders, one at a time, and going on past those that cannot be read."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_games import files
from jaxrl_games.errors import UsageError
from jaxrl_games.records.protocol import BadRecord

LINES = (".jsonl", ".ndjson")
SUFFIXES = (".json", *LINES)  # of the files that are taken from a folder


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
    found = []
    for path in paths:
        if not path.exists():
            raise UsageError(f"There is no file or folder {path}. Check the path.")
        inside = sorted(filter(lambda file, top=path: _is_record(file, top), path.rglob("*")))  # type: ignore[misc]
        if path.is_dir() and not inside:
            raise UsageError(f"{path} holds no {', '.join(SUFFIXES)} file. Name the files, or another folder.")
        found += inside or [path]
    return found


def documents(paths: Sequence[Path]) -> Iterator[Document]:
    """A file holds a JSON record, a list of them, or one on each line. Lines are read as a stream."""
    for file in listed(paths):
        try:
            yield from _of_file(file)
        except (OSError, UnicodeError) as error:
            yield Document(file, "", BadRecord("invalid", f"cannot be read: {getattr(error, 'strerror', error)}"))


def _is_record(file: Path, top: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(top).parts)
    return file.suffix.lower() in SUFFIXES and not hidden and not file.is_dir()


def _of_file(file: Path) -> Iterator[Document]:
    with files.open_text(file) as stream:
        lines = ((number, line) for number, line in enumerate(stream, 1) if line.strip())
        opening = [line for line in (next(lines, None), next(lines, None)) if line]
        if file.suffix.lower() in LINES or (len(opening) == 2 and isinstance(_decode(opening[0][1]), dict)):
            yield from (Document(file, f"line {number}", _decode(line)) for number, line in chain(opening, lines))
            if opening:
                return
    with files.open_text(file) as stream:
        content = _decode(stream.read(), whole=True)
    if isinstance(content, list) and content:
        yield from (Document(file, f"item {number}", item) for number, item in enumerate(content, 1))
    else:
        yield Document(file, "", content)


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
