"""The version that each stored format carries, so that a release refuses what a later one wrote."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl_games.runtime import files
from jaxrl_games.runtime.errors import UsageError
from models import textfiles

KEY = "format"


def check(where: object, found: object, version: int) -> None:
    if type(found) is int and found > version:
        raise UsageError(f"{where} has format {found}, and this release reads {version}. Upgrade jaxrl-games.")
    if type(found) is not int or found != version:
        raise UsageError(f"{where} should have the format {version}, not {found!r:.40}. Restore it.")


def write(path: Path, version: int, fields: Mapping[str, object], indent: int | None = 2) -> None:
    files.write_whole(path, text(version, fields, indent))


def text(version: int, fields: Mapping[str, object], indent: int | None = 2) -> str:
    return json.dumps({KEY: version, **fields}, indent=indent, allow_nan=False) + "\n"


def read(path: Path, version: int, most: int = textfiles.MOST_CHARACTERS) -> dict[str, Any]:
    """The fields that `write` was given."""
    try:
        fields = textfiles.from_json(textfiles.read(path, most))
    except textfiles.Unreadable as error:
        raise UsageError(f"{path} is {error}. Restore it.") from None
    check(path, fields.pop(KEY, None) if isinstance(fields, dict) else None, version)
    return fields
