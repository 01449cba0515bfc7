"""Putting a model's weights on their devices, slice by slice, each in its final type."""

import hashlib
import math
from dataclasses import replace
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from models import ModelError, hardware, sharding
from models.backbone import Backbone, Parameter, weights
from models.config import DecoderConfig, LoraConfig, Numerics
from models.hardware import GIB, Hardware
from models.layout import STACKED, Layout, place
from models.packing import NATIVE_BFLOAT16, Packed, pack
from models.sharding import Shape
from models.sources import Source

LARGE = 10**9  # parameters above which even a CPU holds the weights in bfloat16
TRAINED_COPIES = 4  # of weights that are trained in full: themselves, the reference and the optimiser's two
UNPACKED_SHARE = 0.6  # of a device's memory, that nf4 weights and their unpacked copy may take together
HASHED = 2**16  # values that are widened at a time for the fingerprint, which is a hash of float32 values


def load(
    source: Source, lora: LoraConfig, numerics: Numerics | None = None, mesh: Mesh | None = None
) -> tuple[Backbone, str]:
    """The weights, and their fingerprint. That depends on the stored values alone: not on the files' type or
    sharding, nor on `numerics`."""
    devices, config = hardware.present(), source.config
    numerics = resolved(numerics or Numerics(), config, devices.platform)
    mesh = mesh or sharding.mesh(mesh_shape(config, numerics, devices))
    _check_room(config, numerics, Shape(**mesh.shape), devices)
    layout = layout_for(config, numerics, Shape(**mesh.shape), devices)
    targets = {each.path: each for each in weights(config, layout)}
    blanks = outline(config, lora, numerics, mesh, layout).frozen
    frozen = jax.tree.map(lambda blank: jnp.zeros(blank.shape, blank.dtype, device=blank.sharding), blanks)
    digest = hashlib.sha256()
    for parameter in weights(config):
        for layer, name in enumerate(source.names(parameter.path)):
            target = place(config, layout, parameter.path, layer)
            kind = storage(targets[target.path], numerics, layout)
            for start, rows in source.slices(name):
                corner = (target.layer, target.row + start) if parameter.stacked else (start,)
                frozen[target.path] = _write(frozen[target.path], rows, corner, kind)
                for values in np.array_split(rows.ravel(), -(-rows.size // HASHED)):  # while the device writes
                    widened = values.astype(np.float32)
                    if not np.isfinite(widened).all():
                        raise ModelError(f"{name} of {source.name} holds NaN or infinity. Get the model again.")
                    digest.update(widened.data)
                jax.block_until_ready(frozen[target.path])  # or slices would queue up
    frozen = jax.device_put(frozen, jax.tree.map(lambda blank: blank.sharding, blanks))
    return Backbone(frozen, config, lora, mesh, numerics, layout), digest.hexdigest()[:16]


def outline(config: DecoderConfig, lora: LoraConfig | None, numerics: Numerics, mesh: Mesh, layout: Layout) -> Backbone:
    """What `load` returns, with shapes in place of arrays."""

    def placed(parameter: Parameter, blank: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        return blank.update(sharding=sharding.sharding(mesh, parameter.axes, blank.shape))

    frozen = {
        each.path: jax.tree.map(partial(placed, each), _stored(each.shape, storage(each, numerics, layout)))
        for each in weights(config, layout)
    }
    return Backbone(frozen, config, lora, mesh, numerics, layout)


def layout_for(config: DecoderConfig, numerics: Numerics, shape: Shape, devices: Hardware) -> Layout:
    platform = devices.platform if numerics.layout == "auto" else numerics.layout
    layout = Layout(platform, math.prod(shape) == 1, platform == "gpu" and shape.tensor == 1, devices.bfloat16)
    if numerics.quantize != "nf4" or not layout.unrolled:
        return layout
    both = weight_bytes(config, numerics, shape) + unpacked_bytes(config, layout.compute_type(numerics.dtype), shape)
    return replace(layout, unpacks_once=both <= UNPACKED_SHARE * devices.memory)


def mesh_shape(config: DecoderConfig, numerics: Numerics, devices: Hardware) -> Shape:
    if devices.devices == 1 and not devices.mesh:
        return Shape()
    size = weight_bytes(config, numerics, Shape()) * (TRAINED_COPIES if numerics.masters else 1)
    return sharding.choose(config, size, devices.devices, devices.memory, devices.mesh)


def weight_bytes(config: DecoderConfig, numerics: Numerics, shape: Shape) -> int:
    """On one device."""
    return sum(
        share(shape, each.axes, blank.shape) * blank.dtype.itemsize
        for each in weights(config)
        for blank in jax.tree.leaves(_stored(each.shape, storage(each, numerics, STACKED)))
    )


def unpacked_bytes(config: DecoderConfig, compute: str, shape: Shape) -> int:
    """Of the layers' projections in the compute type, on one device."""
    values = sum(share(shape, each.axes, each.shape) for each in weights(config) if len(each.shape) == 3)
    return values * jnp.dtype(compute).itemsize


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


def storage(parameter: Parameter, numerics: Numerics, layout: Layout) -> str:
    """How a parameter is stored. Only the layers' projections are quantised: not the embeddings or the head."""
    if numerics.masters or len(parameter.shape) - parameter.stacked == 1:
        return "float32"
    if parameter.stacked and numerics.quantize != "none":
        return numerics.quantize
    return NATIVE_BFLOAT16 if numerics.dtype == "bfloat16" and layout.unrolled else numerics.dtype


@cache
def _stored(shape: tuple[int, ...], kind: str) -> jax.ShapeDtypeStruct | Packed:
    return jax.eval_shape(partial(pack, kind=kind), jax.ShapeDtypeStruct(shape, jnp.float32))


@partial(jax.jit, donate_argnums=0, static_argnums=3)
def _write(whole: Array | Packed, rows: Array, corner: tuple[int, ...], kind: str) -> Array | Packed:
    """The rows arrive in the type of their file, and are converted here, on the device."""
    part = jnp.expand_dims(rows.astype(jnp.float32), range(len(corner) - 1))
    index = (*corner, *[0] * (part.ndim - len(corner)))
    return jax.tree.map(lambda old, new: jax.lax.dynamic_update_slice(old, new, index), whole, pack(part, kind))
