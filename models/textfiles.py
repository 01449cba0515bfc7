"""Text, JSON and TOML as people save them, within limits of size and depth. Every layer reads its files through this.

Nothing here imports JAX.
"""

import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO, TypeVar

Content = TypeVar("Content")

MOST_CHARACTERS = 1_000_000  # of a recipe, a prompt, a config, or one record in TOML
MOST_DEPTH = 32  # of lists and tables within each other
TOO_DEEP = f"nested more than {MOST_DEPTH} levels deep"
NOT_UTF8 = "not UTF-8 text (save it as UTF-8, or unpack it if it is compressed)"
TOML_KEY = r"""(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')"""
_LONG_KEY = re.compile(rf"(?:^|[{{,])[ \t\[]*+(?:{TOML_KEY}[ \t]*+\.[ \t]*+){{{MOST_DEPTH}}}", re.MULTILINE)
_NUMBER = re.compile(r"[+-]?(?:(?P<whole>\d{1,18})|(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:e[+-]?\d{1,3})?)", re.ASCII)


class Unreadable(ValueError):
    """The message completes the sentence "The file is ..."."""


def opened(path: Path) -> TextIO:
    """UTF-8, with or without a byte order mark, and any line ending.

    Other bytes are left for `checked`, so that they spoil one record and not a whole file.
    """
    return path.open(encoding="utf-8-sig", errors="surrogateescape")


def read(path: Path, most: int = MOST_CHARACTERS) -> str:
    try:
        with opened(path) as stream:
            return checked(stream.read(most + 1), most)
    except OSError as error:
        raise Unreadable(f"not readable ({error.strerror})") from None


def checked(text: str, most: int) -> str:
    if len(text) > most:
        raise Unreadable(f"over the limit of {most:,} characters")
    if "\0" in text or not is_unicode(text):
        raise Unreadable(NOT_UTF8)
    return text


def is_unicode(text: str) -> bool:
    """False if it has half of a surrogate pair, as a stray byte or a JSON escape can leave."""
    return text.isascii() or not re.search("[\ud800-\udfff]", text)


def from_json(text: str) -> Any:
    try:
        return _decoded(json.loads, text)
    except json.JSONDecodeError as error:
        several = "\n" in text.rstrip()
        where = f"line {error.lineno}, column {error.colno}" if several else f"column {error.pos + 1}"
        cause = f"not JSON ({error.msg.removesuffix(' at')} at {where})"
        raise Unreadable(cause if text.strip() else "empty") from None


def from_toml(text: str, first_line: int = 1, parse_float: Callable[[str], object] = float) -> dict[str, Any]:
    if _LONG_KEY.search(text):  # the parser's time grows with the square of a dotted key's length
        raise Unreadable(TOO_DEEP)
    try:
        return _decoded(lambda text: tomllib.loads(text, parse_float=parse_float), text)
    except tomllib.TOMLDecodeError as error:
        cause = str(error)
        if at := re.search(r"(?<=at line )\d+", cause):
            line = text.split("\n")[int(at[0]) - 1].strip()
            cause = f"{cause[: at.start()]}{int(at[0]) + first_line - 1}{cause[at.end() :]}, in {line[:60]!r}"
        raise Unreadable(f"not valid TOML: {cause}") from None


def unquoted(value: Content) -> Content | float:
    """The number or the boolean that a string spells, or else the value as it is."""
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    if number := _NUMBER.fullmatch(word):
        return int(word) if number["whole"] else float(word)
    return {"true": True, "false": False}.get(word, value)


def _decoded(decode: Callable[[str], Content], text: str) -> Content:
    try:
        content = decode(text)
    except (json.JSONDecodeError, tomllib.TOMLDecodeError):
        raise
    except RecursionError:
        raise Unreadable(TOO_DEEP) from None
    except (ValueError, ArithmeticError):
        raise Unreadable("not readable (a number is too long)") from None
    level: list[object] = [content]
    for _ in range(MOST_DEPTH + 1):
        if not (held := [each for each in level if isinstance(each, dict | list)]):
            return content
        level = [item for each in held for item in (each.values() if isinstance(each, dict) else each)]
    raise Unreadable(TOO_DEEP)
