"""One side of a timing, as `eval.bench.rounds` starts it: a job on the first line, and then a round for each line."""

import importlib
import json
import os
import resource
import sys
import time


def main(module: str) -> None:
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints is no result

    def report(found: dict[str, object]) -> None:
        """Returns when the next round is due."""
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(json.dumps(found | {"peak_bytes": peak}), file=results, flush=True)
        if not sys.stdin.readline():
            sys.exit()

    job = json.loads(sys.stdin.readline())
    if job["copies"] > 1 and hasattr(os, "sched_setaffinity"):  # before a library sizes its pool of threads
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[job["copy"]]])
    side = importlib.import_module(module)
    if hasattr(side, "run"):
        side.run(job, report)
        return
    games = side.games(job["copy"])
    while True:
        started = time.perf_counter()
        count = 0
        while (seconds := time.perf_counter() - started) < job["seconds"]:
            count += next(games)
        report({"name": side.NAME, "count": count, "seconds": seconds})


if __name__ == "__main__":
    main(sys.argv[1])
