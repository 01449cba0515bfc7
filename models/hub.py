"""Finding a Hugging Face model, and reading its safetensors without torch."""

import hashlib
import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from jax.sharding import Mesh
from safetensors import SafetensorError, safe_open

from models import ModelError
from models.backbone import Backbone, Parameter, file_names, place
from models.config import DecoderConfig, LoraConfig, from_hugging_face
from models.sharding import one_device

MODEL_FILES = ["*.json", "model*.safetensors", "*.model", "*.jinja"]


def locate(model: str) -> Path:
    """The folder of a model, given as a folder or a hub id. A model in the cache needs no network."""
    if Path(model).is_dir():
        return Path(model)
    if model.startswith((".", "/", "~")) or model.count("/") != 1:
        raise ModelError(f"There is no model folder {model!r}. Give a folder, or a hub id like OWNER/NAME.")
    import huggingface_hub as hub

    try:
        config = hub.try_to_load_from_cache(model, "config.json")
        if not isinstance(config, str):
            config = hub.hf_hub_download(model, "config.json")
        folder = Path(config).parent
        read_config(folder)  # refuse an unsupported model before its weights are fetched
        if _is_whole(folder):
            return folder
        return Path(hub.snapshot_download(model, allow_patterns=MODEL_FILES))
    except ModelError:
        raise
    except Exception as error:  # the hub's and its HTTP client's errors share no narrower base
        raise ModelError(
            f"There is no folder {model!r}, and no such model came from Hugging Face ({type(error).__name__}).\n"
            "Check the name, your access to the model, and the network."
        ) from None


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if not isinstance(content, dict):
        raise ModelError(f"{path} should hold a JSON object.")
    return content


def read_config(folder: Path) -> DecoderConfig:
    return from_hugging_face(read_json(folder / "config.json"))


def read_stop_ids(folder: Path) -> list[int]:
    """Every end-of-reply token that the model's configuration files name."""
    stops: list[int] = []
    for name in ("generation_config.json", "config.json"):
        ids = read_json(folder / name).get("eos_token_id") if (folder / name).exists() else None
        stops += [ids] if isinstance(ids, int) else ids or []
    return stops


def load(folder: Path, lora: LoraConfig, mesh: Mesh | None = None) -> tuple[Backbone, str]:
    """The weights in float32, and their fingerprint, which does not depend on how files are sharded."""
    config, mesh, digest = read_config(folder), mesh or one_device(), hashlib.sha256()

    def tensor(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in holders:
            raise ModelError(f"The safetensors files in {folder} lack {name}. Save or download the model again.")
        value = holders[name].get_tensor(name).astype(np.float32)
        if value.shape != shape:
            raise ModelError(f"{name} has shape {value.shape}, but {folder}/config.json implies {shape}.")
        digest.update(value.data)
        return value

    def read(parameter: Parameter) -> np.ndarray:
        names = file_names(config, parameter.path)
        if parameter.axes[0] == "layers":
            return np.stack([tensor(name, parameter.shape[1:]) for name in names])
        return tensor(names[0], parameter.shape)

    try:
        with ExitStack() as stack:
            files = [stack.enter_context(safe_open(path, "numpy")) for path in _weight_files(folder)]
            holders = {name: file for file in files for name in file.keys()}  # noqa: SIM118 (not a dict)
            frozen = place(config, lora, mesh, read, trainable=False)
    except (SafetensorError, OSError) as error:
        raise ModelError(f"Cannot read the weights in {folder} ({error}). Download them again.") from None
    return Backbone(frozen, config, lora, mesh), digest.hexdigest()[:16]


def _weight_files(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    names = set(read_json(index).get("weight_map", {}).values()) if index.exists() else {"model.safetensors"}
    return [folder / name for name in sorted(names)]


def _is_whole(folder: Path) -> bool:
    tokenizer = [folder / "tokenizer.json", folder / "tokenizer_config.json"]
    return all(path.exists() for path in _weight_files(folder) + tokenizer)
