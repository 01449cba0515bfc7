"""The devices that a model is put on: those present, or named ones for planning."""

import os
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import jax

from models import GPU_SHARE, ModelError

GIB = 2**30


class Card(NamedTuple):
    """NVIDIA's published figures."""

    gibibytes: int  # less what the maker holds back
    capability: tuple[int, int]
    multiprocessors: int
    gigahertz: float
    gigabytes_a_second: int
    cache_mebibytes: int


GPUS = {
    "t4": Card(15, (7, 5), 40, 1.59, 320, 4),
    "l4": Card(22, (8, 9), 58, 2.04, 300, 48),
    "l40s": Card(44, (8, 9), 142, 2.52, 864, 96),
    "a100": Card(40, (8, 0), 108, 1.41, 1555, 40),
    "a100-80gb": Card(80, (8, 0), 108, 1.41, 2039, 40),
    "h100": Card(79, (9, 0), 132, 1.98, 3352, 50),
    "h200": Card(139, (9, 0), 132, 1.98, 4800, 50),
}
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
    memory = memory or host_memory() // jax.local_device_count()
    return Hardware(device.device_kind, device.platform, jax.device_count(), memory, dict(_asked), has_bfloat16(device))


def host_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def has_bfloat16(device: jax.Device) -> bool:
    """NVIDIA cards before Ampere do not."""
    return device.platform != "gpu" or float(device.compute_capability) >= 8


def named(name: str) -> Hardware:
    """A card with an optional count, such as a100x8, or a TPU slice, such as v5e-16."""
    spelt = name.lower().replace("v5litepod", "v5e")
    if (gpu := re.fullmatch(r"(.+?)(?:x([1-9]\d{0,3}))?", spelt)) and gpu[1] in GPUS:
        memory = int(GPUS[gpu[1]].gibibytes * GPU_SHARE * GIB)
        return Hardware(gpu[1], "gpu", int(gpu[2] or 1), memory, dict(_asked), GPUS[gpu[1]].capability >= (8, 0))
    if (tpu := re.fullmatch(r"(\w+)-([1-9]\d{0,4})", spelt)) and tpu[1] in TPUS:
        gibibytes, per_chip = TPUS[tpu[1]]
        return Hardware(tpu[1], "tpu", max(int(tpu[2]) // per_chip, 1), int(gibibytes * GIB), dict(_asked))
    raise ModelError(
        f"Unknown hardware {name!r}. Give one of {', '.join(GPUS)}, with xN for several cards, "
        f"or one of {', '.join(f'{kind}-N' for kind in TPUS)}."
    )
