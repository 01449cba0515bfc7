"""A policy's two halves: frozen weights, and a trainable tree that is bound to them for each call."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx
from flax.traverse_util import unflatten_dict
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PRNGKeyArray, PyTree

from models.config import DecoderConfig, LoraConfig, Numerics
from models.decoder import Decoder
from models.layers import Plan
from models.layout import STACKED, Layout, arranged
from models.packing import Packed, unpack
from models.sharding import sharding

Adapter = dict[str, Array]
"""The trainable tree by dotted path: LoRA factors such as `stacks.0.mlp.up_proj.lora_A`, or else every weight."""

Arranged = dict[str, Array]
"""The same, by the paths of a layout."""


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
    frozen: dict[str, Array | Packed]  # by the paths of the layout
    config: DecoderConfig = field(metadata={"static": True})
    lora: LoraConfig | None = field(metadata={"static": True})  # None trains every weight
    mesh: Mesh = field(metadata={"static": True})
    numerics: Numerics = field(default=Numerics("float32"), metadata={"static": True})
    layout: Layout = field(default=STACKED, metadata={"static": True})

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @property
    def trainable(self) -> list[Parameter]:
        return factors(self.config, self.lora) if self.lora else weights(self.config)

    @property
    def compute(self) -> str:
        return self.layout.compute_type(self.numerics.dtype)

    def bind(self, adapter: Adapter) -> Decoder:
        return self.decoder(self.arranged(adapter))

    def arranged(self, adapter: Adapter) -> Arranged:
        """The trainable tree as the decoder reads it. Arrange it before a loop, not inside."""
        if not self.layout.unrolled:
            return adapter
        found = arranged(self.config, self.layout, adapter)
        return {path: value.astype(self.compute) if value.ndim == 3 else value for path, value in found.items()}

    def restacked(self, values: Arranged, parameters: list[Parameter]) -> Adapter:
        """Arranged float32 values of these parameters, or their gradients, as stacks again."""
        if not self.layout.unrolled:
            return values
        shapes = {each.path: jax.ShapeDtypeStruct(each.shape, np.float32) for each in parameters}
        return jax.linear_transpose(partial(arranged, self.config, self.layout), shapes)(values)[0]

    def decoder(self, trainable: Arranged) -> Decoder:
        graph, _ = _blueprint(Plan(self.config, self.lora, self.compute, self.numerics.remat, self.layout))
        flat = {
            tuple(int(part) if part.isdigit() else part for part in path.split(".")): value
            for path, value in (self.frozen | trainable).items()
        }
        return nnx.merge(graph, unflatten_dict(flat))

    def for_sampling(self) -> "Backbone":
        """With nf4 weights unpacked, if there is room. Otherwise every token would unpack them again."""
        if not self.layout.unpacks_once:
            return self
        frozen: dict[str, Array | Packed] = {
            path: unpack(weight).astype(self.compute) if isinstance(weight, Packed) else weight
            for path, weight in self.frozen.items()
        }
        return replace(self, frozen=frozen)

    def place(self, value: Callable[[Parameter], Array | np.ndarray]) -> Adapter:
        """Make the trainable parameters one at a time, each straight on its devices."""

        def placed(parameter: Parameter) -> Array:
            made, home = value(parameter), sharding(self.mesh, parameter.axes, parameter.shape)
            if isinstance(made, np.ndarray) and not home.is_fully_addressable:
                return jax.make_array_from_callback(made.shape, home, made.__getitem__)
            return jax.device_put(made, home)

        return {parameter.path: placed(parameter) for parameter in self.trainable}

    def shardings(self, values: PyTree[Array]) -> PyTree[NamedSharding]:
        """Where training's state belongs: what mirrors a trainable parameter beside it, and the rest everywhere."""
        parameters = {parameter.path: parameter for parameter in self.trainable}

        def home(path: jax.tree_util.KeyPath, value: Array) -> NamedSharding:
            parameter = parameters.get(getattr(path[-1], "key", None)) if path else None  # type: ignore[arg-type]
            if parameter is None or value.shape[-len(parameter.shape) :] != parameter.shape:
                return self.replicated
            return sharding(self.mesh, ("small",) * (value.ndim - len(parameter.shape)) + parameter.axes, value.shape)

        return jax.tree.map_with_path(home, values)

    def with_sharding_constraint(self, values: PyTree[Array]) -> PyTree[Array]:
        """Inside a compiled program, send values to their `shardings`."""
        return values if self.mesh.size == 1 else jax.lax.with_sharding_constraint(values, self.shardings(values))

    def new_adapter(self, key: PRNGKeyArray) -> Adapter:
        """PEFT's start: A uniform within 1/sqrt(inputs) and B zero, so that the model is unchanged."""

        def draw(parameter: Parameter) -> np.ndarray:
            if parameter.path.endswith("lora_B"):
                return np.zeros(parameter.shape, np.float32)
            bound = parameter.shape[-1] ** -0.5
            return generator.uniform(-bound, bound, parameter.shape).astype(np.float32)

        generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        return self.place(draw)


def weights(config: DecoderConfig, layout: Layout = STACKED) -> list[Parameter]:
    return _blueprint(Plan(config, None, layout=layout))[1]


def factors(config: DecoderConfig, lora: LoraConfig) -> list[Parameter]:
    return [parameter for parameter in _blueprint(Plan(config, lora))[1] if "rank" in parameter.axes]


def module_names(config: DecoderConfig, path: str) -> list[str]:
    """A parameter's names within transformers' text model: one, or one per layer of its stack."""
    head, *rest = path.split(".")
    if head == "stacks":
        return [f"layers.{layer}.{'.'.join(rest[1:])}" for layer in config.stacks[int(rest[0])]]
    return [path]


@cache
def _blueprint(plan: Plan) -> tuple[nnx.GraphDef[Decoder], list[Parameter]]:
    graph, state = nnx.split(nnx.eval_shape(lambda: Decoder(plan)))
    return graph, [
        Parameter(".".join(map(str, path)), leaf.shape, leaf.axes) for path, leaf in nnx.to_flat_state(state)
    ]
