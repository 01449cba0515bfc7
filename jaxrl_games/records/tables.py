"""TOML files that hold one record, or one in each table, as PHH's `.phh` and `.phhs` do."""

import io
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal

from jaxrl_games.records.protocol import BadRecord
from models import textfiles
from models.textfiles import TOML_KEY

SUFFIXES = (".phh", ".phhs")
HEADER = re.compile(rf"\s*\[\[?\s*({TOML_KEY}(?:\.{TOML_KEY})*)\s*\]\]?\s*(#.*)?$")
UNCLOSED_HEADER = re.compile(r"\[([\w.-]+)\s*$")
OF_A_RECORD = re.compile(r"\s*(variant|actions)\s*=", re.IGNORECASE)
ASSIGNMENT = re.compile(rf"\s*{TOML_KEY}\s*=")


def opens(line: str) -> bool:
    """Whether a line near the start of a file looks like TOML."""
    return bool(line.lstrip().startswith("#") or HEADER.match(line) or ASSIGNMENT.match(line))


def records(lines: Iterable[str]) -> Iterator[tuple[str, object]]:
    """Each record's place and content. Tables are decoded apart, so that a broken one spoils no other."""
    name, start, whole, held = "", 1, False, io.StringIO()
    for number, line in enumerate(lines, 1):
        header = HEADER.match(line) or UNCLOSED_HEADER.match(line)
        if header and not whole and not (name and header[1].startswith(f"{name}.")):
            if name:
                yield f"[{name}] at line {start}", _decode(held.getvalue(), start, in_table=True)
            name, start, held = header[1], number, io.StringIO()
        whole = whole or (not name and bool(OF_A_RECORD.match(line)))  # then tables belong to that record
        if held.tell() <= textfiles.MOST_CHARACTERS:
            held.write(line)
        elif whole:
            break
    yield f"[{name}] at line {start}" if name else "", _decode(held.getvalue(), start, in_table=bool(name))


def _decode(text: str, start: int, in_table: bool) -> object:
    try:
        content: object = textfiles.from_toml(textfiles.checked(text, textfiles.MOST_CHARACTERS), start, Decimal)
    except textfiles.Unreadable as error:
        return BadRecord("invalid", str(error))
    while in_table and isinstance(content, dict | list) and len(content) == 1:
        (content,) = content.values() if isinstance(content, dict) else content
    return content
