"""The one decoder.

It works on a flat list of tokens and leaves to its caller which token sees which: the sampler and the
update lay out their keys and values differently, over the same layers.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from models.attention import KEPT, KeysValues
from models.layers import Attend, Linear, Norm, Plan, Stack, project, zeros
from models.packing import unpack


class Table(nnx.Module):
    def __init__(self, **axes: int) -> None:
        self.weight = zeros(**axes)

    def rows(self, tokens: Array) -> Array:
        return unpack(jax.tree.map(lambda whole: whole[tokens], self.weight.get_value())).astype(jnp.float32)


class Decoder(nnx.Module):
    def __init__(self, plan: Plan) -> None:
        self.config, self.compute, self.remat = (config := plan.config), plan.compute, plan.remat
        self.embed_tokens = Table(vocab=config.vocab_size, embed=config.width)
        self.stacks = nnx.List([Stack(plan, layers) for layers in config.stacks])
        self.norm = Norm(plan, embed=config.width)
        if not config.tied_head:
            self.lm_head = Table(vocab=config.vocab_size, embed=config.width)
        if extra := config.layer_input_width * len(config.layers):
            self.embed_tokens_per_layer = Table(vocab=config.vocab_size, embed=extra)
            self.per_layer_model_projection = Linear(plan, adapted=False, mlp=extra, embed=config.width)
            self.per_layer_projection_norm = Norm(plan, small=config.layer_input_width)

    def __call__(
        self, tokens: Int[Array, "T"], positions: Int[Array, "T"], attend: Attend, past: Sequence[Any]
    ) -> tuple[Float[Array, "T D"], list[KeysValues | None]]:
        """Return the final hidden states, and these tokens' keys and values, [layers, T, K, d] per stack.

        `past` has a pytree per stack, with a leading layer axis. Stacks that read another layer's keys and
        values have None there, and in the result.
        """

        def run(borrowed: Any, x: Array, sliced: tuple[Any, Any, Any]) -> tuple[Array, KeysValues | None]:
            layer, extra, own_past = sliced
            x, new = layer(x, extra, positions, attend, *(borrowed or (own_past, None)))
            return x, None if borrowed else new

        x = self.embed_tokens.rows(tokens)
        if self.config.family.scaled_embeddings:
            x *= self._root(self.config.width)
        extras = self._layer_inputs(tokens, x)
        # Scores, unpacked weights and whatever needs no product cost less to make again than to store.
        kept = None if self.remat else jax.checkpoint_policies.save_only_these_names(KEPT)
        step = jax.checkpoint(run, prevent_cse=False, policy=kept)
        written: list[KeysValues | None] = []
        for stack, extra, stack_past in zip(self.stacks, extras, past, strict=True):
            borrowed = self._borrow(stack.self_attn.layer.kv_source, past, written)
            x, new = jax.lax.scan(partial(step, borrowed), x, (stack, extra, stack_past))
            written.append(new)
        return self.norm(x), written

    def _root(self, size: int) -> float:
        """An embedding's scale. Gemma was trained with it rounded to the type of the weights."""
        return float(np.array(size**0.5, jnp.dtype(self.compute)))

    def _layer_inputs(self, tokens: Array, embedded: Array) -> Sequence[Array | None]:
        """Per stack, [layers, T, width]: the extra embedding that Gemma 4 gives each layer."""
        config, width = self.config, self.config.layer_input_width
        if not width:
            return [None] * len(config.stacks)
        by_layer = len(tokens), len(config.layers), width
        projected = self.per_layer_model_projection(embedded).reshape(by_layer) * config.width**-0.5
        own = self.embed_tokens_per_layer.rows(tokens).reshape(by_layer) * self._root(width)
        both = ((self.per_layer_projection_norm(projected) + own) * 2**-0.5).swapaxes(0, 1)
        return jnp.split(both, [layers.start for layers in config.stacks[1:]])

    def _borrow(self, source: int | None, past: Sequence[Any], written: Sequence[Any]) -> Any:
        for index, layers in enumerate(self.config.stacks):
            if source is not None and source in layers:
                offset = source - layers[0]
                return jax.tree.map(lambda x, at=offset: x[at], (past[index], written[index]))
        return None

    def logits(self, hidden: Float[Array, "... D"]) -> Float[Array, "... V"]:
        return self._logits(hidden, self._head().weight.get_value())

    def map_logits(self, summarise: Callable[[Array, Array], Array], hidden: Array, tiles: int) -> Array:
        """`summarise(logits, first token)` for each of so many equal tiles of the vocabulary, stacked. The backward
        pass makes the logits again."""

        @partial(jax.checkpoint, prevent_cse=False)
        def one(tile: tuple[Any, Array]) -> Array:
            return summarise(self._logits(hidden, tile[0]), tile[1])

        head, size = self._head().weight.get_value(), self.config.vocab_size // tiles
        if tiles == 1:
            return one((head, jnp.int32(0)))[None]
        return jax.lax.map(one, (jax.tree.map(lambda x: x.reshape(tiles, size, -1), head), size * jnp.arange(tiles)))

    def _logits(self, hidden: Array, rows: Any) -> Array:
        return self._cap(project(hidden, unpack(rows), self.compute, result="float32"))

    def option_logits(self, hidden: Float[Array, "... D"], options: Int[Array, "... E"]) -> Array:
        """The logits of a few tokens per position, rounded as `logits` are, without the rest of the vocabulary."""
        rows, hidden = (x.astype(self.compute).astype(jnp.float32) for x in (self._head().rows(options), hidden))
        return self._cap((rows * hidden[..., None, :]).sum(-1))

    def _head(self) -> Table:
        return self.embed_tokens if self.config.tied_head else self.lm_head

    def _cap(self, logits: Array) -> Array:
        cap = self.config.logit_cap
        return cap * jnp.tanh(logits / cap) if cap else logits
