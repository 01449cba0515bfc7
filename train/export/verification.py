"""Checking an export by its logits: those of the files, loaded afresh, against those of the checkpoint."""

from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrl_games.policies.loader import ModelPolicy, load_model_policy
from jaxrl_games.runtime.errors import UsageError
from models.attention import KeysValues, attend, causal
from models.backbone import Adapter, Backbone
from models.config import Numerics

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
    causes: list[str]

    @property
    def notable(self) -> bool:
        return bool(self.causes and self.effect is not None and self.size > NOTABLE * self.effect)

    def __str__(self) -> str:
        text = f"The export's logits differ from the checkpoint's by at most {self.size:.2g}"
        text += f", since {' and '.join(self.causes)}." if self.causes else "."
        return text + (f" Training moved them by up to {self.effect:.2g}." if self.effect is not None else "")


class Expected(NamedTuple):
    """What the checkpoint makes of one prompt. It holds no weights, so that only one model is loaded at a time."""

    ids: np.ndarray
    logits: np.ndarray
    effect: float | None
    numerics: Numerics

    @classmethod
    def of(cls, policy: ModelPolicy, prompt: list[int]) -> "Expected":
        ids = np.array(prompt)
        backbone = policy.backbone
        effect = None
        logits = np.asarray(_logits(backbone, policy.adapter, ids))
        if backbone.lora:
            untrained = _logits(backbone, backbone.new_adapter(jax.random.key(0)), ids)
            effect = float(np.abs(logits - untrained).max())
        return cls(ids, logits, effect, backbone.numerics)

    def compare(self, folder: Path, merged_as: str | None) -> Drift:
        """Refuse a difference that nothing explains. Report one that comes from the number types."""
        quantised = self.numerics.quantize != "none"
        causes = []
        if quantised:
            causes.append(f"it was trained on {self.numerics.quantize} weights and is used on unquantised ones")
        if merged_as and merged_as != "float32":
            causes.append(f"the merged weights are rounded to {merged_as}")
        elif merged_as and self.numerics.dtype != "float32":
            causes.append(f"it was loaded in {self.numerics.dtype}, as in training, which rounds the merged weights")
        if quantised and not merged_as:
            self._gap(folder, self.numerics.quantize, exact=True)
        return Drift(self._gap(folder, "none", exact=not causes), self.effect, causes)

    def _gap(self, folder: Path, quantize: str, exact: bool) -> float:
        loaded = load_model_policy(str(folder), dtype=self.numerics.dtype, quantize=quantize)
        gap = float(np.abs(_logits(loaded.backbone, loaded.adapter, self.ids) - self.logits).max())
        if not np.isfinite(gap) or (exact and gap > TOLERANCE * np.abs(self.logits).max()):
            raise Spoilt(f"give logits {gap:.2g} from the checkpoint's")
        return gap


@jax.jit
def _logits(backbone: Backbone, adapter: Adapter, ids: Array) -> Array:
    decoder = backbone.bind(adapter)
    positions = jnp.arange(len(ids))

    def attention(queries: Array, new: KeysValues, window: int | None) -> Array:
        run = jax.tree.map(lambda x: x.swapaxes(0, 1), new)
        return attend(queries, run, causal(positions, positions, window))

    return decoder.logits(decoder(ids, attention)[-POSITIONS:])
