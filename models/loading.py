"""Putting a model's weights on their devices, slice by slice, each in its final type."""

import hashlib
import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from models import ModelError, hardware, sharding
from models.backbone import Backbone, Parameter, weights
from models.config import DecoderConfig, LoraConfig, Numerics
from models.hardware import GIB, Hardware
from models.packing import pack
from models.sharding import Shape
from models.sources import Source

LARGE = 10**9  # parameters above which even a CPU holds the weights in bfloat16
TRAINED_COPIES = 4  # of weights that are trained in full: themselves, the reference and the optimiser's two


def load(
    source: Source, lora: LoraConfig, numerics: Numerics | None = None, mesh: Mesh | None = None
) -> tuple[Backbone, str]:
    """The weights, and their fingerprint. That depends on the stored values alone: not on the files' type or
    sharding, nor on `numerics`."""
    devices, digest = hardware.present(), hashlib.sha256()
    numerics = resolved(numerics or Numerics(), source.config, devices.platform)
    mesh = mesh or sharding.mesh(mesh_shape(source.config, numerics, devices))
    _check_room(source.config, numerics, Shape(**mesh.shape), devices)
    frozen = {}
    for parameter in weights(source.config):
        kind, blanks = _kind(parameter, numerics), _stored(parameter, numerics)
        whole = jax.tree.map(partial(_zeros, mesh, parameter.axes), blanks)
        for layer, name in enumerate(source.names(parameter.path)):
            for start, stored in source.slices(name):
                rows = stored.astype(np.float32)
                part, corner = (rows[None], (layer, start)) if parameter.stacked else (rows, (start,))
                whole = _write(whole, part, corner, kind)
                digest.update(rows.data)  # while the device writes
                jax.block_until_ready(whole)  # or slices would queue up
        frozen[parameter.path] = jax.device_put(whole, jax.tree.map(partial(_home, mesh, parameter.axes), blanks))
    return Backbone(frozen, source.config, lora, mesh, numerics), digest.hexdigest()[:16]


def outline(config: DecoderConfig, lora: LoraConfig, numerics: Numerics, mesh: Mesh) -> Backbone:
    """What `load` returns, with shapes in place of arrays."""

    def placed(parameter: Parameter, blank: Any) -> Any:
        return blank.update(sharding=_home(mesh, parameter.axes, blank))

    frozen = {each.path: jax.tree.map(partial(placed, each), _stored(each, numerics)) for each in weights(config)}
    return Backbone(frozen, config, lora, mesh, numerics)


def mesh_shape(config: DecoderConfig, numerics: Numerics, devices: Hardware) -> Shape:
    if devices.devices == 1 and not devices.mesh:
        return Shape()
    size = weight_bytes(config, numerics, Shape()) * (TRAINED_COPIES if numerics.masters else 1)
    return sharding.choose(config, size, devices.devices, devices.memory, devices.mesh)


def weight_bytes(config: DecoderConfig, numerics: Numerics, shape: Shape) -> int:
    """On one device."""
    stored = ((each, blank) for each in weights(config) for blank in jax.tree.leaves(_stored(each, numerics)))
    return sum(share(shape, each.axes, blank.shape) * blank.dtype.itemsize for each, blank in stored)


def share(shape: Shape, axes: tuple[str, ...], sizes: tuple[int, ...]) -> int:
    """How many of an array's values one device holds."""
    over = filter(None, sharding.splits(shape._asdict(), axes, sizes))
    return math.prod(sizes) // math.prod(getattr(shape, name) for name in over)


def resolved(numerics: Numerics, config: DecoderConfig, platform: str) -> Numerics:
    if numerics.dtype != "auto":
        return numerics
    small = sum(math.prod(parameter.shape) for parameter in weights(config)) < LARGE
    return replace(numerics, dtype="float32" if small and platform == "cpu" else "bfloat16")


def _check_room(config: DecoderConfig, numerics: Numerics, shape: Shape, devices: Hardware) -> None:
    if (need := weight_bytes(config, numerics, shape)) > devices.memory:
        fewest = weight_bytes(config, Numerics("bfloat16", "nf4"), shape)
        raise ModelError(
            f"The weights take {need / GIB:.1f} GiB on each device, which has {devices.memory / GIB:.1f}.\n"
            f"With --tuning lora --dtype bfloat16 --quantize nf4 they take {fewest / GIB:.1f}."
        )


def _kind(parameter: Parameter, numerics: Numerics) -> str:
    """How a parameter is stored. Only the layers' projections are quantised: not the embeddings or the head."""
    if numerics.masters or len(parameter.shape) - parameter.stacked == 1:
        return "float32"
    return numerics.quantize if parameter.stacked and numerics.quantize != "none" else numerics.dtype


def _stored(parameter: Parameter, numerics: Numerics) -> Any:
    blank = jax.ShapeDtypeStruct(parameter.shape, jnp.float32)
    return jax.eval_shape(partial(pack, kind=_kind(parameter, numerics)), blank)


def _home(mesh: Mesh, axes: tuple[str, ...], blank: Any) -> Any:
    return sharding.sharding(mesh, axes, blank.shape)


def _zeros(mesh: Mesh, axes: tuple[str, ...], blank: Any) -> Any:
    return jnp.zeros(blank.shape, blank.dtype, device=_home(mesh, axes, blank))


@partial(jax.jit, donate_argnums=0, static_argnums=3)
def _write(whole: Any, part: Any, corner: tuple[int, ...], kind: str) -> Any:
    index = (*corner, *[0] * (part.ndim - len(corner)))
    return jax.tree.map(lambda old, new: jax.lax.dynamic_update_slice(old, new, index), whole, pack(part, kind))
