"""Attention under any mask, in the way that suits the device.

The fused kernels are cuDNN's on a GPU and Splash on a TPU. Neither holds the scores in memory.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Bool, Float

from models import tiles
from models.attention import KEPT, KEY_ALIGNMENT, KeysValues, attend, attend_shared
from models.hardware import Hardware
from models.layout import Layout

BLOCK = 128  # queries and keys are padded to a multiple of this
QUERY_BLOCK = 128  # queries that gather their keys together, without a fused kernel

Masked = Callable[[Array, KeysValues], Array]
"""(queries [T, H, d], keys and values [K, S, d]) -> mixed values [T, H, d]."""


class Kernel(NamedTuple):
    call: Callable[[Array, Array, Array, Array], Array]  # queries [H, T, d], keys and values [K, S, d], mask [T, S]
    head_sizes: tuple[int, ...]


def _cudnn(queries: Array, keys: Array, values: Array, visible: Array) -> Array:
    q, k, v = (x.swapaxes(0, 1) for x in (queries, keys, values))
    mixed = jax.nn.dot_product_attention(q, k, v, mask=visible[None, None], scale=1.0, implementation="cudnn")
    return mixed.swapaxes(0, 1)


def _splash(queries: Array, keys: Array, values: Array, visible: Array) -> Array:
    from jax.experimental.pallas.ops.tpu import splash_attention

    kernel = splash_attention.make_splash_mha_single_device(visible[None])
    # JAX 0.10 makes this flag an array, and then branches on it.
    kernel.fwd_mask_info = kernel.fwd_mask_info._replace(is_dynamic_mask=None)
    return kernel(queries, keys, values)


KERNELS = {"gpu": Kernel(_cudnn, (32, 64, 128)), "tpu": Kernel(_splash, (64, 128, 256))}


def offered(hardware: Hardware) -> str:
    """The name of the hardware's kernel, or nothing."""
    return hardware.platform if hardware.platform in KERNELS and hardware.bfloat16 else ""


def attention(kernel: str, layout: Layout, mesh: Mesh, visible: Bool[Array, "T S"], context: int) -> Masked:
    """For all the layers that share a mask. A run of consecutive queries sees at most `context` keys outside itself."""
    length, keys = visible.shape

    def whole(queries: Array, run: KeysValues) -> Array:
        return checkpoint_name(attend(queries, run, visible), KEPT)

    def mix(queries: Array, run: KeysValues) -> Array:
        if kernel and queries.shape[-1] in KERNELS[kernel].head_sizes:
            return checkpoint_name(_fused(kernel, mesh, queries, run, visible), KEPT)
        return plain(queries, run)

    plain: Masked = whole
    if layout.tiled and keys > tiles.WORTHWHILE:
        plain = tiles.attention(visible)
    elif in_blocks(layout, length):
        plain = _in_blocks(visible, context + QUERY_BLOCK)
    return mix


def in_blocks(layout: Layout, queries: int) -> bool:
    return layout.accelerated and queries > QUERY_BLOCK and queries % QUERY_BLOCK == 0


def _in_blocks(visible: Bool[Array, "T S"], most_seen: int) -> Masked:
    """Each block of queries gathers the keys that it sees, so the scores grow with T, and not with its square."""
    by_block = visible.reshape(-1, QUERY_BLOCK, visible.shape[1])
    room, nowhere = most_seen + -most_seen % KEY_ALIGNMENT, visible.shape[1]
    seen = jax.vmap(partial(jnp.flatnonzero, size=room, fill_value=nowhere))(by_block.any(1))
    within = jnp.take_along_axis(by_block, seen[:, None], 2, mode="fill", fill_value=False).reshape(-1, room)

    def mix(queries: Array, run: KeysValues) -> Array:
        gathered = jax.tree.map(lambda x: x.at[:, seen].get(mode="fill", fill_value=0), run)
        return checkpoint_name(attend_shared(queries, [gathered], within), KEPT)

    return mix


def _fused(
    kernel: str, mesh: Mesh, queries: Float[Array, "T H d"], run: KeysValues, visible: Bool[Array, "T S"]
) -> Float[Array, "T H d"]:
    """Through the named kernel, in bfloat16."""

    def padded(x: Array, *axes: int) -> Array:
        return jnp.pad(x, [(0, -count % BLOCK * (axis in axes)) for axis, count in enumerate(x.shape)])

    mask = padded(visible, 0, 1)
    mask = mask.at[:, 0].set(mask[:, 0] | ~mask.any(1))  # a query that saw nothing would come out as NaN
    inputs = (padded(x.astype(jnp.bfloat16), 1) for x in (queries.swapaxes(0, 1), *run))
    mixed = _by_head(KERNELS[kernel].call, mesh, len(run.keys))(*inputs, mask)
    return mixed.swapaxes(0, 1)[: len(queries)].astype(queries.dtype)


def _by_head(call: Callable[..., Array], mesh: Mesh, kv_heads: int) -> Callable[..., Array]:
    """The compiler cannot split a kernel over devices, so each is handed its own heads."""
    if mesh.size == 1:
        return call
    outer = jax.sharding.get_abstract_mesh()
    heads = PartitionSpec("tensor" if kv_heads % mesh.shape["tensor"] == 0 else None)
    return jax.shard_map(
        call,
        mesh=outer if outer.manual_axes else mesh,
        in_specs=(heads, heads, heads, PartitionSpec()),
        out_specs=heads,
        axis_names=set(mesh.axis_names) - set(outer.manual_axes),
        check_vma=False,
    )
