"""The folder of an export while it is written. A killed export can be run again, and a live one is left alone.

Nothing here imports JAX.
"""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxrl_games.runtime import cli, files
from jaxrl_games.runtime.errors import UsageError

PREFIX = ".partial-"
SCRATCH = re.compile(rf"{re.escape(PREFIX)}\w{{8}}")  # as `tempfile` names it
LOCK = ".partial.lock"
MOVING = ".partial.moving"  # lists the files that are being moved into place


def check(out: Path) -> None:
    """Refuse `out` unless it is new, empty, or holds only what an unfinished export wrote."""
    held = set(os.listdir(out)) if os.path.isdir(out) and os.access(out, os.R_OK) else set()
    if not held or held - {LOCK, MOVING} - _unfinished(out):
        files.check_new(out, "--out")


@contextmanager
def scratch(out: Path) -> Iterator[Path]:
    """An empty folder inside `out`, which no other export may use meanwhile. What is not `published` is deleted."""
    check(out)
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    with _locked(out):
        try:
            check(out)  # another export may have ended just now
            _clear(out)
            yield Path(tempfile.mkdtemp(dir=out, prefix=PREFIX))
        finally:
            _clear(out)
            (out / LOCK).unlink()
            if is_new:
                with suppress(OSError):  # it stays unless it is empty
                    out.rmdir()


def publish(staged: Path, last: Sequence[str]) -> None:
    """Move the files out of a `scratch` folder. Those named go `last`, so that a part of an export never loads."""
    out = staged.parent
    names = sorted(os.listdir(staged), key=lambda name: name in last)
    (out / MOVING).write_text("\n".join(names), encoding="utf-8")
    for name in names:
        (staged / name).rename(out / name)
    (out / MOVING).unlink()


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    """The system lifts the lock when its process ends, however it ends."""
    busy = UsageError(f"Another export is writing to {out}. Wait for it, or give another --out.")
    with (out / LOCK).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise busy from None
        except OSError as error:
            cli.log(f"warning: {out} cannot be locked ({error.strerror}), so start no second export there.")
        if not os.fstat(lock.fileno()).st_nlink:  # its holder deleted it, and a third export may hold a new one
            raise busy
        yield


def _unfinished(out: Path) -> set[str]:
    moved = []
    with suppress(FileNotFoundError):
        moved = (out / MOVING).read_text(encoding="utf-8", errors="replace").splitlines()
    return {name for name in os.listdir(out) if name in moved or SCRATCH.fullmatch(name)}


def _clear(out: Path) -> None:
    for name in _unfinished(out):
        path = out / name
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    (out / MOVING).unlink(missing_ok=True)
