"""Code that a user brings, as FILE.py:NAME, and games that live outside this package.

Only what the user's own command or recipe has `named` can be loaded. A run or an export holds just a label, without
the folder, so what it says can at most pick among those. Nothing here imports JAX.
"""

import hashlib
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxrl_games.runtime import spelling
from jaxrl_games.runtime.errors import UsageError

TEXTARENA, OPENENV = "textarena:", "openenv:"
CODE = re.compile(r"(.+\.py):(\w+)", re.DOTALL)
SERVER = re.compile(r"(openenv:[\w-]+)(?:=|$)|openenv:")  # openenv:NAME=URL, or openenv:URL

_named: dict[str, str] = {}  # by label
_sources: dict[str, bytes] = {}  # as they were first read, so that an edit does not change a run under way


def is_outside(name: str) -> bool:
    return name.startswith((TEXTARENA, OPENENV))


def is_built_in(name: str) -> bool:
    """Whether it has the shape of one of our own names. A user's code and outside games have a colon."""
    return ":" not in name


def code(name: str) -> tuple[Path, str] | None:
    """The file and the name within it, if that is what `name` is."""
    found = None if is_outside(name) else CODE.fullmatch(name)
    return (Path(found[1]), found[2]) if found else None


def label(name: str) -> str:
    """What stays the same when the file or the server moves. Any other name is its own label."""
    if parts := code(name):
        return f"{parts[0].name}:{parts[1]}"
    return found[1] or OPENENV if (found := SERVER.match(name)) else name


def located(name: str, folder: Path) -> str:
    found = code(name)
    return f"{(folder / found[0].expanduser()).resolve()}:{found[1]}" if found else name


def named(name: str) -> str:
    """Note that the user has asked for this, and return its label."""
    name = spelling.folded(name) if is_built_in(name) else located(name, Path())
    if code(name) or is_outside(name):
        _named[label(name)] = name
        _sources.pop(name, None)
    return label(name)


def forget() -> None:
    _named.clear()


def whole(name: str) -> str:
    """The name as the user gave it."""
    if not (code(name) or is_outside(name)):
        return name
    if (known := _named.get(label(name))) is None:
        spelt = (
            f"{label(name)}=URL".replace(":=", ":")
            if name.startswith(OPENENV)
            else f"FOLDER/{label(name)}"
            if code(name)
            else name
        )
        raise UsageError(
            f"This policy's game is {label(name)}, which is not built in, and runs only if you name it.\n"
            f"If you trust it, add --game {spelt}."
        )
    return known


def load(name: str) -> Any:
    path, attribute = code(name := whole(name))  # type: ignore[misc]
    try:
        source = _sources[name] = _sources.get(name) or path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}, for {label(name)}: {error.strerror}.") from None
    with blamed(label(name)):
        module = _module(path, source)
    if not callable(found := getattr(module, attribute, None)):
        raise UsageError(f"{path} has no class or function {attribute}.")
    return found


@contextmanager
def blamed(name: str) -> Iterator[None]:
    """Turn an error in the user's code into one that names it, and the last line of it that was reached."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        files = {str(found[0]) for found in map(code, _named.values()) if found}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
        where = f" at line {frames[-1].lineno} of {Path(frames[-1].filename).name}" if frames else ""
        cause = next(iter(str(error).splitlines()), "")[:300]
        raise UsageError(f"{name} raised {type(error).__name__}{where}: {cause}") from error


@cache  # by content too, so that a notebook sees its edits
def _module(path: Path, source: bytes) -> ModuleType:
    module = ModuleType(f"own_{hashlib.sha256(bytes(path) + source).hexdigest()[:12]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # last, so that a train.py beside it hides nothing
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    return module
