"""The decoder. Attribute names and weight layouts are those of Hugging Face files.

It works on a flat list of tokens and leaves to its caller which token sees which: the sampler and the
update lay out their keys and values differently, over the same layers.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from models.attention import KeysValues, rotate
from models.config import DecoderConfig, LayerConfig, LoraConfig

Attend = Callable[[Array, KeysValues, Any, int | None], Array]
"""(queries [T, H, d], these tokens' keys and values [T, K, d], one layer's past, window) -> [T, H, d]."""


def _zeros(kind: type[nnx.Variable] = nnx.Param, /, **axes: int) -> Any:
    """A parameter that knows its logical axes; `models.sharding` maps them to a mesh."""
    return kind(jnp.zeros(tuple(axes.values())), axes=tuple(axes))


def _project(x: Array, weight: Array) -> Array:
    """x @ weight.T. An explicit transpose would be saved, layer by layer, for the backward pass."""
    return jax.lax.dot_general(x, weight, (((x.ndim - 1,), (1,)), ((), ())))


class Linear(nnx.Module):
    def __init__(self, depth: int, lora: LoraConfig, **axes: int) -> None:
        (outputs, rows), (inputs, columns) = axes.items()
        self.weight = _zeros(layers=depth, **axes)
        self.lora_A = _zeros(nnx.LoRAParam, layers=depth, rank=lora.rank, **{inputs: columns})
        self.lora_B = _zeros(nnx.LoRAParam, layers=depth, **{outputs: rows}, rank=lora.rank)
        self.scale = lora.alpha / lora.rank

    def __call__(self, x: Array) -> Array:
        return _project(x, self.weight[...]) + _project(_project(x, self.lora_A[...]) * self.scale, self.lora_B[...])


class Norm(nnx.Module):
    def __init__(self, eps: float, **axes: int) -> None:
        self.weight = _zeros(**axes)
        self.eps = eps

    def __call__(self, x: Array) -> Array:
        return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + self.eps) * self.weight[...]


class Table(nnx.Module):
    def __init__(self, config: DecoderConfig) -> None:
        self.weight = _zeros(vocab=config.vocab_size, embed=config.width)


class Attention(nnx.Module):
    def __init__(self, depth: int, width: int, layer: LayerConfig, lora: LoraConfig) -> None:
        self.layer = layer
        self.q_proj = Linear(depth, lora, heads=layer.heads * layer.head_size, embed=width)
        self.o_proj = Linear(depth, lora, embed=width, heads=layer.heads * layer.head_size)
        if layer.kv_source is None:
            self.k_proj = Linear(depth, lora, kv_heads=layer.kv_heads * layer.head_size, embed=width)
            self.v_proj = Linear(depth, lora, kv_heads=layer.kv_heads * layer.head_size, embed=width)

    def __call__(
        self, x: Array, positions: Array, attend: Attend, past: Any, new: KeysValues | None
    ) -> tuple[Array, KeysValues]:
        layer, by_head = self.layer, (len(x), -1, self.layer.head_size)
        queries = rotate(self.q_proj(x).reshape(by_head), positions, layer.rope_theta)
        if new is None:
            keys = rotate(self.k_proj(x).reshape(by_head), positions, layer.rope_theta)
            new = KeysValues(keys, self.v_proj(x).reshape(by_head))
        with jax.named_scope("attention"):
            mixed = attend(queries * layer.head_size**-0.5, new, past, layer.window)
        return self.o_proj(mixed.reshape(len(x), -1)), new


class Mlp(nnx.Module):
    def __init__(self, depth: int, width: int, layer: LayerConfig, lora: LoraConfig) -> None:
        self.gate_proj = Linear(depth, lora, mlp=layer.mlp_width, embed=width)
        self.up_proj = Linear(depth, lora, mlp=layer.mlp_width, embed=width)
        self.down_proj = Linear(depth, lora, embed=width, mlp=layer.mlp_width)

    def __call__(self, x: Array) -> Array:
        with jax.named_scope("mlp"):
            return self.down_proj(jax.nn.silu(self.gate_proj(x)) * self.up_proj(x))


class Stack(nnx.Module):
    """A run of equal layers, with a leading layer axis on every weight. Call it one slice at a time."""

    def __init__(self, config: DecoderConfig, layers: range, lora: LoraConfig) -> None:
        depth, layer = len(layers), config.layers[layers[0]]
        self.input_layernorm = Norm(config.norm_eps, layers=depth, embed=config.width)
        self.self_attn = Attention(depth, config.width, layer, lora)
        self.post_attention_layernorm = Norm(config.norm_eps, layers=depth, embed=config.width)
        self.mlp = Mlp(depth, config.width, layer, lora)

    def __call__(
        self, x: Array, positions: Array, attend: Attend, past: Any, new: KeysValues | None
    ) -> tuple[Array, KeysValues]:
        mixed, new = self.self_attn(self.input_layernorm(x), positions, attend, past, new)
        x += mixed
        return x + self.mlp(self.post_attention_layernorm(x)), new


class Decoder(nnx.Module):
    def __init__(self, config: DecoderConfig, lora: LoraConfig) -> None:
        self.config = config
        self.embed_tokens = Table(config)
        self.stacks = nnx.List([Stack(config, layers, lora) for layers in config.stacks])
        self.norm = Norm(config.norm_eps, embed=config.width)
        if not config.tied_head:
            self.lm_head = Table(config)

    def __call__(
        self, tokens: Int[Array, "T"], positions: Int[Array, "T"], attend: Attend, past: Sequence[Any]
    ) -> tuple[Float[Array, "T D"], list[KeysValues | None]]:
        """Return the final hidden states, and these tokens' keys and values, [layers, T, K, d] per stack.

        `past` has a pytree per stack, with a leading layer axis. Stacks that read another layer's keys and
        values have None there, and in the result.
        """

        def run(borrowed: Any, x: Array, sliced: tuple[Any, Any]) -> tuple[Array, KeysValues | None]:
            layer, own_past = sliced
            x, new = layer(x, positions, attend, *(borrowed or (own_past, None)))
            return x, None if borrowed else new

        x = self.embed_tokens.weight[...][tokens]
        written: list[KeysValues | None] = []
        for stack, stack_past in zip(self.stacks, past, strict=True):
            borrowed = self._borrow(stack.self_attn.layer.kv_source, past, written)
            x, new = jax.lax.scan(partial(run, borrowed), x, (stack, stack_past))
            written.append(new)
        return self.norm(x), written

    def _borrow(self, source: int | None, past: Sequence[Any], written: Sequence[Any]) -> Any:
        for index, layers in enumerate(self.config.stacks):
            if source is not None and source in layers:
                offset = source - layers[0]
                return jax.tree.map(lambda x, at=offset: x[at], (past[index], written[index]))
        return None

    def logits(self, hidden: Float[Array, "... D"]) -> Float[Array, "... V"]:
        return _project(hidden, self._head())

    def option_logits(self, hidden: Float[Array, "... D"], options: Int[Array, "... E"]) -> Array:
        """The logits of a few tokens per position, without touching the rest of the vocabulary."""
        return (self._head()[options] * hidden[..., None, :]).sum(-1)

    def _head(self) -> Float[Array, "V D"]:
        return (self.embed_tokens if self.config.tied_head else self.lm_head).weight[...]
