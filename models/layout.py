"""How one model is laid out and run on each kind of device. A layout changes results by rounding only.

Files, adapters and checkpoints always hold *stacks*: runs of equal layers, with a leading layer axis on each weight.
A CPU and a TPU run them so, under a scan, which keeps compilation short. On a GPU a scan would copy every weight
before using it, and each kernel has a fixed cost. So there a layer has arrays of its own, and projections that share
their input are joined into one product.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from jaxtyping import Array

from models.config import DecoderConfig, LayerConfig

JOINED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}


@dataclass(frozen=True)
class Layout:
    platform: str = "cpu"  # the one that it is made for; any layout runs on a CPU
    single_device: bool = True
    joined: bool = False  # not under tensor sharding, which would cut a joined weight in the wrong places
    bfloat16: bool = True  # whether the device can multiply in that type
    unpacks_once: bool = False  # whether there is room to unpack nf4 weights for a whole sampling call

    @property
    def unrolled(self) -> bool:
        return self.platform == "gpu"

    @property
    def accelerated(self) -> bool:
        return self.platform != "cpu"

    @property
    def tiled(self) -> bool:
        """Whether attention and logits are made in tiles that stay in a CPU's cache."""
        return self.single_device and not self.accelerated

    def stacks(self, config: DecoderConfig) -> list[range]:
        if self.unrolled:
            return [range(layer, layer + 1) for layer in range(len(config.layers))]
        return config.stacks

    def lower_stacks(self, config: DecoderConfig) -> list[range]:
        """Those that make keys and values. They come first."""
        return [layers for layers in self.stacks(config) if config.layers[layers[0]].kv_source is None]

    def locate(self, config: DecoderConfig, layer: int) -> tuple[int, int]:
        """A layer's stack, and its place in it."""
        return next((index, layers.index(layer)) for index, layers in enumerate(self.stacks(config)) if layer in layers)

    def compute_type(self, dtype: str) -> str:
        """A card that lacks bfloat16 stores it and computes in float32, since float16 overflows in Gemma."""
        return dtype if self.bfloat16 else "float32"


STACKED = Layout()


class Place(NamedTuple):
    """Where a layout keeps one layer of a stacked parameter."""

    path: str
    layer: int  # within that array
    row: int  # at which it starts, in a joined weight


def place(config: DecoderConfig, layout: Layout, path: str, layer: int) -> Place:
    head, *rest = path.split(".")
    if head != "stacks" or not layout.unrolled:
        return Place(path, layer, 0)
    number = config.stacks[int(rest[0])][layer]
    names, row = rest[1:], 0
    for joined, parts in JOINED.items():
        if layout.joined and len(names) == 3 and names[1] in parts:
            row = sum(outputs(config.layers[number], joined)[: parts.index(names[1])])
            names[1] = joined
    return Place(".".join([head, str(number), *names]), 0, row)


def outputs(layer: LayerConfig, joined: str) -> list[int]:
    """The sizes of the parts of a joined projection. A layer that borrows keys and values has queries alone."""
    if joined == "gate_up_proj":
        return [layer.mlp_width] * 2
    own = [layer.kv_heads * layer.head_size] * 2 if layer.kv_source is None else []
    return [layer.heads * layer.head_size, *own]


def arranged(config: DecoderConfig, layout: Layout, stacked: Mapping[str, Array]) -> dict[str, Array]:
    """Weights or LoRA factors, from stacks to the layout. It is linear, and its transpose leads back."""
    if not layout.unrolled:
        return dict(stacked)
    found = {path: value for path, value in stacked.items() if not path.startswith("stacks.")}
    parts: dict[str, dict[int, Array]] = {}
    for path in sorted(stacked.keys() - found.keys()):
        for layer, value in enumerate(jnp.unstack(stacked[path])):
            target = place(config, layout, path, layer)
            parts.setdefault(target.path, {})[target.row] = value
    for path, by_row in parts.items():
        in_order = [by_row[row] for row in sorted(by_row)]
        # Each joined projection keeps its own ranks, so their B factors lie along a diagonal.
        joined = block_diag(*in_order) if path.endswith("lora_B") else jnp.concatenate(in_order)
        found[path] = joined[None]
    return found
