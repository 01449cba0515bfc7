"""The decoder's shape, read from a Hugging Face `config.json`."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

from models import ModelError


@dataclass(frozen=True)
class LayerConfig:
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int
    rope_theta: float
    window: int | None = None  # a token sees keys fewer than this many positions back
    kv_source: int | None = None  # the earlier layer whose keys and values this one reads


@dataclass(frozen=True)
class DecoderConfig:
    vocab_size: int
    width: int
    layers: tuple[LayerConfig, ...]
    norm_eps: float
    tied_head: bool
    context: int

    @property
    def stacks(self) -> list[range]:
        """Runs of equal layers. Each is stored stacked and compiled once, under a scan."""
        runs = (list(run) for _, run in groupby(range(len(self.layers)), self.layers.__getitem__))
        return [range(run[0], run[-1] + 1) for run in runs]


@dataclass(frozen=True)
class LoraConfig:
    rank: int = 16
    alpha: float = 32.0


def from_hugging_face(raw: dict[str, Any]) -> DecoderConfig:
    if raw.get("model_type") != "llama":
        raise ModelError(f"The architecture {raw.get('model_type')!r} is not supported. Use a Llama model.")
    rope = raw.get("rope_scaling") or raw.get("rope_parameters") or {}
    unsupported = {
        "rope_scaling": rope.get("rope_type", rope.get("type", "default")) != "default",
        "hidden_act": raw.get("hidden_act", "silu") != "silu",
        **{key: raw.get(key) for key in ("attention_bias", "mlp_bias", "quantization_config")},
    }
    if found := [key for key, used in unsupported.items() if used]:
        raise ModelError(f"This model's {' and '.join(found)} is not supported. Use a plain Llama model.")
    try:
        heads = raw["num_attention_heads"]
        layer = LayerConfig(
            heads=heads,
            kv_heads=raw.get("num_key_value_heads") or heads,
            head_size=raw.get("head_dim") or raw["hidden_size"] // heads,
            mlp_width=raw["intermediate_size"],
            rope_theta=float(rope.get("rope_theta", raw.get("rope_theta", 10_000))),
        )
        return DecoderConfig(
            vocab_size=raw["vocab_size"],
            width=raw["hidden_size"],
            layers=(layer,) * raw["num_hidden_layers"],
            norm_eps=raw.get("rms_norm_eps", 1e-6),
            tied_head=raw.get("tie_word_embeddings", False),
            context=raw.get("max_position_embeddings", 2048),
        )
    except KeyError as error:
        raise ModelError(f"The model's config.json lacks {error}. Save or download the model again.") from None
