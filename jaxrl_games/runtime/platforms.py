"""Choosing the platform and the compilation cache. Call `start` before anything touches a device."""

import os
import shlex
import sys
from importlib import util
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from jaxrl_games.runtime import compile_cache, distributed
from jaxrl_games.runtime.errors import UsageError
from models import GPU_SHARE, has_cuda_plugin

if TYPE_CHECKING:
    import jax

Platform = Literal["auto", "cpu", "gpu", "tpu"]
FLAGS = ("platform", "mesh", "cluster", "processes", "process_id", "cache")
MEMORY_SHARE = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")  # jaxlib takes either, and refuses both


def start(
    platform: Platform,
    mesh: dict[str, int] | None = None,
    cluster: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    cache: str | None = None,
) -> "jax.Device":
    """Return this process's first device. A platform that is asked for and absent is an error."""
    if cluster == "tpu" and platform != "tpu":
        raise UsageError("--cluster tpu asks Google Cloud for the other machines, so it needs --platform tpu.")
    if cluster is None and (processes is not None or process_id is not None):
        raise UsageError("--processes and --process-id need --cluster HOST:PORT.")
    if platform == "tpu" and util.find_spec("libtpu") is None:
        raise UsageError("--platform tpu needs libtpu, which is not installed. On a TPU VM: pip install '.[tpu]'.")
    if platform == "gpu" and not has_cuda_plugin():
        raise UsageError(
            "--platform gpu needs JAX's CUDA plugin, which is not installed. In the checkout, run:\n"
            f"{shlex.quote(sys.executable)} -m pip install -c constraints.txt -e '.[gpu]'"
        )
    if not any(map(os.environ.get, MEMORY_SHARE)):
        os.environ[MEMORY_SHARE[0]] = str(GPU_SHARE)
    import jax

    from models import hardware

    hardware.fix_mesh(mesh or {})
    if platform != "auto":
        # The CPU stays available beside an accelerator, for the host callback of free decoding.
        jax.config.update("jax_platforms", {"cpu": "cpu", "gpu": "cuda,cpu", "tpu": "tpu,cpu"}[platform])
    elif not jax.config.jax_platforms and has_cuda_plugin() and not _may_have_an_accelerator():  # type: ignore[attr-defined]
        jax.config.update("jax_platforms", "cpu")  # or the plugin of the compile extra would print a traceback
    compile_cache.use(cache)
    if cluster:
        sys.stdout = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # the libraries that connect the processes greet each other on standard output
        distributed.join(cluster, processes, process_id)
    try:
        device = jax.local_devices()[0]
    except (RuntimeError, AssertionError):
        device = None
    if device is None or platform not in ("auto", device.platform):
        raise UsageError(
            f"JAX found no usable device for --platform {platform}. "
            f"Check the driver and the {platform} extra, or use --platform cpu."
        )
    if not distributed.is_first():
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115 (for the rest of the process)
    return device


def start_from(flags: dict[str, Any]) -> "jax.Device":
    """As `start`, with a command's flags, which are taken out of the dictionary."""
    return start(**{name: flags.pop(name) for name in FLAGS if name in flags})


def _may_have_an_accelerator() -> bool:
    drivers = Path("/dev/nvidiactl"), Path("/dev/dxg")  # the second is that of WSL
    return any(path.exists() for path in drivers) or util.find_spec("libtpu") is not None
