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

OURS = ("envs_jax", "models", "jaxrl_games", "eval", "train")
WRITING = os.O_WRONLY | os.O_RDWR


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
    """Notes the files that some code opens, in its own folder or the working folder. Python reports each opening."""

    def __init__(self, code: Path) -> None:
        self._modules = {str(path) for path in imports(code).values()}
        self._roots = [root for root in (code.parent, Path.cwd()) if root != root.parent]
        self._began = time.time()
        self.read: set[Path] = set()
        self.written: set[Path] = set()  # these are results, such as a log or a cache, even if they are read too
        _listening()[code] = self

    def note(self, path: Path, writing: bool, frame: FrameType | None) -> None:
        below = [path.relative_to(root) for root in self._roots if path.is_relative_to(root)]
        shown = any(not any(part.startswith(".") for part in each.parts) for each in below)
        if not shown or path.suffix in (".py", ".pyc") or "__pycache__" in path.parts or _is_installed(path):
            return
        while frame and frame.f_code.co_filename not in self._modules:
            frame = frame.f_back
        if frame is None:
            return
        if writing:
            self.written.add(path)
        elif os.path.isfile(path) and os.path.getmtime(path) <= self._began:  # a newer one may be a subprocess's result
            self.read.add(path)


@cache
def _listening() -> dict[Path, Reads]:
    """By the code's path. An audit hook cannot be taken off again, so one serves them all."""
    listeners: dict[Path, Reads] = {}

    def hook(event: str, arguments: tuple[object, ...]) -> None:
        if event == "open":
            target, _, flags = arguments
            writing = isinstance(flags, int) and bool(flags & WRITING)
        elif event == "os.rename":
            target = arguments[1]
            writing = True
        else:
            return
        if isinstance(target, str | bytes | os.PathLike):
            try:
                path = Path(os.path.abspath(os.fsdecode(target)))
            except OSError:  # the working folder is gone
                return
            for listener in list(listeners.values()):
                listener.note(path, writing, sys._getframe())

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
