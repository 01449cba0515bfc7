"""The one table from the decoder's logical axes to a device mesh."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

MESH_AXES = ("data", "fsdp", "tensor")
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


def one_device() -> Mesh:
    return Mesh(np.array(jax.devices()[:1]).reshape(1, 1, 1), MESH_AXES)


def sharding(mesh: Mesh, axes: Sequence[str], shape: Sequence[int]) -> NamedSharding:
    """An axis is split only where the mesh has several devices for it, and they divide it."""

    def target(axis: str, size: int) -> str | None:
        name = RULES[axis]
        return name if name and mesh.shape[name] > 1 and size % mesh.shape[name] == 0 else None

    targets = list(map(target, axes, shape))
    return NamedSharding(mesh, PartitionSpec(*targets) if any(targets) else PartitionSpec())
