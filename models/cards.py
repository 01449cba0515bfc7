"""NVIDIA cards that are not there, for XLA to compile for. Nothing can be run on them."""

import shlex
import sys
from collections.abc import Mapping
from typing import NamedTuple

import jax

from models import ModelError, has_cuda_plugin
from models.hardware import GIB, GPUS, Hardware

KIB, MIB = 2**10, 2**20


class Multiprocessor(NamedTuple):
    """From the table of compute capabilities in CUDA's programming guide."""

    threads: int
    float_units: int
    shared_kibibytes: int
    reserved_kibibytes: int  # of those, that a block cannot have


MULTIPROCESSORS = {
    (7, 5): Multiprocessor(1024, 64, 64, 0),
    (8, 0): Multiprocessor(2048, 64, 164, 1),
    (8, 9): Multiprocessor(1536, 128, 100, 1),
    (9, 0): Multiprocessor(2048, 128, 228, 1),
}


def absent(hardware: Hardware) -> list[jax.Device]:
    """The devices of a named machine with such cards."""
    if not has_cuda_plugin():
        raise ModelError(
            "Compiling for a card needs XLA's CUDA compiler, which runs on Linux and needs no card. In the checkout, "
            f"run:\n{shlex.quote(sys.executable)} -m pip install -c constraints.txt -e '.[compile]'"
        )
    from jax.experimental import topologies

    described = _description(hardware.name)
    machine = f"1x1x{hardware.devices}"
    return topologies.get_topology_desc(hardware.name, "cuda", target_config=described, topology=machine).devices


def _description(name: str) -> str:
    """XLA's `GpuTargetConfigProto`, as text."""
    card = GPUS[name]
    each = MULTIPROCESSORS[card.capability]
    device = {
        "core_count": card.multiprocessors,
        "clock_rate_ghz": card.gigahertz,
        "device_memory_size": card.gibibytes * GIB,
        "memory_bandwidth": card.gigabytes_a_second * 10**9,
        "l2_cache_size": card.cache_mebibytes * MIB,
        "fpus_per_core": each.float_units,
        "threads_per_core_limit": each.threads,
        "shared_memory_per_core": each.shared_kibibytes * KIB,
        "shared_memory_per_block_optin": (each.shared_kibibytes - each.reserved_kibibytes) * KIB,
        # The rest is the same for all of them.
        "shared_memory_per_block": 48 * KIB,
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "registers_per_core_limit": 2**16,
        "registers_per_block_limit": 2**16,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 2**16 - 1,
        "block_dim_limit_z": 2**16 - 1,
        "cuda_compute_capability": _version(*card.capability),
    }
    target = {
        "platform_name": '"CUDA"',
        "device_description_str": f'"{name}"',
        "gpu_device_info": f"{{ {_fields(device)} }}",
        "runtime_version": _version(12, 8),
        "dnn_version_info": _version(9, 7),
    }
    return _fields(target)


def _version(major: int, minor: int) -> str:
    return f"{{ major: {major} minor: {minor} }}"


def _fields(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}: {value}" for name, value in values.items())
