"""Adapters in PEFT's format."""

import json
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from models import ModelError
from models.backbone import Adapter, Backbone, Parameter, file_names, place
from models.config import LoraConfig
from models.hub import read_json

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
UNSUPPORTED = ("use_dora", "use_rslora", "rank_pattern", "alpha_pattern", "alora_invocation_tokens")


def write(folder: Path, backbone: Backbone, adapter: Adapter, base_model: str) -> None:
    tensors = {
        name: np.ascontiguousarray(factor)
        for path, stacked in adapter.items()
        for name, factor in zip(_names(backbone, path), np.asarray(stacked), strict=True)
    }
    save_file(tensors, folder / WEIGHTS, metadata={"format": "pt"})
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base_model,
        "r": backbone.lora.rank,
        "lora_alpha": backbone.lora.alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": sorted({path.split(".")[-2] for path in adapter}),
        "inference_mode": True,
    }
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n")


def read_config(folder: Path) -> tuple[str, LoraConfig]:
    """The adapter's base model and shape."""
    config = read_json(folder / CONFIG)
    if config.get("peft_type") != "LORA":
        raise ModelError(f"{folder} holds a {config.get('peft_type')} adapter. Only LORA is supported.")
    if found := [key for key in UNSUPPORTED if config.get(key)]:
        raise ModelError(f"The adapter in {folder} uses {', '.join(found)}. Only plain LoRA is supported.")
    if missing := [key for key in ("base_model_name_or_path", "r", "lora_alpha") if not config.get(key)]:
        raise ModelError(f"{folder / CONFIG} lacks {', '.join(missing)}.")
    return config["base_model_name_or_path"], LoraConfig(config["r"], float(config["lora_alpha"]))


def read(folder: Path, backbone: Backbone) -> Adapter:
    """Projections that the file leaves out get zero factors. A tensor that has no place is an error."""
    try:
        tensors = load_file(folder / WEIGHTS)
    except (SafetensorError, OSError) as error:
        raise ModelError(f"Cannot read {folder / WEIGHTS}: {error}.") from None

    def stacked(parameter: Parameter) -> np.ndarray:
        absent = np.zeros(parameter.shape[1:])
        factors = [tensors.pop(name, absent) for name in _names(backbone, parameter.path)]
        if any(factor.shape != absent.shape for factor in factors):
            raise ModelError(f"The adapter in {folder} does not fit its base model at {parameter.path}.")
        return np.stack([factor.astype(np.float32) for factor in factors])

    adapter = place(backbone.config, backbone.lora, backbone.mesh, stacked, trainable=True)
    if tensors:
        raise ModelError(f"The adapter in {folder} has tensors that we cannot apply, such as {min(tensors)}.")
    return adapter


def _names(backbone: Backbone, path: str) -> list[str]:
    return [f"base_model.model.{name}.weight" for name in file_names(backbone.config, path)]
