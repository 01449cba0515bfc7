"""Checking an export by its logits: those of the files, loaded afresh, against those of the checkpoint."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrl_games.policies.loader import ModelPolicy, Origin, load_model_policy
from jaxrl_games.runtime.errors import UsageError
from models import hardware, loading
from models.attention import KeysValues, attend, causal
from models.backbone import Adapter, Backbone
from models.config import DecoderConfig, Numerics
from models.hardware import GIB

POSITIONS = 16  # at the end of the prompt
TOLERANCE = 1e-3  # of the largest logit, where only float32 rounding separates the two
NOTABLE = 0.25  # of the adapter's own effect


class Spoilt(UsageError):
    def __init__(self, fault: str) -> None:
        super().__init__(
            f"The files that were written {fault}, so nothing was exported.\n"
            "The run is intact. Check the disk, and report this if it happens again."
        )


class Drift(NamedTuple):
    """Largest differences between logits."""

    size: float  # from the checkpoint to the export
    effect: float | None  # from the base model to the checkpoint, for an adapter
    dtype: str  # in which the export was loaded
    cause: str = ""
    chosen: bool = False  # whether the cause is a flag, without which the export has the weights of training

    @property
    def notable(self) -> bool:
        return self.chosen and (self.effect is None or self.size > NOTABLE * self.effect)

    def __str__(self) -> str:
        text = f"Loaded in {self.dtype}, the export's logits differ from the checkpoint's by at most {self.size:.2g}"
        text += f", since {self.cause}." if self.cause else "."
        return text + (f" Training moved them by up to {self.effect:.2g}." if self.effect is not None else "")


class Expected(NamedTuple):
    """What the checkpoint makes of one prompt. It holds no weights, so that only one model is loaded at a time."""

    ids: np.ndarray
    logits: np.ndarray
    in_float32: np.ndarray  # of the same weights, without rounding the activations; only for a standalone model
    effect: float | None
    numerics: Numerics

    @classmethod
    def of(cls, policy: ModelPolicy, prompt: list[int], standalone: bool) -> "Expected":
        ids = np.array(prompt)
        backbone = policy.backbone
        effect = None
        in_float32 = logits = np.asarray(last_logits(backbone, policy.adapter, ids))
        if not np.isfinite(logits).all():
            raise UsageError(f"Step {policy.step} gives logits that are not finite. Export another, as RUN@STEP.")
        if backbone.lora:
            effect = _gap(logits, last_logits(backbone, backbone.new_adapter(jax.random.key(0)), ids))
        if standalone:
            unrounded = replace(backbone, numerics=replace(backbone.numerics, dtype="float32"))
            in_float32 = np.asarray(last_logits(unrounded, policy.adapter, ids))
        return cls(ids, logits, in_float32, effect, backbone.numerics)

    def compare(self, folder: Path, merged_as: str | None) -> Drift:
        """Refuse a difference that nothing explains. Report one that comes from the number types."""
        dtype = Origin.of(str(folder)).numerics.dtype
        trained = self.numerics
        found = self._logits_of(folder)
        cause = ""
        chosen = False
        if merged_as is None:
            _check_same(found, self.logits)
            if trained.quantize != "none":
                found = self._logits_of(folder, quantize="none")
                cause = f"it was trained on {trained.quantize} weights and vLLM puts it on unquantised ones"
                chosen = True
        elif merged_as != "float32":
            cause = f"the merged weights are rounded to {merged_as}"
            chosen = dtype != merged_as or self.effect is not None  # full tuning in that type rounded them too
        elif dtype == "float32":
            _check_same(found, self.in_float32)
            if trained.dtype != dtype:
                cause = f"training rounded its activations to {trained.dtype}"
        else:
            _check_same(self._logits_of(folder, dtype="float32"), self.in_float32)
            cause = f"its weights are rounded to {dtype} as they are loaded, and not where they are multiplied"
        if not np.isfinite(found).all():
            raise Spoilt("give logits that are not finite")
        return Drift(_gap(found, self.logits), self.effect, dtype, cause, chosen)

    def _logits_of(self, folder: Path, **changes: str) -> np.ndarray:
        loaded = load_model_policy(str(folder), (), **changes)
        return np.asarray(last_logits(loaded.backbone, loaded.adapter, self.ids))


def check_room_for_merge(config: DecoderConfig) -> None:
    """Refuse a merge in float32 that could not be loaded to be checked, before it is written."""
    devices = hardware.present()
    numerics = Numerics("float32")
    need = loading.weight_bytes(config, numerics, loading.mesh_shape(config, numerics, devices))
    if need > devices.memory:
        raise UsageError(
            f"To play as the run did, the merged model needs float32. That takes {need / GIB:.1f} GiB on each device, "
            f"which has {devices.memory / GIB:.1f}.\n"
            "Use --platform cpu on a machine with that much memory, or export only the adapter with --adapter."
        )


def _gap(one: np.ndarray, other: np.ndarray | Array) -> float:
    return float(np.abs(one - np.asarray(other)).max())


def _check_same(found: np.ndarray, expected: np.ndarray) -> None:
    gap = _gap(found, expected)
    if not gap <= TOLERANCE * np.abs(expected).max():  # which NaN fails too
        raise Spoilt(f"give logits {gap:.2g} from the checkpoint's")


@jax.jit
def last_logits(backbone: Backbone, adapter: Adapter, ids: Array) -> Array:
    decoder = backbone.bind(adapter)
    positions = jnp.arange(len(ids))

    def attention(queries: Array, new: KeysValues, window: int | None) -> Array:
        run = jax.tree.map(lambda x: x.swapaxes(0, 1), new)
        return attend(queries, run, causal(positions, positions, window))

    return decoder.logits(decoder(ids, attention)[-POSITIONS:])
