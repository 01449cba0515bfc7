"""The key-value cache of a tree of tokens, with a slot for each token."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from models.attention import KeysValues
from models.backbone import Backbone


class KVCache(NamedTuple):
    """What the decoder made of each slot of a tree."""

    hidden: Float[Array, "slots D"]  # final states; with upper layers, only those that predict a reply's token
    kv: list[KeysValues]  # per lower stack, [slots, layers, K, d]
    midway: Float[Array, "slots D"] | None = None  # the residual stream that enters the upper layers, if there are any


def empty(backbone: Backbone, slots: int) -> KVCache:
    config = backbone.config
    hidden = jnp.zeros((slots, config.width), backbone.compute)
    return KVCache(hidden, _no_keys(backbone, slots, backbone.compute), jnp.float32(hidden) if config.lenders else None)


def no_cotangents(backbone: Backbone, slots: int) -> list[KeysValues]:
    """For keys and values. They are float32, since those of the system prompt are a sum over the whole batch."""
    return _no_keys(backbone, slots, "float32")


def padded(cache: KVCache, slots: int) -> KVCache:
    """With empty slots after its own, up to so many."""
    return jax.tree.map(lambda x: jnp.pad(x, [(0, slots - len(x))] + [(0, 0)] * (x.ndim - 1)), cache)


def _no_keys(backbone: Backbone, slots: int, dtype: str) -> list[KeysValues]:
    def blank(layers: range) -> KeysValues:
        layer = backbone.config.layers[layers[0]]
        zeros = jnp.zeros((slots, len(layers), layer.kv_heads, layer.head_size), dtype)
        return KeysValues(zeros, zeros)

    return [blank(layers) for layers in backbone.layout.lower_stacks(backbone.config)]
