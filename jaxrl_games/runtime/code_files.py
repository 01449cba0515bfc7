"""The files that a user's code depends on: the modules of the user's own that it imports, and the files it reads."""

import ast
import os
import site
import sys
import sysconfig
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Literal
from urllib.parse import unquote, urlsplit

OURS = ("envs_jax", "models", "jaxrl_games", "eval", "train")
OUR_FOLDER = Path(__file__).parents[2]
WRITING = os.O_WRONLY | os.O_RDWR
ANY_NAME = "*"

Use = Literal["reads", "writes", "lists", "connects"]
EVENTS: dict[str, tuple[int, Use]] = {
    "open": (0, "reads"),
    "os.rename": (1, "writes"),
    "os.listdir": (0, "lists"),
    "os.scandir": (0, "lists"),
    "sqlite3.connect": (0, "connects"),
}
"""Python's audit events, each with the argument that holds its path."""


def imports(code: Path) -> dict[str, Path]:
    """The file, and what it imports at any depth that is not installed. Each is under its name as a module's file."""
    folders = [*map(Path, sys.path), code.parent]
    roots = [root for each in folders if not _is_installed(root := each.resolve())]
    found = {code.name: code}
    waiting = [(code.name, code)]
    while waiting:
        for name, path in _imported_by(*waiting.pop(), roots):
            if path not in found.values():
                found[name] = path
                waiting.append((name, path))
    return found


class Reads:
    """Notes what some code opens, in its own folder, the working folder, or a place that it was pointed to."""

    def __init__(self, code: Path) -> None:
        self._modules = {str(path) for path in imports(code).values()}
        self._began = time.time()
        self._read: set[Path] = set()
        self._written: set[Path] = set()
        self._databases: set[Path] = set()
        self._listed: set[Path] = set()
        self._roots = {root for root in (code.parent, Path.cwd()) if root != root.parent}
        _listening()[code] = self

    @property
    def read(self) -> set[Path]:
        """In a folder that it lists, a new file would be read too. So that adds a pattern, such as `words/*.txt`."""
        paths = self._read | self._databases
        return paths | {_pattern(path) for path in paths if path.parent in self._listed}

    @property
    def written(self) -> set[Path]:
        """These are results, such as a log or a cache, even if they are read too."""
        paths = self._written | {path for path in self._databases if not self._is_older(path)}
        return paths | set(map(_pattern, paths))

    def follow(self, place: Path) -> None:
        """A file that an option names is read, perhaps unseen by Python. In a folder, reads are noted from now on."""
        if os.path.isfile(place):
            self._read.add(place)
        elif os.path.isdir(place):
            self._roots.add(place)

    def note(self, path: Path, use: Use, frame: FrameType | None) -> None:
        if path.parent.name == "__pycache__":
            if use != "reads" or path.suffix != ".pyc":
                return
            path = path.parent.with_name(path.name.partition(".")[0] + ".py")
        if not self._is_watched(path) or not self._is_caller(frame, use):
            return
        if use == "writes":
            self._written.add(path)
        elif use == "lists":
            self._listed.add(path)
        elif self._is_older(path):  # a newer one may be a subprocess's result
            (self._databases if use == "connects" else self._read).add(path)
            if path.suffix == ".py":
                self._modules.add(str(path))

    def _is_watched(self, path: Path) -> bool:
        below = [path.relative_to(root) for root in self._roots if path.is_relative_to(root)]
        shown = any(not any(part.startswith(".") for part in each.parts) for each in below)
        is_ours = any(path.is_relative_to(OUR_FOLDER / package) for package in OURS) and path.suffix == ".py"
        return shown and not is_ours and not _is_installed(path)

    def _is_caller(self, frame: FrameType | None, use: Use) -> bool:
        """Python itself reads source for a traceback, and lists folders to find a module. Neither counts."""
        while frame and frame.f_code.co_filename not in self._modules:
            module = frame.f_globals.get("__name__", "")
            if module == "linecache" or (use == "lists" and "importlib" in module and "resources" not in module):
                return False
            frame = frame.f_back
        return frame is not None

    def _is_older(self, path: Path) -> bool:
        return os.path.isfile(path) and os.path.getmtime(path) <= self._began


def _pattern(path: Path) -> Path:
    return path.with_name(ANY_NAME + path.suffix)


@cache
def _listening() -> dict[Path, Reads]:
    """By the code's path. An audit hook cannot be taken off again, so one serves them all."""
    listeners: dict[Path, Reads] = {}

    def hook(event: str, arguments: tuple[object, ...]) -> None:
        if event not in EVENTS:
            return
        place, use = EVENTS[event]
        target = arguments[place] or "."
        if event == "open" and isinstance(flags := arguments[2], int) and flags & WRITING:
            use = "writes"
        if not isinstance(target, str | bytes | os.PathLike):
            return
        name = os.fsdecode(target)
        if use == "connects" and name.startswith("file:"):
            name = unquote(urlsplit(name).path)
        try:
            path = Path(os.path.abspath(name))
        except OSError:  # the working folder is gone
            return
        for listener in list(listeners.values()):
            listener.note(path, use, sys._getframe())

    sys.addaudithook(hook)
    return listeners


def _imported_by(name: str, path: Path, roots: list[Path]) -> Iterator[tuple[str, Path]]:
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):  # running it will say so
        return
    for module in _modules_named(tree, package=Path(name).parent.parts):
        if not module or module[0] in OURS or module[0] in sys.stdlib_module_names:
            continue
        for depth in range(1, len(module) + 1):
            stem = "/".join(module[:depth])
            candidates = ((file, root / file) for root in roots for file in (f"{stem}/__init__.py", f"{stem}.py"))
            if first := next(((file, place) for file, place in candidates if place.is_file()), None):
                yield first


def _modules_named(tree: ast.AST, package: tuple[str, ...]) -> Iterator[list[str]]:
    """The dotted names in its import statements, those inside functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            parent = node.module.split(".") if node.module else []
            yield from ([*start, *parent, alias.name] for alias in node.names)


def _is_installed(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in _installations())


@cache
def _installations() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return [Path(folder).resolve() for folder in folders]
