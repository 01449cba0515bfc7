"""A policy's two halves: frozen weights, and a trainable tree that is bound to them for each call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from flax.traverse_util import unflatten_dict
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PRNGKeyArray

from models.config import DecoderConfig, LoraConfig
from models.decoder import Decoder
from models.sharding import sharding

Adapter = dict[str, Array]
"""LoRA factors by dotted path, such as `stacks.0.mlp.up_proj.lora_A`."""


class Parameter(NamedTuple):
    path: str
    shape: tuple[int, ...]
    axes: tuple[str, ...]
    trainable: bool


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Backbone:
    frozen: dict[str, Array]
    config: DecoderConfig = field(metadata={"static": True})
    lora: LoraConfig = field(metadata={"static": True})
    mesh: Mesh = field(metadata={"static": True})

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def bind(self, adapter: Adapter) -> Decoder:
        graph, _ = _blueprint(self.config, self.lora)
        flat = {
            tuple(int(part) if part.isdigit() else part for part in path.split(".")): value
            for path, value in (self.frozen | adapter).items()
        }
        return nnx.merge(graph, unflatten_dict(flat))

    def new_adapter(self, key: PRNGKeyArray) -> Adapter:
        """PEFT's start: A uniform within 1/sqrt(inputs) and B zero, so that the model is unchanged."""

        def draw(parameter: Parameter) -> Array:
            if parameter.path.endswith("lora_B"):
                return jnp.zeros(parameter.shape)
            bound = parameter.shape[-1] ** -0.5
            return jnp.asarray(generator.uniform(-bound, bound, parameter.shape), jnp.float32)

        generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        return place(self.config, self.lora, self.mesh, draw, trainable=True)


def parameters(config: DecoderConfig, lora: LoraConfig, trainable: bool) -> Iterator[Parameter]:
    return (parameter for parameter in _blueprint(config, lora)[1] if parameter.trainable == trainable)


def place(
    config: DecoderConfig, lora: LoraConfig, mesh: Mesh, value: Callable[[Parameter], Any], trainable: bool
) -> dict[str, Array]:
    """Make the frozen or the trainable parameters one at a time, each straight on its devices."""
    return {
        parameter.path: jax.device_put(value(parameter), sharding(mesh, parameter.axes, parameter.shape))
        for parameter in parameters(config, lora, trainable)
    }


def file_names(config: DecoderConfig, path: str) -> list[str]:
    """A parameter's tensors in a Hugging Face file: one, or one per layer of its stack."""
    head, *rest = path.split(".")
    if head == "stacks":
        return [f"model.layers.{layer}.{'.'.join(rest[1:])}" for layer in config.stacks[int(rest[0])]]
    return [path if head == "lm_head" else f"model.{path}"]


@cache
def _blueprint(config: DecoderConfig, lora: LoraConfig) -> tuple[Any, list[Parameter]]:
    graph, state = nnx.split(nnx.eval_shape(lambda: Decoder(config, lora)))
    return graph, [
        Parameter(".".join(map(str, path)), leaf.shape, leaf.axes, isinstance(leaf, nnx.LoRAParam))
        for path, leaf in nnx.to_flat_state(state)
    ]
