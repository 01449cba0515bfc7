"""Several processes that run one program. Each runs all of it, and only the first writes for the user to see."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from jaxrl_games.runtime.errors import UsageError

JOIN_SECONDS = 300
SILENT_SECONDS = 30  # without a sign of life from one process, after which the others end


def join(cluster: str, processes: int | None, process_id: int | None) -> None:
    """`cluster` is tpu, slurm, or the first process's HOST:PORT."""
    settings: dict[str, Any]
    if cluster in ("tpu", "slurm"):
        if processes is not None or process_id is not None:
            raise UsageError(f"--cluster {cluster} finds the processes itself. Leave out --processes and --process-id.")
        if cluster == "slurm" and "SLURM_PROCID" not in os.environ:
            raise UsageError("--cluster slurm needs a Slurm job step. Start the command with srun.")
        settings = {"cluster_detection_method": "slurm"} if cluster == "slurm" else {}
    elif not re.fullmatch(r"\S+:\d{1,5}", cluster):
        raise UsageError(f"--cluster must be tpu, slurm or HOST:PORT, not {cluster!r}.")
    elif processes is None or process_id is None or process_id >= processes:
        raise UsageError(f"--cluster {cluster} needs --processes N, and a --process-id from 0 to N - 1.")
    else:
        settings = {"num_processes": processes, "process_id": process_id, "cluster_detection_method": "deactivate"}
        settings |= {"coordinator_address": cluster}
        # Elsewhere it listens on every interface: a host's name for itself need not be one that others can reach.
        if re.fullmatch(r"(localhost|127(\.\d+){3}|\[::1\]):\d+", cluster):
            settings |= {"coordinator_bind_address": cluster}
    import jax

    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM, for which training polls
    jax.distributed.initialize(
        **settings,
        initialization_timeout=JOIN_SECONDS,
        heartbeat_timeout_seconds=SILENT_SECONDS,
        shutdown_timeout_seconds=SILENT_SECONDS,  # a process that has failed alone waits so long for the others
    )


def is_first() -> bool:
    import jax

    return jax.process_index() == 0


def check_alone(what: str) -> None:
    """Refuse work on the host, whose results would differ from one process to the next."""
    import jax

    if jax.process_count() > 1:
        raise UsageError(f"{what} runs on the host, and so in one process. Use one machine.")


def highest(numbers: Sequence[int]) -> list[int]:
    """Of each number, over the processes. All of them must ask."""
    import jax
    import numpy as np
    from jax.experimental import multihost_utils

    if jax.process_count() == 1:
        return list(numbers)
    return multihost_utils.process_allgather(np.array(numbers, np.int32)).max(0).tolist()


@contextmanager
def together() -> Iterator[None]:
    """If this goes wrong in one process, it does in all, and none is left waiting."""
    try:
        yield
    except Exception:
        highest([1])
        raise
    if highest([0])[0]:
        raise UsageError("Another process of this run has failed. Its own output says why.")
