"""The devices that a model is put on: those present, or named ones for planning."""

import os
import re
from dataclasses import dataclass, field

import jax

from models import GPU_SHARE, ModelError

GIB = 2**30
GPUS = {"t4": 15, "l4": 22, "l40s": 44, "a100": 40, "a100-80gb": 80, "h100": 79, "h200": 139}
"""GiB on a card, less what its maker holds back."""
TPUS = {"v4": (30.7, 2), "v5e": (15.7, 1), "v5p": (95, 2), "v6e": (31.2, 1)}
"""GiB on a chip, and how many Google counts for one chip in a slice's name."""


@dataclass(frozen=True)
class Hardware:
    name: str
    platform: str
    devices: int
    memory: int  # bytes that one device can use
    mesh: dict[str, int] = field(default_factory=dict)  # the axes that the user has fixed
    bfloat16: bool = True  # whether it can multiply in that type


_asked: dict[str, int] = {}


def fix_mesh(axes: dict[str, int]) -> None:
    """For every model that this process loads from now on."""
    _asked.clear()
    _asked.update(axes)


def present() -> Hardware:
    device = jax.local_devices()[0]
    memory = (device.memory_stats() or {}).get("bytes_limit")
    memory = memory or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // jax.local_device_count()
    return Hardware(device.device_kind, device.platform, jax.device_count(), memory, dict(_asked), has_bfloat16(device))


def has_bfloat16(device: jax.Device) -> bool:
    """NVIDIA cards before Ampere do not."""
    return device.platform != "gpu" or float(device.compute_capability) >= 8


def named(name: str) -> Hardware:
    """A card with an optional count, such as a100x8, or a TPU slice, such as v5e-16."""
    spelt = name.lower().replace("v5litepod", "v5e")
    if (gpu := re.fullmatch(r"(.+?)(?:x([1-9]\d{0,3}))?", spelt)) and gpu[1] in GPUS:
        memory = int(GPUS[gpu[1]] * GPU_SHARE * GIB)
        return Hardware(gpu[1], "gpu", int(gpu[2] or 1), memory, dict(_asked), gpu[1] != "t4")
    if (tpu := re.fullmatch(r"(\w+)-([1-9]\d{0,4})", spelt)) and tpu[1] in TPUS:
        gibibytes, per_chip = TPUS[tpu[1]]
        return Hardware(tpu[1], "tpu", max(int(tpu[2]) // per_chip, 1), int(gibibytes * GIB), dict(_asked))
    raise ModelError(
        f"Unknown hardware {name!r}. Give one of {', '.join(GPUS)}, with xN for several cards, "
        f"or one of {', '.join(f'{kind}-N' for kind in TPUS)}."
    )
