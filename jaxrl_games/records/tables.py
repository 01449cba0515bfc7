"""TOML files that hold one record, or one in each table, as PHH's `.phh` and `.phhs` do."""

import re
import tomllib
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from jaxrl_games import files
from jaxrl_games.records.protocol import BadRecord

SUFFIXES = (".phh", ".phhs")
KEY = r"""(?:[\w-]+|"[^"]*"|'[^']*')"""
HEADER = re.compile(rf"\s*\[\[?\s*({KEY}(?:\.{KEY})*)\s*\]\]?\s*(#.*)?$")
UNCLOSED_HEADER = re.compile(r"\[([\w.-]+)\s*$")
OF_A_RECORD = re.compile(r"\s*(variant|actions)\s*=")
ASSIGNMENT = re.compile(rf"\s*{KEY}\s*=")


def opens(line: str) -> bool:
    """Whether a line near the start of a file looks like TOML."""
    return bool(line.lstrip().startswith("#") or HEADER.match(line) or ASSIGNMENT.match(line))


def records(file: Path) -> Iterator[tuple[str, Any]]:
    """Each record's place and content. Tables are decoded apart, so that a broken one spoils no other."""
    name, start, whole = "", 1, False
    held: list[str] = []
    with files.open_text(file) as stream:
        for number, line in enumerate(stream, 1):
            header = HEADER.match(line) or UNCLOSED_HEADER.match(line)
            if header and not whole and not (name and header[1].startswith(f"{name}.")):
                if name:
                    yield f"[{name}] at line {start}", _decode(held, start, in_table=True)
                name, start, held = header[1], number, []
            whole = whole or (not name and bool(OF_A_RECORD.match(line)))  # then tables belong to that record
            held.append(line)
    yield f"[{name}] at line {start}" if name else "", _decode(held, start, in_table=bool(name))


def _decode(lines: list[str], start: int, in_table: bool) -> Any:
    try:
        text = "".join(lines)
        text.encode()
        content = tomllib.loads(text, parse_float=Decimal)
        while in_table and isinstance(content, dict | list) and len(content) == 1:
            (content,) = content.values() if isinstance(content, dict) else content
        return content
    except UnicodeError:
        return BadRecord("invalid", "not UTF-8 text")
    except tomllib.TOMLDecodeError as error:
        cause = re.sub(r"(?<=at line )\d+", lambda number: str(int(number[0]) + start - 1), str(error))
        return BadRecord("invalid", f"not TOML: {cause}")
    except (ValueError, ArithmeticError, RecursionError):
        return BadRecord("invalid", "nested too deeply, or has a number that is too long")
