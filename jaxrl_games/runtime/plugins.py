"""Code that a user brings, as FILE.py:NAME, and games that live outside this package.

Only what the user's own command or recipe has `named` can be loaded. A run or an export holds just a label, without
the folder, so what it says can at most pick among those. Nothing here imports JAX.
"""

import hashlib
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxrl_games.runtime import spelling
from jaxrl_games.runtime.errors import UsageError

CODE = re.compile(r"(.+\.py):(\w+)", re.DOTALL)
SERVER = re.compile(r"(openenv:[\w-]+)(?:=|$)|openenv:")  # openenv:NAME=URL, or openenv:URL


@dataclass(frozen=True)
class Name:
    """Of a game or a reward term. A built-in one has this type itself, and the others a subclass."""

    label: str  # what stays the same when the file or the server moves


@dataclass(frozen=True)
class UserCode(Name):
    path: Path
    attribute: str


@dataclass(frozen=True)
class TextArenaId(Name):
    game: str


@dataclass(frozen=True)
class OpenEnvServer(Name):
    url: str


_named: dict[str, str] = {}  # by label
_sources: dict[Name, bytes] = {}  # as they were first read, so that an edit does not change a run under way


def parse(name: str) -> Name:
    if name.startswith("textarena:"):
        return TextArenaId(name, name.removeprefix("textarena:"))
    if server := SERVER.match(name):
        return OpenEnvServer(server[1] or server[0], name[server.end() :])
    if code := CODE.fullmatch(name):
        return UserCode(f"{Path(code[1]).name}:{code[2]}", Path(code[1]), code[2])
    return Name(name)


def is_built_in(name: str) -> bool:
    """Whether it has the shape of one of our own names. All the others have a colon, even if they are mistyped."""
    return ":" not in name


def label(name: str) -> str:
    return parse(name).label


def located(name: str, folder: Path) -> str:
    """The name with a file's path resolved from `folder`."""
    if isinstance(code := parse(name), UserCode):
        return f"{(folder / code.path.expanduser()).resolve()}:{code.attribute}"
    return name


def named(name: str) -> str:
    """Note that the user has asked for this, and return its label."""
    if is_built_in(name):
        return spelling.folded(name)
    name = located(name, Path())
    _named[label(name)] = name
    _sources.pop(parse(name), None)
    return label(name)


def forget() -> None:
    _named.clear()


def whole(name: str) -> str:
    """The name as the user gave it."""
    parsed = parse(name)
    if type(parsed) is Name:
        return name
    if parsed.label in _named:
        return _named[parsed.label]
    if isinstance(parsed, OpenEnvServer):
        name = f"{parsed.label}=URL".replace(":=", ":")
    elif isinstance(parsed, UserCode):
        name = f"FOLDER/{parsed.label}"
    raise UsageError(
        f"This policy's game is {parsed.label}, which is not built in, and runs only if you name it.\n"
        f"If you trust it, add --game {name}."
    )


def load(name: str) -> Callable[..., Any]:
    """The class or function behind FILE.py:NAME."""
    code = parse(whole(name))
    assert isinstance(code, UserCode)
    try:
        source = _sources[code] = _sources.get(code) or code.path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {code.path}, for {code.label}: {error.strerror}.") from None
    with blamed(code.label):
        module = _module(code.path, source)
    if not callable(found := getattr(module, code.attribute, None)):
        raise UsageError(f"{code.path} has no class or function {code.attribute}.")
    return found


@contextmanager
def blamed(name: str) -> Iterator[None]:
    """Turn an error in the user's code into one that names it, and the last line of it that was reached."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        files = {str(code.path) for code in map(parse, _named.values()) if isinstance(code, UserCode)}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
        where = f" at line {frames[-1].lineno} of {Path(frames[-1].filename).name}" if frames else ""
        cause = next(iter(str(error).splitlines()), "")[:300]
        raise UsageError(f"{name} raised {type(error).__name__}{where}: {cause}") from error


@cache  # by content too, so that a notebook sees its edits
def _module(path: Path, source: bytes) -> ModuleType:
    module = ModuleType(f"own_{hashlib.sha256(bytes(path) + source).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # last, so that a train.py beside it hides nothing
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    return module
