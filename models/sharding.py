"""The device mesh, and the one table from the decoder's logical axes to it."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike
from jaxtyping import PyTree

from models import ModelError
from models.config import DecoderConfig

Tree = TypeVar("Tree")

RULES = {
    "layers": None,
    "rank": None,
    "small": None,
    "embed": "fsdp",
    "heads": "tensor",
    "kv_heads": "tensor",
    "mlp": "tensor",
    "vocab": "tensor",
}
WEIGHTS_SHARE = 0.3  # of a device's memory, above which the weights are split
MOST_TENSOR = 8  # beyond this, the links between devices are too slow for two sums in every layer


class Shape(NamedTuple):
    data: int = 1
    fsdp: int = 1
    tensor: int = 1

    def __str__(self) -> str:
        return ",".join(f"{name}={size}" for name, size in self._asdict().items())


def choose(config: DecoderConfig, weight_bytes: int, devices: int, memory: int, asked: dict[str, int]) -> Shape:
    """Copies where the weights are small. Else split them by tensor first, since FSDP communicates more for each
    decoded token. If any axis is `asked` for, the data axis takes the rest."""
    if asked:
        shape = Shape(**{"data": max(devices // math.prod(asked.values()), 1)} | asked)
        if math.prod(shape) != devices:
            raise ModelError(f"The mesh {shape} needs {math.prod(shape)} devices, and there are {devices}.")
        return shape
    divisors = [count for count in range(1, devices + 1) if devices % count == 0]
    parts = next((count for count in divisors if weight_bytes / count <= WEIGHTS_SHARE * memory), devices)
    tensor = math.gcd(parts, MOST_TENSOR, *(layer.heads for layer in config.layers))
    return Shape(devices // parts, parts // tensor, tensor)


def mesh(shape: Shape, among: Sequence[jax.Device] = ()) -> Mesh:
    """Over the devices that are present, unless others are given."""
    devices = np.array(among or jax.devices())[: math.prod(shape)]
    if devices[0].platform == "tpu":  # so that an axis follows the chips' links
        devices = mesh_utils.create_device_mesh(shape, devices.tolist(), allow_split_physical_axes=True)
    return Mesh(np.reshape(devices, shape), Shape._fields, axis_types=(jax.sharding.AxisType.Auto,) * len(shape))


def splits(sizes: Mapping[str, int], axes: Sequence[str], shape: Sequence[int]) -> list[str | None]:
    """An axis is split only where the mesh has several devices for it, and they divide it."""

    def target(axis: str, size: int) -> str | None:
        name = RULES[axis]
        return name if name and sizes[name] > 1 and size % sizes[name] == 0 else None

    return list(map(target, axes, shape))


def sharding(mesh: Mesh, axes: Sequence[str], shape: Sequence[int]) -> NamedSharding:
    targets = splits(mesh.shape, axes, shape)
    while targets and targets[-1] is None:  # as `jit` spells its results, so that feeding one back compiles nothing
        targets.pop()
    return NamedSharding(mesh, PartitionSpec(*targets))


def fetch(values: PyTree[ArrayLike]) -> PyTree[np.ndarray]:
    """Arrays on the host, whole. With several processes, every one of them must ask."""

    def whole(x: ArrayLike) -> ArrayLike:
        if isinstance(x, jax.Array) and not (x.is_fully_addressable or x.is_fully_replicated):
            return jax.jit(_same, out_shardings=NamedSharding(x.sharding.mesh, PartitionSpec()))(x)  # type: ignore[attr-defined]
        return x

    return jax.device_get(jax.tree.map(whole, values))


def _same(x: Tree) -> Tree:
    return x
