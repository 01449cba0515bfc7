"""An estimate of a step's peak memory on one device, by part."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp

from jaxrl_games.generation import logprobs
from jaxrl_games.generation.data_parallel import BatchPartition, cache_bytes
from jaxrl_games.generation.generator import Generator
from jaxrl_games.generation.logprobs import MOST_GATHERED
from jaxrl_games.generation.micro_batches import micro_batch_size, upper_sizes
from models import loading, tiles
from models.backbone import factors, weights
from models.config import DecoderConfig, LayerConfig, LoraConfig, Numerics
from models.hardware import Hardware
from models.kernels import QUERY_BLOCK, in_blocks
from models.layout import Layout
from models.sharding import Shape

WORD = 4  # bytes in a float32 or an int32
IN_FLIGHT = 4  # the layer that is being pulled back holds about this many times what it saved; forwards, half
Parts = dict[str, int]


class Load(NamedTuple):
    """A step's batch at its largest."""

    system: int  # tokens
    prompt: int
    reply: int
    options: int  # that are recorded with each token
    groups: int
    size: int = 1
    waves: int = 1  # of episodes
    samples: bool = True  # false for SFT
    pool: int = 0  # copies of the trained weights

    @classmethod
    def of(cls, generator: Generator, groups: int) -> "Load":
        tables = generator.automaton.tables
        options = tables.token.shape[1] + tables.hints.shape[1]
        return cls(len(generator.system_ids), generator.room, tables.longest, options, groups)


@dataclass(frozen=True)
class Footprint:
    config: DecoderConfig
    lora: LoraConfig | None
    numerics: Numerics
    shape: Shape
    hardware: Hardware

    @cached_property
    def layout(self) -> Layout:
        return loading.layout_for(self.config, self.numerics, self.shape, self.hardware)

    def peak(self, load: Load, micro_batch: int, wave_rows: int) -> Parts:
        """That of the sampler or of the update, whichever is higher."""
        phases = [self.update, self.sampler] if load.samples else [self.update]
        return max((phase(load, micro_batch, wave_rows) for phase in phases), key=lambda parts: sum(parts.values()))

    def sampler(self, load: Load, micro_batch: int, wave_rows: int) -> Parts:
        partition = BatchPartition.of(load.groups, load.size, self.shape.data, wave_rows)
        prompts = load.system + partition.units * load.prompt
        replies = partition.rows * load.reply
        caches = 1 if self.layout.unrolled else 2  # a scan works on a copy
        slots = 2 * prompts + caches * replies + self._keeps(load, wave_rows) * (prompts + replies)
        tokens = micro_batch_size(self.layout, prompts, micro_batch)
        in_a_layer = IN_FLIGHT // 2 * tokens * max(map(self._saved, self.config.layers))
        unpacked = loading.unpacked_bytes(self.config, self._compute, self.shape) * self.layout.unpacks_once
        return {
            "frozen weights": self._frozen + unpacked,
            "trained weights and optimiser": self._trained * (4 + load.pool) + self._arranged,
            "sampled replies": 2 * self._records(load),
            "keys, values and states": slots * self._slot,
            "activations": in_a_layer + self._scores(load, tokens) + 2 * self._context(load) + self._unpacked,
            "logits": 3 * partition.rows * self._logits + self._head,
        }

    def update(self, load: Load, micro_batch: int, wave_rows: int) -> Parts:
        """Trained weights: four copies come in (themselves, the reference, two moments), three go out, and three
        gradients are added up. Caches: the wave's own and its cotangents, beside the sampler's if that was kept."""
        partition = BatchPartition.of_update(load.groups, load.size, self.shape.data, wave_rows)
        replies = partition.rows * load.reply
        slots = load.system + partition.units * load.prompt + replies
        caches = slots * (self._slot * (1 + self._keeps(load, wave_rows)) + self._slot_in("float32"))

        lower = [layer for layer in self.config.layers if layer.kv_source is None]
        upper = [layer for layer in self.config.layers if layer.kv_source is not None]
        activations = self._backward(load, lower, micro_batch_size(self.layout, slots, micro_batch))
        if upper:
            tokens = math.prod(upper_sizes(self.layout, partition.units, replies // partition.units, micro_batch))
            activations = max(activations, self._backward(load, upper, tokens))

        positions, _ = logprobs.tile(
            replace(self.layout, single_device=False), self.config.vocab_size, replies, micro_batch
        )
        gathered = min(replies * load.options * self.config.width, MOST_GATHERED) * load.samples
        logits = 3 * positions * self._logits + self._head + gathered * WORD
        if self.layout.unrolled:  # a GPU's compiler reuses the activations' memory for the logits
            passing = {"activations or logits, whichever take more": max(activations, logits)}
        else:
            passing = {"activations": activations, "logits": logits}
        return {
            "frozen weights": self._frozen,
            "trained weights and optimiser": self._trained * (10 + 2 * load.pool) + self._arranged,
            "sampled replies": 2 * self._records(load),
            "keys, values and states": caches + 2 * replies * self.config.width * WORD,
            **passing,
        }

    def _backward(self, load: Load, layers: list[LayerConfig], tokens: int) -> int:
        """Pulling one micro-batch back through these layers."""
        per_token = [self._saved(layer) for layer in layers]
        inputs = len(layers) * self.config.width * WORD
        saved = inputs + (0 if self.numerics.remat else sum(per_token)) + IN_FLIGHT * max(per_token)
        return tokens * saved + 2 * self._scores(load, tokens) + 3 * self._context(load) + self._unpacked

    def _keeps(self, load: Load, wave_rows: int) -> bool:
        return load.size > 1 and BatchPartition.shares_cache(load.groups, load.size, self.shape.data, wave_rows)

    def _records(self, load: Load) -> int:
        rows = math.ceil(load.groups * load.size / self.shape.data)
        return load.waves * rows * (load.reply * (load.options + 5) + load.prompt // load.size) * WORD

    def _saved(self, layer: LayerConfig) -> int:
        """Bytes of products that one token leaves in one layer for the backward pass."""
        split = 2 * layer.mlp_width + 2 * (layer.heads + layer.kv_heads) * layer.head_size
        values = (1 + self.config.family.output_norms) * self.config.width + split // self.shape.tensor
        return values * self._value

    def _scores(self, load: Load, tokens: int) -> int:
        path = load.system + load.prompt + load.reply
        pairs = tokens * (path + (QUERY_BLOCK if in_blocks(self.layout, tokens) else tokens))
        if self.layout.tiled:
            pairs = min(pairs, tiles.QUERIES * tiles.WORTHWHILE)
        return 2 * self.config.layers[0].heads * pairs * WORD // self.shape.tensor

    def _context(self, load: Load) -> int:
        return (load.system + load.prompt + load.reply) * cache_bytes(self.config, self._compute, self.shape.tensor)

    def _slot_in(self, dtype: str) -> int:
        """One token's keys and values, its final state, and the one that enters the upper layers."""
        states = self.config.width * (jnp.dtype(dtype).itemsize + WORD * bool(self.config.lenders))
        return cache_bytes(self.config, dtype, self.shape.tensor) + states

    @property
    def _slot(self) -> int:
        return self._slot_in(self._compute)

    @property
    def _value(self) -> int:
        """The bytes of one that goes into a product. A CPU widens it first."""
        return jnp.dtype(self._compute).itemsize if self.layout.accelerated else WORD

    @property
    def _compute(self) -> str:
        return self.layout.compute_type(self.numerics.dtype)

    @property
    def _arranged(self) -> int:
        """The copy of the trained weights that a layout of single layers reads."""
        return self._trained * self.layout.unrolled

    @cached_property
    def _frozen(self) -> int:
        return loading.weight_bytes(self.config, self.numerics, self.shape) if self.lora else 0

    @cached_property
    def _trained(self) -> int:
        parameters = factors(self.config, self.lora) if self.lora else weights(self.config)
        return sum(loading.share(self.shape, each.axes, each.shape) for each in parameters) * WORD

    @property
    def _logits(self) -> int:
        return self.config.vocab_size * WORD // self.shape.tensor

    @property
    def _widens(self) -> bool:
        """Whether stored weights become float32 before they are multiplied."""
        return self.numerics.dtype != "float32" and (self.hardware.platform == "cpu" or not self.hardware.bfloat16)

    @property
    def _head(self) -> int:
        return self._widens * self.config.width * self._logits

    @property
    def _unpacked(self) -> int:
        if self.layout.unrolled and self.numerics.quantize == "none" and not self._widens:
            return 0
        widest = max(layer.mlp_width for layer in self.config.layers)
        return 3 * widest * self.config.width * self._value // self.shape.tensor
