"""Choosing the platform and the compilation cache. Call `start` before anything touches a device."""

import os
import shlex
import sys
from importlib import metadata, util
from pathlib import Path
from typing import Any, Literal

from jaxrl_games.errors import UsageError

Platform = Literal["auto", "cpu", "gpu", "tpu"]


def start(platform: Platform) -> Any:
    """Return the device in use. A platform that is asked for and absent is an error."""
    if platform == "tpu" and util.find_spec("libtpu") is None:
        raise UsageError("--platform tpu needs libtpu, which is not installed. On a TPU VM: pip install 'jax[tpu]'.")
    if platform == "gpu" and not _has_cuda_plugin():
        raise UsageError(
            "--platform gpu needs JAX's CUDA plugin, which is not installed. In the checkout, run:\n"
            f"{shlex.quote(sys.executable)} -m pip install -c constraints.txt -e '.[gpu]'"
        )
    import jax

    if platform != "auto":
        # The CPU stays available beside an accelerator, for the host callback of free decoding.
        jax.config.update("jax_platforms", {"cpu": "cpu", "gpu": "cuda,cpu", "tpu": "tpu,cpu"}[platform])
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "jaxrl-games"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    try:
        device = jax.devices()[0]
    except (RuntimeError, AssertionError):
        device = None
    if device is None or platform not in ("auto", device.platform):
        raise UsageError(
            f"JAX found no usable device for --platform {platform}. Check the driver, or use --platform cpu."
        )
    return device


def _has_cuda_plugin() -> bool:
    return any("cuda" in plugin.name for plugin in metadata.entry_points(group="jax_plugins"))
