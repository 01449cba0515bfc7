"""Writing a standalone model: every tensor of the base, used or not, with the trained ones replaced."""

import json
from collections.abc import Iterator
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from safetensors.numpy import save_file

from models import textfiles
from models.adapters import update
from models.backbone import Adapter, Backbone, weights
from models.sources import CONFIG, GENERATION, INDEX, Files, Source

SHARD_BYTES = 2 * 10**9
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")  # vLLM wants them for a multimodal model


def write(folder: Path, source: Source, backbone: Backbone, adapter: Adapter, dtype: str, stop_ids: list[int]) -> None:
    homes: dict[str, str] = {}
    size = 0
    for number, shard in enumerate(_shards(_tensors(source, backbone, adapter, dtype)), 1):
        name = f"model-{number:05}.safetensors"
        save_file(shard, folder / name, metadata={"format": "pt"})
        homes |= dict.fromkeys(shard, name)
        size += sum(tensor.nbytes for tensor in shard.values())
    changes: dict[str, object] = {"dtype": dtype} if source.folder else {"dtype": dtype, "eos_token_id": stop_ids}
    config = {key: value for key, value in source.raw.items() if key != "torch_dtype"} | changes
    if "text_config" in config:
        config["text_config"] = source.raw["text_config"] | changes
    index = {"metadata": {"total_size": size}, "weight_map": homes}
    for name, content in {CONFIG: config, INDEX: index, GENERATION: {"eos_token_id": stop_ids}}.items():
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")
    for name in (GENERATION, *PROCESSOR_FILES):
        if source.folder and (source.folder / name).exists():
            (folder / name).write_text(textfiles.read(source.folder / name), "utf-8")  # transformers refuses a BOM


def is_intact(folder: Path, source: Source, backbone: Backbone, adapter: Adapter, dtype: str) -> bool:
    """Whether the files read back bit for bit. Logits cannot show that where rounding moves them anyway."""
    written = Files(folder.name, folder)
    return written.config == source.config and all(
        np.array_equal(written.whole(name), value) for name, value in _tensors(source, backbone, adapter, dtype)
    )


def stored_type(source: Source) -> str:
    return source.rows(f"{source.prefix}embed_tokens.weight", 0, 1).dtype.name


def _tensors(source: Source, backbone: Backbone, adapter: Adapter, dtype: str) -> Iterator[tuple[str, np.ndarray]]:
    ours = {
        name: (parameter, layer)
        for parameter in weights(source.config)
        for layer, name in enumerate(source.names(parameter.path))
    }
    for name in source.shapes:
        if name.endswith("lm_head.weight") and source.config.tied_head:
            continue  # a stale copy of the embeddings would be loaded in their place
        parameter, layer = ours.get(name, (None, 0))
        if parameter and backbone.lora is None:
            value = np.asarray(adapter[parameter.path][layer if parameter.stacked else ...])
        else:
            value = source.whole(name)
            if parameter and parameter.stacked:
                value = value.astype(np.float32) + update(backbone, adapter, parameter.path, layer)
        yield name, value.astype(jnp.dtype(dtype), copy=False) if parameter else value


def _shards(tensors: Iterator[tuple[str, np.ndarray]]) -> Iterator[dict[str, np.ndarray]]:
    shard: dict[str, np.ndarray] = {}
    for name, value in tensors:
        if shard and sum(held.nbytes for held in shard.values()) + value.nbytes > SHARD_BYTES:
            yield shard
            shard = {}
        shard[name] = value
    yield shard
