"""Reading users' text files, and writing without losing anything."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from jaxrl_games.runtime.errors import UsageError
from models import textfiles


def read_text(path: Path) -> str:
    try:
        return textfiles.read(path)
    except textfiles.Unreadable as error:
        raise UsageError(f"{path} is {error}.") from None


def digest(paths: Iterable[Path]) -> str:
    """Of the files' contents, in order. Their names and places do not count."""
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def write_whole(path: Path, text: str) -> None:
    """Replace a file so that a crash leaves either the old content or the new."""
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text, encoding="utf-8")
    os.replace(partial, path)


def check_new(path: Path, flag: str, folder: bool = True) -> None:
    """Refuse an output path that holds something, or that cannot be written."""
    try:
        taken = any(path.iterdir()) if folder and path.is_dir() else os.path.lexists(path)
        if taken:
            raise UsageError(f"{path} already exists and is left as it is. Give another {flag}.")
        parent = next(above for above in path.absolute().parents if os.path.lexists(above))
    except OSError as error:
        raise UsageError(f"Cannot use {path}: {error.strerror}. Give another {flag}.") from None
    if not parent.is_dir() or not os.access(path if path.is_dir() else parent, os.W_OK):
        raise UsageError(f"Cannot create {path}: {parent} is not a writable folder. Give another {flag}.")
