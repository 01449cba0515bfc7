"""Timing ours and a peer's in turn, each in its own process, so that both meet the same state of the machine.

A side is a module with `run(job, report)`. It reports each round's `count` of work and `seconds`, and its first
round, which pays for compiling, is left out of the rates. An engine without batches has only a `NAME` and
`games(seed)`, which plays one game after another and yields the steps of each.
"""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any, NamedTuple

from jaxrl_games.runtime.errors import UsageError

Row = dict[str, object]  # one measurement, as it is printed
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Peer(NamedTuple):
    module: str
    packages: tuple[str, ...] = ()
    environment: str = ".venv-peers"

    def check(self, python: str) -> None:
        probe = "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))"
        try:
            subprocess.run([python, "-P", "-c", probe, *self.packages], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            raise UsageError(
                f"{python} has no {' and '.join(self.packages)}. "
                f"Run `make {self.environment}/ready`, and add --peer-python {self.environment}/bin/python."
            ) from None


class Side(AbstractContextManager["Side"]):
    """A side that uses one core is given `copies`, each on a core of its own, and their work is added up."""

    def __init__(self, module: str, job: Mapping[str, object], python: str = sys.executable, copies: int = 1) -> None:
        command = [python, str(Path(__file__).with_name("peers")), module]
        self.module = module
        self.processes = [subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) for _ in range(copies)]
        self.job = {**job, "copies": copies}
        self.rounds: list[dict[str, Any]] = []

    def round(self) -> None:
        for copy, process in enumerate(self.processes):
            print("" if self.rounds else json.dumps(self.job | {"copy": copy}), file=process.stdin, flush=True)
        found = []
        for process in self.processes:
            if not (line := process.stdout and process.stdout.readline()):
                if (code := process.wait()) < 0:
                    raise UsageError(f"{self.module} was killed by signal {-code}, most likely for lack of memory.")
                sys.exit(code or 1)  # it has reported its own error
            found.append(json.loads(line))
        rate = sum(each["count"] / each["seconds"] for each in found)
        self.rounds.append(found[0] | {"rate": rate})

    def figures(self, key: str = "rate") -> list[float]:
        return [each[key] for each in self.rounds[1:]]

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self.processes:
            process = self.processes.pop()
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=5)
            process.kill()
            process.wait()


def in_turn(sides: Sequence[Side], repeats: int) -> None:
    for index in range(1 + repeats):
        for side in sides:
            if len(side.rounds) == index:
                side.round()


def row(name: str, unit: str, values: Sequence[float], compile_seconds: float = 0.0) -> Row:
    spread = {"ours": statistics.median(values), "low": min(values), "high": max(values)}
    return {"name": name, "unit": unit, **spread, "compile_seconds": compile_seconds}


def beside(ours: dict[str, Any], name: str, values: Sequence[float], less_is_better: bool = False) -> Row:
    """A ratio above 1 is in our favour."""
    peer = statistics.median(values)
    ratio = peer / ours["ours"] if less_is_better else ours["ours"] / peer
    return ours | {"peer_name": name, "peer": peer, "peer_low": min(values), "peer_high": max(values), "ratio": ratio}
