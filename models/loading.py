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

from models.backbone import Backbone, Parameter, weights
from models.config import DecoderConfig, LoraConfig, Numerics
from models.packing import pack
from models.sharding import one_device, sharding
from models.sources import Source

LARGE = 10**9  # parameters above which even a CPU holds the weights in bfloat16


def load(
    source: Source, lora: LoraConfig, numerics: Numerics | None = None, mesh: Mesh | None = None
) -> tuple[Backbone, str]:
    """The weights, and their fingerprint. That depends on the stored values alone: not on the files' type or
    sharding, nor on `numerics`."""
    mesh, digest = mesh or one_device(), hashlib.sha256()
    numerics = _resolved(numerics or Numerics(), source.config, mesh)
    frozen = {}
    for parameter in weights(source.config):
        kind = _kind(parameter, numerics)
        blanks = jax.eval_shape(partial(pack, kind=kind), jax.ShapeDtypeStruct(parameter.shape, jnp.float32))
        whole = jax.tree.map(partial(_zeros, mesh, parameter.axes), blanks)
        for layer, name in enumerate(source.names(parameter.path)):
            for start, stored in source.slices(name):
                rows = stored.astype(np.float32)
                digest.update(rows.data)
                part, corner = (rows[None], (layer, start)) if parameter.stacked else (rows, (start,))
                whole = jax.block_until_ready(_write(whole, part, corner, kind))  # or slices would queue up
        frozen[parameter.path] = jax.device_put(whole, jax.tree.map(partial(_home, mesh, parameter.axes), blanks))
    return Backbone(frozen, source.config, lora, mesh, numerics), digest.hexdigest()[:16]


def _resolved(numerics: Numerics, config: DecoderConfig, mesh: Mesh) -> Numerics:
    if numerics.dtype != "auto":
        return numerics
    small = sum(math.prod(parameter.shape) for parameter in weights(config)) < LARGE
    return replace(numerics, dtype="float32" if small and mesh.devices.flat[0].platform == "cpu" else "bfloat16")


def _kind(parameter: Parameter, numerics: Numerics) -> str:
    """How a parameter is stored. Only the layers' projections are quantised: not the embeddings or the head."""
    if numerics.masters or len(parameter.shape) - parameter.stacked == 1:
        return "float32"
    return numerics.quantize if parameter.stacked and numerics.quantize != "none" else numerics.dtype


def _home(mesh: Mesh, axes: tuple[str, ...], blank: Any) -> Any:
    return sharding(mesh, axes, blank.shape)


def _zeros(mesh: Mesh, axes: tuple[str, ...], blank: Any) -> Any:
    return jnp.zeros(blank.shape, blank.dtype, device=_home(mesh, axes, blank))


@partial(jax.jit, donate_argnums=0, static_argnums=3)
def _write(whole: Any, part: Any, corner: tuple[int, ...], kind: str) -> Any:
    index = (*corner, *[0] * (part.ndim - len(corner)))
    return jax.tree.map(lambda old, new: jax.lax.dynamic_update_slice(old, new, index), whole, pack(part, kind))
