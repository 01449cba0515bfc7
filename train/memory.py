"""An estimate of a step's peak memory on one device, by part."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from jaxrl_games.logprobs import MOST_GATHERED, VOCABULARY_CHUNK
from jaxrl_games.spreading import Spread, cache_bytes
from models import loading, tiles
from models.backbone import factors, weights
from models.config import DecoderConfig, LayerConfig, LoraConfig, Numerics
from models.hardware import Hardware
from models.layout import Layout
from models.sharding import Shape

WORD = 4  # bytes in a float32 or an int32
IN_FLIGHT = 4  # the layer that is being pulled back holds about this many times what it saved
Parts = dict[str, int]


class Load(NamedTuple):
    """A step's batch at its largest."""

    rules: int  # tokens
    prompt: int
    reply: int
    options: int  # that are recorded with each token
    groups: int
    size: int
    waves: int  # of episodes
    samples: bool  # false for SFT
    pool: int  # copies of the trained weights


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
        phases = [self.update(load, micro_batch, wave_rows), self.sampler(load, micro_batch, wave_rows)]
        return max(phases[: 1 + load.samples], key=lambda parts: sum(parts.values()))

    def sampler(self, load: Load, micro_batch: int, wave_rows: int) -> Parts:
        spread = Spread.of(load.groups, load.size, self.shape.data, wave_rows)
        prompts, replies = load.rules + spread.units * load.prompt, spread.rows * load.reply
        slots = 2 * (prompts + replies) + self._keeps(load, wave_rows) * (prompts + replies)
        return {
            "frozen weights": self._frozen,
            "trained weights and optimiser": self._trained * (4 + load.pool),
            "sampled replies": 2 * self._records(load),
            "keys, values and states": slots * self._slot,
            "activations": self._scores(load, micro_batch) + 2 * self._context(load) + self._unpacked,
            "logits": 3 * spread.rows * self._logits + self._head,
        }

    def update(self, load: Load, micro_batch: int, wave_rows: int) -> Parts:
        """Trained weights: four copies come in (themselves, the reference, two moments), three go out, and three
        gradients are added up. Stores: the wave's own and its cotangents, beside the sampler's if that was kept."""
        spread = Spread.of_update(load.groups, load.size, self.shape.data, wave_rows)
        replies = spread.rows * load.reply
        slots = (load.rules + spread.units * load.prompt + replies) * (2 + self._keeps(load, wave_rows))
        per_token = [self._saved(layer) for layer in self.config.layers]
        saved = len(per_token) * self.config.width if self.numerics.remat else sum(per_token)
        saved += IN_FLIGHT * max(per_token)
        gathered = min(replies * load.options * self.config.width, MOST_GATHERED) * load.samples
        passes = 2 * self._scores(load, micro_batch) + 3 * self._context(load) + self._unpacked
        return {
            "frozen weights": self._frozen,
            "trained weights and optimiser": self._trained * (10 + 2 * load.pool),
            "sampled replies": 2 * self._records(load),
            "keys, values and states": slots * self._slot + 2 * replies * self.config.width * WORD,
            "activations": micro_batch * saved * WORD + passes,
            "logits": 3 * VOCABULARY_CHUNK * self._logits + self._head + gathered * WORD,
        }

    def _keeps(self, load: Load, wave_rows: int) -> bool:
        return load.size > 1 and Spread.shares_store(load.groups, load.size, self.shape.data, wave_rows)

    def _records(self, load: Load) -> int:
        rows = math.ceil(load.groups * load.size / self.shape.data)
        return load.waves * rows * (load.reply * (load.options + 5) + load.prompt // load.size) * WORD

    def _saved(self, layer: LayerConfig) -> int:
        """Values that one token leaves in one layer for the backward pass."""
        split = 2 * layer.mlp_width + 2 * (layer.heads + layer.kv_heads) * layer.head_size
        return (2 + self.config.family.output_norms) * self.config.width + split // self.shape.tensor

    def _scores(self, load: Load, micro_batch: int) -> int:
        keys = load.rules + load.prompt + load.reply + micro_batch
        tiled = self.hardware.platform == "cpu" and self.hardware.devices == 1
        pairs = min(micro_batch * keys, tiles.QUERIES * tiles.WORTHWHILE if tiled else micro_batch * keys)
        return 2 * self.config.layers[0].heads * pairs * WORD // self.shape.tensor

    def _context(self, load: Load) -> int:
        return (load.rules + load.prompt + load.reply) * cache_bytes(self.config, "float32", self.shape.tensor)

    @cached_property
    def _slot(self) -> int:
        return cache_bytes(self.config, "float32", self.shape.tensor) + self.config.width * WORD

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
        widest = max(layer.mlp_width for layer in self.config.layers)
        return 3 * widest * self.config.width * WORD // self.shape.tensor
