"""A policy's two halves: frozen weights, and a trainable tree that is bound to them for each call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from flax.traverse_util import unflatten_dict
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PRNGKeyArray

from models.config import DecoderConfig, LoraConfig, Numerics
from models.decoder import Decoder
from models.hardware import has_bfloat16
from models.layers import Plan
from models.sharding import sharding

Adapter = dict[str, Array]
"""The trainable tree by dotted path: LoRA factors such as `stacks.0.mlp.up_proj.lora_A`, or else every weight."""


class Parameter(NamedTuple):
    path: str
    shape: tuple[int, ...]
    axes: tuple[str, ...]

    @property
    def stacked(self) -> bool:
        return self.axes[0] == "layers"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Backbone:
    frozen: dict[str, Any]
    config: DecoderConfig = field(metadata={"static": True})
    lora: LoraConfig | None = field(metadata={"static": True})  # None trains every weight
    mesh: Mesh = field(metadata={"static": True})
    numerics: Numerics = field(default=Numerics("float32"), metadata={"static": True})

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @property
    def trainable(self) -> list[Parameter]:
        return factors(self.config, self.lora) if self.lora else weights(self.config)

    def bind(self, adapter: Adapter) -> Decoder:
        compute = compute_type(self.numerics.dtype, self.mesh.local_devices[0])
        graph, _ = _blueprint(Plan(self.config, self.lora, compute, self.numerics.remat))
        flat = {
            tuple(int(part) if part.isdigit() else part for part in path.split(".")): value
            for path, value in (self.frozen | adapter).items()
        }
        return nnx.merge(graph, unflatten_dict(flat))

    def place(self, value: Callable[[Parameter], Any]) -> Adapter:
        """Make the trainable parameters one at a time, each straight on its devices."""

        def placed(parameter: Parameter) -> Array:
            made, home = value(parameter), sharding(self.mesh, parameter.axes, parameter.shape)
            if isinstance(made, np.ndarray) and not home.is_fully_addressable:
                return jax.make_array_from_callback(made.shape, home, made.__getitem__)
            return jax.device_put(made, home)

        return {parameter.path: placed(parameter) for parameter in self.trainable}

    def homes(self, values: Any) -> Any:
        """Where training's state belongs: what mirrors a trainable parameter beside it, and the rest everywhere."""
        parameters = {parameter.path: parameter for parameter in self.trainable}

        def home(path: Any, value: Any) -> NamedSharding:
            parameter = parameters.get(getattr(path[-1], "key", None)) if path else None  # type: ignore[arg-type]
            if parameter is None or value.shape[-len(parameter.shape) :] != parameter.shape:
                return self.replicated
            return sharding(self.mesh, ("small",) * (value.ndim - len(parameter.shape)) + parameter.axes, value.shape)

        return jax.tree.map_with_path(home, values)

    def settled(self, values: Any) -> Any:
        """Inside a compiled program, send values to their `homes`."""
        return values if self.mesh.size == 1 else jax.lax.with_sharding_constraint(values, self.homes(values))

    def new_adapter(self, key: PRNGKeyArray) -> Adapter:
        """PEFT's start: A uniform within 1/sqrt(inputs) and B zero, so that the model is unchanged."""

        def draw(parameter: Parameter) -> np.ndarray:
            if parameter.path.endswith("lora_B"):
                return np.zeros(parameter.shape, np.float32)
            bound = parameter.shape[-1] ** -0.5
            return generator.uniform(-bound, bound, parameter.shape).astype(np.float32)

        generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        return self.place(draw)


def compute_type(dtype: str, device: Any) -> str:
    """A card that lacks bfloat16 stores it and computes in float32, since float16 overflows in Gemma."""
    return dtype if has_bfloat16(device) else "float32"


def weights(config: DecoderConfig) -> list[Parameter]:
    return _blueprint(Plan(config, None, "float32", False))[1]


def factors(config: DecoderConfig, lora: LoraConfig) -> list[Parameter]:
    return [parameter for parameter in _blueprint(Plan(config, lora, "float32", False))[1] if "rank" in parameter.axes]


def module_names(config: DecoderConfig, path: str) -> list[str]:
    """A parameter's names within transformers' text model: one, or one per layer of its stack."""
    head, *rest = path.split(".")
    if head == "stacks":
        return [f"layers.{layer}.{'.'.join(rest[1:])}" for layer in config.stacks[int(rest[0])]]
    return [path]


@cache
def _blueprint(plan: Plan) -> tuple[Any, list[Parameter]]:
    graph, state = nnx.split(nnx.eval_shape(lambda: Decoder(plan)))
    return graph, [
        Parameter(".".join(map(str, path)), leaf.shape, leaf.axes) for path, leaf in nnx.to_flat_state(state)
    ]
