"""How frozen matrices are stored: in bfloat16, int8 or nf4, and unpacked a layer or a few rows at a time.

All three are kept as plain integers, except for bfloat16 on a GPU. Inside a loop, XLA's CPU compiler widens a whole
array of bfloat16 or 4-bit values before it takes a part out: 9 GB for Gemma 4's per-layer embeddings.
"""

import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from models import ModelError

NF4_BLOCK = 64  # inputs that share a scale, as in QLoRA (Dettmers et al., 2023)
NATIVE_BFLOAT16 = "native bfloat16"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    codes: Array
    scales: Array | None
    kind: str = field(metadata={"static": True})


def pack(weight: Float[Array, "... outputs inputs"], kind: str) -> Array | Packed:
    if kind == "float32":
        return weight
    if kind == NATIVE_BFLOAT16:
        return weight.astype(jnp.bfloat16)
    if kind == "bfloat16":
        return Packed(weight.astype(jnp.bfloat16).view(jnp.uint16), None, kind)
    import qwix

    rows = range(weight.ndim - 1)
    if kind == "int8":
        quantised = qwix.quantize(weight, jnp.int8, channelwise_axes=rows)
        return Packed(quantised.qvalue, quantised.scale, kind)
    if weight.shape[-1] % 2:
        raise ModelError(f"nf4 packs weights in pairs, and this model has a width of {weight.shape[-1]}. Use int8.")
    block = {weight.ndim - 1: math.gcd(weight.shape[-1], NF4_BLOCK)}
    quantised = qwix.quantize(weight, "nf4", channelwise_axes=rows, tiled_axes=block)
    low, high = jnp.split(quantised.qvalue.astype(jnp.uint8), 2, axis=-1)
    return Packed(low | high << 4, quantised.scale, kind)


def factored(weight: Array | Packed) -> tuple[Array, Array | None]:
    """A matrix, and perhaps a scale for each of its outputs. A product can read int8 as it is, and be scaled after."""
    if isinstance(weight, Packed) and weight.kind == "int8":
        assert weight.scales is not None
        return weight.codes, weight.scales[..., 0]
    return unpack(weight), None


def unpack(weight: Array | Packed) -> Array:
    if not isinstance(weight, Packed):
        return weight
    if weight.kind == "bfloat16":
        return weight.codes.view(jnp.bfloat16)
    import qwix

    if weight.kind == "int8":
        return qwix.dequantize(qwix.QArray(weight.codes, weight.scales))
    codes = jnp.concatenate([weight.codes & 15, weight.codes >> 4], axis=-1)
    return qwix.dequantize(qwix.QArray(codes, weight.scales, qtype="nf4"))
