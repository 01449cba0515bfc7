"""The decoder's layers. Attribute names and weight layouts are those of Hugging Face files."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array

from models.attention import KEPT, KeysValues, rotate
from models.config import DecoderConfig, LayerConfig, LoraConfig
from models.packing import unpack

Attend = Callable[[Array, KeysValues, Any, int | None], Array]
"""(queries [T, H, d], these tokens' keys and values [T, K, d], one layer's past, window) -> [T, H, d]."""

FEW_ROWS = 32
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"silu": jax.nn.silu, "gelu_pytorch_tanh": jax.nn.gelu}


class Plan(NamedTuple):
    config: DecoderConfig
    lora: LoraConfig | None
    compute: str  # the type in which inputs meet weights
    remat: bool


def zeros(kind: type[nnx.Variable] = nnx.Param, /, **axes: int) -> Any:
    """A parameter that knows its logical axes; `models.sharding` maps them to a mesh."""
    return kind(jnp.zeros(tuple(axes.values())), axes=tuple(axes))


def project(x: Array, weight: Array, compute: str = "float32", result: str | None = None) -> Array:
    """x @ weight.T, in float32. An explicit transpose would be saved, layer by layer, for the backward pass."""
    if x.ndim == 2 and len(x) <= FEW_ROWS < min(weight.shape) and jax.default_backend() == "cpu":
        # A CPU's kernel repacks its right operand, so that should be the small one. XLA would turn it back if it could.
        columns = jax.lax.optimization_barrier(x.astype(compute).T)
        product = jnp.dot(weight.astype(compute), columns, preferred_element_type=result)
        return jax.lax.optimization_barrier(product).T.astype(jnp.float32)
    axes = ((x.ndim - 1,), (1,)), ((), ())
    product = jax.lax.dot_general(x.astype(compute), weight.astype(compute), axes, preferred_element_type=result)
    return product.astype(jnp.float32)


def normalise(x: Array, eps: float) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + eps)


class Linear(nnx.Module):
    def __init__(self, plan: Plan, adapted: bool = True, **axes: int) -> None:
        self.weight = zeros(**axes)
        self.compute, self.lora = plan.compute, plan.lora if adapted else None
        if self.lora:
            (_, depth), (outputs, rows), (inputs, columns) = axes.items()
            self.lora_A = zeros(nnx.LoRAParam, layers=depth, rank=self.lora.rank, **{inputs: columns})
            self.lora_B = zeros(nnx.LoRAParam, layers=depth, **{outputs: rows}, rank=self.lora.rank)

    def __call__(self, x: Array) -> Array:
        y = project(x, unpack(self.weight.get_value()), self.compute)
        if self.lora:
            y += project(checkpoint_name(project(x, self.lora_A[...]) * self.lora.scale, KEPT), self.lora_B[...])
        return checkpoint_name(y, KEPT)


class Norm(nnx.Module):
    def __init__(self, plan: Plan, **axes: int) -> None:
        self.weight = zeros(**axes)
        self.eps, self.offset = plan.config.norm_eps, plan.config.family.norm_offset

    def __call__(self, x: Array) -> Array:
        return normalise(x, self.eps) * (self.weight[...] + self.offset if self.offset else self.weight[...])


class Attention(nnx.Module):
    def __init__(self, plan: Plan, depth: int, layer: LayerConfig) -> None:
        self.config, self.layer = plan.config, layer
        width, size, normed = plan.config.width, layer.head_size, plan.config.family.head_norms
        self.q_proj = Linear(plan, layers=depth, heads=layer.heads * size, embed=width)
        self.o_proj = Linear(plan, layers=depth, embed=width, heads=layer.heads * size)
        if normed:
            self.q_norm = Norm(plan, layers=depth, small=size)
        if layer.kv_source is None:
            self.k_proj = Linear(plan, layers=depth, kv_heads=layer.kv_heads * size, embed=width)
            self.v_proj = Linear(plan, layers=depth, kv_heads=layer.kv_heads * size, embed=width)
            if normed:
                self.k_norm = Norm(plan, layers=depth, small=size)

    def __call__(
        self, x: Array, positions: Array, attend: Attend, past: Any, new: KeysValues | None
    ) -> tuple[Array, KeysValues]:
        layer, family, by_head = self.layer, self.config.family, (len(x), -1, self.layer.head_size)
        queries = self.q_proj(x).reshape(by_head)
        queries = rotate(self.q_norm(queries) if family.head_norms else queries, positions, layer.frequencies)
        if new is None:
            keys = self.k_proj(x).reshape(by_head)
            keys = rotate(self.k_norm(keys) if family.head_norms else keys, positions, layer.frequencies)
            values = self.v_proj(x).reshape(by_head)
            new = KeysValues(keys, normalise(values, self.config.norm_eps) if family.value_norm else values)
        with jax.named_scope("attention"):
            mixed = attend(queries * layer.query_scale, new, past, layer.window)
        return self.o_proj(mixed.reshape(len(x), -1)), new


class Mlp(nnx.Module):
    def __init__(self, plan: Plan, depth: int, layer: LayerConfig) -> None:
        self.activation, width = plan.config.family.activation, plan.config.width
        self.gate_proj = Linear(plan, layers=depth, mlp=layer.mlp_width, embed=width)
        self.up_proj = Linear(plan, layers=depth, mlp=layer.mlp_width, embed=width)
        self.down_proj = Linear(plan, layers=depth, embed=width, mlp=layer.mlp_width)

    def __call__(self, x: Array) -> Array:
        with jax.named_scope("mlp"):
            return self.down_proj(ACTIVATIONS[self.activation](self.gate_proj(x)) * self.up_proj(x))


class Stack(nnx.Module):
    """A run of equal layers, with a leading layer axis on every weight. Call it one slice at a time."""

    def __init__(self, plan: Plan, layers: range) -> None:
        config, depth = plan.config, len(layers)
        self.family, width, extra = config.family, config.width, config.layer_input_width
        self.input_layernorm = Norm(plan, layers=depth, embed=width)
        self.self_attn = Attention(plan, depth, config.layers[layers[0]])
        self.post_attention_layernorm = Norm(plan, layers=depth, embed=width)
        self.mlp = Mlp(plan, depth, config.layers[layers[0]])
        if self.family.output_norms:
            self.pre_feedforward_layernorm = Norm(plan, layers=depth, embed=width)
            self.post_feedforward_layernorm = Norm(plan, layers=depth, embed=width)
        if extra:
            self.per_layer_input_gate = Linear(plan, adapted=False, layers=depth, small=extra, embed=width)
            self.per_layer_projection = Linear(plan, adapted=False, layers=depth, embed=width, small=extra)
            self.post_per_layer_input_norm = Norm(plan, layers=depth, embed=width)
        if self.family.layer_scalar:
            self.layer_scalar = zeros(layers=depth, small=1)

    def __call__(
        self, x: Array, extra: Array | None, positions: Array, attend: Attend, past: Any, new: KeysValues | None
    ) -> tuple[Array, KeysValues]:
        mixed, new = self.self_attn(self.input_layernorm(x), positions, attend, past, new)
        if self.family.output_norms:
            x += self.post_attention_layernorm(mixed)
            x += self.post_feedforward_layernorm(self.mlp(self.pre_feedforward_layernorm(x)))
        else:
            x += mixed
            x += self.mlp(self.post_attention_layernorm(x))
        if extra is not None:
            gate = ACTIVATIONS[self.family.activation](self.per_layer_input_gate(x))
            x += self.post_per_layer_input_norm(self.per_layer_projection(gate * extra))
        return x * self.layer_scalar[...] if self.family.layer_scalar else x, new
