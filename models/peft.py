"""Adapters in PEFT's format, which Unsloth writes too."""

import json
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from models import ModelError, sources
from models.backbone import Adapter, Backbone, Parameter, module_names
from models.config import DecoderConfig, LoraConfig
from models.sources import PREFIXES

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
WRAPPER = "base_model.model."
MOST_RANK, MOST_ALPHA = 4096, 1_000_000
UNSUPPORTED = (
    *("use_dora", "use_qalora", "use_bdlora", "lora_bias", "rank_pattern", "alpha_pattern", "modules_to_save"),
    *("layer_replication", "trainable_token_indices", "target_parameters", "alora_invocation_tokens", "arrow_config"),
)
PLAIN_STARTS = (True, False, None, "gaussian", "eva", "orthogonal")  # the others alter the base weights
TOWERS = re.compile(r"\.(vision_tower|audio_tower|embed_vision|embed_audio|multi_modal_projector)\.")
UNSLOTH_4BIT = re.compile(r"(unsloth/.+?)(-unsloth)?-bnb-4bit", re.IGNORECASE)


class Description(NamedTuple):
    base_model: str
    lora: LoraConfig
    quantize: str


def write(folder: Path, backbone: Backbone, adapter: Adapter, base_model: str) -> None:
    assert backbone.lora
    prefix = PREFIXES[backbone.config.multimodal]
    tensors = {
        f"{WRAPPER}{prefix}{name}.weight": np.ascontiguousarray(factor)
        for path, stacked in adapter.items()
        for name, factor in zip(module_names(backbone.config, path), np.asarray(stacked), strict=True)
    }
    save_file(tensors, folder / WEIGHTS, metadata={"format": "pt"})
    targets = sorted({path.split(".")[-2] for path in adapter})
    within_text = rf"{re.escape(prefix)}layers\.\d+\.\w+\.({'|'.join(targets)})"  # bare names match the towers too
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base_model,
        "r": backbone.lora.rank,
        "lora_alpha": backbone.lora.alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": within_text if backbone.config.multimodal else targets,
        "inference_mode": True,
    }
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n")


def read_config(folder: Path) -> Description:
    config = sources.read_config(folder / CONFIG)
    if str(config.get("peft_type")).strip().upper() != "LORA":
        raise ModelError(f"{folder} holds a {config.get('peft_type')} adapter. Only LORA is supported.")
    found = [key for key in UNSUPPORTED if config.get(key)]
    if config.get("init_lora_weights") not in PLAIN_STARTS:
        found.append(f"init_lora_weights = {config['init_lora_weights']}")
    if found:
        raise ModelError(f"The adapter in {folder} uses {', '.join(found)}. Only plain LoRA is supported.")
    base, rank, alpha = (config.get(key, 0) for key in ("base_model_name_or_path", "r", "lora_alpha"))
    rank = int(rank) if type(rank) is float and rank.is_integer() else rank
    positive = type(rank) is int and type(alpha) in (int, float) and rank > 0 and alpha > 0
    if not (base and type(base) is str and positive):
        raise ModelError(f"{folder / CONFIG} needs a base_model_name_or_path, and a positive r and lora_alpha.")
    if rank > MOST_RANK or alpha > MOST_ALPHA:
        raise ModelError(f"{folder / CONFIG} is over the limit of {MOST_RANK} for r, or {MOST_ALPHA:,} for lora_alpha.")
    if config.get("use_rslora") not in (True, False, None):
        raise ModelError(f"In {folder / CONFIG}, use_rslora must be true or false.")
    lora = LoraConfig(rank, alpha * (math.sqrt(rank) if config.get("use_rslora") else 1.0))
    quantised = UNSLOTH_4BIT.fullmatch(base)  # published beside the plain model, which we quantise ourselves
    return Description(quantised[1], lora, "nf4") if quantised else Description(base, lora, "none")


def read(folder: Path, backbone: Backbone) -> Adapter:
    """Projections that the file leaves out get zero factors. A tensor that matters and has no place is an error."""
    try:
        tensors = {_within_text(name): value for name, value in load_file(folder / WEIGHTS).items()}
    except (SafetensorError, OSError) as error:
        raise ModelError(f"Cannot read {folder / WEIGHTS}: {error}.") from None
    offered = len(tensors)

    def stacked(parameter: Parameter) -> np.ndarray:
        absent = np.zeros(parameter.shape[1:])
        factors = [tensors.pop(f"{name}.weight", absent) for name in module_names(backbone.config, parameter.path)]
        if any(factor.shape != absent.shape for factor in factors):
            raise ModelError(f"The adapter in {folder} does not fit its base model at {parameter.path}.")
        return np.stack([factor.astype(np.float32) for factor in factors])

    adapter = backbone.place(stacked)
    if left := [name for name in tensors if not _is_idle(backbone.config, name)]:
        raise ModelError(f"The adapter in {folder} has tensors that we cannot apply, such as {min(left)}.")
    if len(tensors) == offered:
        raise ModelError(f"The adapter in {folder} changes nothing in the language model.")
    return adapter


def _within_text(name: str) -> str:
    return re.sub(rf"^{re.escape(WRAPPER)}({'|'.join(map(re.escape, PREFIXES))})(?=layers\.)", "", name)


def _is_idle(config: DecoderConfig, name: str) -> bool:
    """Whether text never passes through a module: the towers, and the keys and values of layers that borrow theirs."""
    borrowers = (index for index, layer in enumerate(config.layers) if layer.kv_source is not None)
    unused = tuple(f"layers.{index}.self_attn.{kind}_proj." for index in borrowers for kind in "kv")
    return name.startswith(unused) or bool(TOWERS.search(name))
