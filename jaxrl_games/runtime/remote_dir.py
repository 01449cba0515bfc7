"""A local copy of a run folder: for a run in a bucket, and for every process but the first.

Checkpoints go straight to the run's home. The other files are small, and the first process sends those that have
changed before each checkpoint. The other processes' copies are thrown away.
"""

import json
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from jaxrl_games.runtime import distributed
from jaxrl_games.runtime.errors import UsageError

CHECKPOINTS = "checkpoints"
OWNER = "owner.txt"
LOCK = ".lock"
MARK = "recipe.toml"  # the first file that a new run sends
RESUMABLE = "policy.json"  # and the last
NOTE = ".jaxrl-mirror.json"  # beside a copy: its home, this process's claim to that, and the files as last seen
SHARED_SECONDS = 10  # for a new file to show on another machine


def is_remote(place: str) -> bool:
    return place.startswith("gs://")


def home(run: Path) -> Any:
    """Where a run really is."""
    return _path(note["home"]) if (note := _note(run)) else run


@contextmanager
def opened(place: str) -> Iterator[Path]:
    """The folder in which this process is to work on the run at `place`."""
    if not is_remote(place):
        _check_shared(Path(place))
    with tempfile.TemporaryDirectory(prefix="jaxrl-mirror-") as scratch:
        with distributed.together():  # so that the first writes nothing until the others have read
            itself = distributed.is_first() and not is_remote(place)
            run = Path(place) if itself else copy(place, Path(scratch))
        yield run
        with distributed.together():
            publish(run)


@cache
def for_reading(place: str) -> tuple[Path, Any]:
    """A copy, and the handle that keeps it until the process ends."""
    scratch = tempfile.TemporaryDirectory(prefix="jaxrl-mirror-")
    return copy(place, Path(scratch.name)), scratch


def copy(place: str, scratch: Path) -> Path:
    source = _path(place if is_remote(place) else str(Path(place).absolute()))
    run = scratch / (source.name or "run")
    with _reaching(place):
        held = {each.name for each in source.iterdir()} - {OWNER} if source.is_dir() else set()
        if MARK in held:
            cut_short = (source / OWNER).exists() and held.isdisjoint({RESUMABLE, CHECKPOINTS})
            _fetch(source, run, held | {OWNER} if cut_short else {CHECKPOINTS, OWNER})
        elif held and is_remote(place):
            raise UsageError(f"{place} holds something other than a run, and is left as it is. Give another place.")
    _keep(run, {"home": str(source), "claim": None, "files": _stamps(run)})
    return run


def publish(run: Path) -> None:
    """A bucket has no locks. So the run that started last owns it, and an earlier one stops here."""
    if not (note := _note(run)) or not distributed.is_first():
        return
    target = _path(note["home"])
    stamps = _stamps(run)
    changed = [name for name, stamp in stamps.items() if note["files"].get(name) != stamp]
    with _reaching(note["home"]):
        if note["claim"] and (target / OWNER).read_text() != note["claim"]:
            raise UsageError(f"A later run has taken over {target}, so this one stops. Give it another --out.")
        if not note["claim"] and stamps:
            note["claim"] = secrets.token_hex()
            target.mkdir(parents=True, exist_ok=True)
            (target / OWNER).write_text(note["claim"])
            for log in target.glob("*.jsonl"):  # the last owner may have gone on while this run was loading
                if log.name not in changed:
                    (run / log.name).write_bytes(log.read_bytes())
        for name in sorted(changed, key=lambda name: (name != MARK, name == RESUMABLE)):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes((run / name).read_bytes())
    _keep(run, note | {"files": stamps})


def _check_shared(out: Path) -> None:
    import jax

    if jax.process_count() == 1:
        return
    folders = [out.absolute(), *out.absolute().parents]
    first = distributed.is_first()
    nearest = next(depth for depth, folder in enumerate(folders) if folder.is_dir())
    number, depth = distributed.highest([secrets.randbelow(2**31) * first, nearest * first])
    sign = folders[min(depth, len(folders) - 1)] / f".jaxrl-shared-{number}"
    try:
        with distributed.together(), _reaching(str(out)):
            if first:
                sign.touch()
        deadline = time.monotonic() + SHARED_SECONDS
        while not sign.exists() and time.monotonic() < deadline:
            time.sleep(0.2)
        if distributed.highest([not sign.exists()])[0]:
            raise UsageError(f"The machines do not share {out}. Give an --out on a shared file system, or in gs://.")
    finally:
        if first and sign.exists():
            sign.unlink()
    distributed.highest([0])  # nobody reads the folder while the sign is there


@contextmanager
def _reaching(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except ImportError:
        raise UsageError(f"{place} needs gcsfs, which is not installed. Run: pip install gcsfs") from None
    except Exception as error:  # each storage library has errors of its own
        raise UsageError(f"Cannot use {place} ({type(error).__name__}). Check the name and the access.") from None


def _fetch(source: Any, target: Path, left_out: set[str]) -> None:
    target.mkdir()
    for each in (each for each in source.iterdir() if each.name not in left_out):
        if each.is_dir():
            _fetch(each, target / each.name, set())
        else:
            (target / each.name).write_bytes(each.read_bytes())


def _stamps(run: Path) -> dict[str, list[int]]:
    found = ((path, path.stat()) for path in run.rglob("*") if path.is_file() and path.name != LOCK)
    return {path.relative_to(run).as_posix(): [status.st_size, status.st_mtime_ns] for path, status in found}


def _note(run: Path) -> dict[str, Any] | None:
    return json.loads((run.parent / NOTE).read_text()) if (run.parent / NOTE).is_file() else None


def _keep(run: Path, note: dict[str, Any]) -> None:
    (run.parent / NOTE).write_text(json.dumps(note))


def _path(place: str) -> Any:
    from etils import epath

    return epath.Path(place)
