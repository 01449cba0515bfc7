"""What every command shares: short errors, flag types, and safe text on a terminal.

Nothing here imports JAX, so that `--help` and a wrong flag answer at once.
"""

import argparse
import difflib
import errno
import gc
import io
import math
import os
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Literal, NoReturn, get_args

from jaxrl_games.runtime.errors import Failure, UsageError
from jaxrl_games.runtime.files import read_text
from jaxrl_games.runtime.platforms import Platform
from models import textfiles

FAILURE_STATUS = 1
USAGE_STATUS = 2
INTERRUPTED_STATUS = 130
PIPE_STATUS = 141
GC_THRESHOLD = 100_000  # importing and tracing make millions of objects that live on
MOST_SEED = 2**32 - 1
MOST_SHOWN = 2000  # characters of an error, which may quote what a user wrote
OUT_OF_MEMORY = "There is not enough memory for the sizes given. Ask for fewer games, replies or tokens at a time."


class Stopped(Exception):
    """The command was sent a signal, and has put its work away."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.status = 128 + signal


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None, add_help: bool = True) -> None:
        super().__init__(prog=prog, description=description, allow_abbrev=False, add_help=add_help)

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: --"):
            flag = message.split()[2].split("=")[0]
            message = f"Unknown flag {flag}{suggest(flag, self._option_string_actions)}"
        raise UsageError(f"{message.rstrip('.')}. See `{self.prog} --help`.")

    def add_platform(self) -> None:
        self.add_argument("--platform", choices=get_args(Platform), default="auto", help="where to run (default: auto)")

    def add_devices(self) -> None:
        """The flags that `platforms.start_from` takes."""
        add = self.add_argument_group("devices and machines").add_argument
        add("--platform", choices=get_args(Platform), default="auto", help="where to run (default: auto)")
        add("--mesh", type=mesh, metavar="data=N,fsdp=N,tensor=N", help="default: chosen from the model and devices")
        add("--cluster", metavar="tpu|slurm|HOST:PORT", help="join other processes; HOST is the first one's")
        add("--processes", type=ranged(int, 1), metavar="N", help="with HOST:PORT, how many there are")
        add("--process-id", type=ranged(int, 0), metavar="N", help="and which this is, from 0")
        add("--cache", metavar="DIR", help="of compiled programs; may be in gs:// (default: ~/.cache/jaxrl-games)")


def command(main: Callable[[], None]) -> Callable[[], None]:
    """Decorates a command's entry point, so that it goes through `run`."""
    return partial(run, main)


def run(command: Callable[[], object]) -> None:
    """Run a command, turning a user's mistake into a short message and exit status 2."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # it warns that torch is absent
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    gc.set_threshold(GC_THRESHOLD)
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale, since what is printed may be saved as a recipe
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        command()
        sys.stdout.flush()
    except KeyboardInterrupt:
        log("Interrupted.")
        sys.exit(INTERRUPTED_STATUS)
    except Stopped as stop:
        log(str(stop))
        sys.exit(stop.status)
    except Failure as error:
        _refuse(str(error), FAILURE_STATUS)
    except MemoryError:
        _refuse(OUT_OF_MEMORY, FAILURE_STATUS)
    except RuntimeError as error:  # JAX's, when a device has no room
        if not str(error).startswith("RESOURCE_EXHAUSTED"):
            raise
        _refuse(f"{OUT_OF_MEMORY}\n{str(error).splitlines()[0]}", FAILURE_STATUS)
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(PIPE_STATUS)
    except ValueError as error:
        lower = [getattr(sys.modules.get(module), name, UsageError) for module, name in _LOWER_ERRORS]
        if not isinstance(error, (UsageError, *lower)):
            raise
        _refuse(str(error))
    except OSError as error:  # even asking whether a path exists can raise these
        if error.errno not in (errno.ENAMETOOLONG, errno.EACCES, errno.ELOOP) or not error.filename:
            raise
        _refuse(f"Cannot use {error.filename}: {error.strerror}.")


def _refuse(message: str, status: int = USAGE_STATUS) -> NoReturn:
    half = MOST_SHOWN // 2
    log(f"error: {message if len(message) <= MOST_SHOWN else f'{message[:half]} ... {message[-half:]}'}")
    sys.exit(status)


_LOWER_ERRORS = (("envs_jax", "GameError"), ("models", "ModelError"))


def log(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Escape control characters, so that text from a user or a model cannot drive the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def suggest(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" (did you mean {close[0]}?)" if close else ""


def limits(low: float, high: float) -> str:
    return f"at least {low}" if high == math.inf else f"from {low} to {high}"


def ranged(kind: type, low: float, high: float = math.inf) -> Callable[[str], float]:
    """An argparse type for a number within limits."""

    def convert(text: str) -> float:
        value = kind(text)
        if not low <= value <= high or value == math.inf:
            raise argparse.ArgumentTypeError(f"must be {limits(low, high)}, not {text}")
        return value

    convert.__name__ = kind.__name__
    return convert


def seat(text: str) -> int | Literal["all"]:
    return "all" if text == "all" else int(text)


def mesh(text: str) -> dict[str, int]:
    axes = [re.fullmatch(r"\s*(data|fsdp|tensor)\s*=\s*([1-9]\d*)\s*", axis) for axis in text.split(",")]
    sizes = {axis[1]: int(axis[2]) for axis in axes if axis}
    if len(sizes) < len(axes):
        raise argparse.ArgumentTypeError(f"expected sizes of data, fsdp or tensor, such as tensor=4, not {text!r}")
    return sizes


def pair(text: str) -> tuple[str, object]:
    """KEY=VALUE, with the value read as in TOML, or else as a string."""
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    try:
        return key, textfiles.from_toml(f"value = {value}")["value"]
    except textfiles.Unreadable:
        return key, {"true": True, "false": False}.get(value.lower(), value)


def file_text(name: str) -> str:
    """A text file's content, for a flag such as --system-prompt."""
    try:
        text = read_text(Path(name)).strip()
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not text:
        raise argparse.ArgumentTypeError(f"{name} is empty")
    return text
