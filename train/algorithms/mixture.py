"""A GRPO stage of several parts, each with its own game. Every update follows the weighted sum of their gradients."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxrl_games.rollouts.batch import Batch
from models.backbone import Adapter, Backbone
from train.algorithms.grpo import GRPOTrainer, Progress
from train.algorithms.objective import Reference
from train.algorithms.optimizer import OptState

SHARED = ("loss", "reward", "kl", "entropy", "completion_length", "frac_reward_zero_std")  # also logged as means


class Mixed(NamedTuple):
    step: Int[Array, ""]
    parts: list[Progress]  # without optimisers of their own
    descent: OptState


class Mixture:
    """The first part is the stage itself. `reference` is where it starts."""

    def __init__(self, parts: Sequence[GRPOTrainer]) -> None:
        self.parts, self.stage, self.backbone, self.reference = (
            parts,
            parts[0].stage,
            parts[0].backbone,
            parts[0].reference,
        )
        self.shares = [part.stage.weight / sum(each.stage.weight for each in parts) for part in parts]
        self.update = jax.jit(self._update)

    def begin(self) -> tuple[Adapter, Mixed]:
        for part in self.parts:
            part.reference = self.reference
        begun = [part.begin()[1] for part in self.parts]
        return self.reference, Mixed(begun[0].step, [each._replace(descent=None) for each in begun], begun[0].descent)  # type: ignore[arg-type]

    def step(self, adapter: Adapter, mixed: Mixed) -> tuple[Adapter, Mixed, dict[str, Array], Sequence[Batch]]:
        gathered = (part.gather(adapter, own) for part, own in zip(self.parts, mixed.parts, strict=True))
        progresses, batches, sampled = zip(*gathered, strict=True)
        mixed = mixed._replace(parts=list(progresses))
        references = [part.kl_reference for part in self.parts]
        return *self.update(self.backbone, adapter, references, mixed, batches, sampled), batches

    def validate(self, adapter: Adapter) -> tuple[dict[str, float], float]:
        rewards = [part.validate(adapter, in_a_mix=True)[1] for part in self.parts]
        named = {f"validation/part{number}/reward": reward for number, reward in enumerate(rewards)}
        return named | {"validation/reward": (mean := self._weighed(rewards))}, mean

    def note(self, metrics: dict[str, float]) -> str:
        return self.parts[0].note(metrics)

    def samples(self, batches: Sequence[Batch]) -> Iterator[dict[str, Any]]:
        for number, (part, batch) in enumerate(zip(self.parts, batches, strict=True)):
            yield from ({"part": number} | sample for sample in part.samples(batch))

    def _update(
        self,
        backbone: Backbone,
        adapter: Adapter,
        references: Sequence[Reference],
        mixed: Mixed,
        batches: Any,
        sampled: Any,
    ) -> tuple[Adapter, Mixed, dict[str, Array]]:
        each = list(zip(self.parts, mixed.parts, batches, strict=True))
        compared = (
            part.compare(backbone, fixed, own, batch)
            for (part, own, batch), fixed in zip(each, references, strict=True)
        )
        slopes, flats = zip(*compared, strict=True)

        def slope(adapter: Adapter, stores: Any) -> tuple[Adapter, dict[str, Array]]:
            found = [one(adapter, store) for one, store in zip(slopes, stores or [None] * len(slopes), strict=True)]
            gradient = jax.tree.map(lambda *values: self._weighed(values), *(gradient for gradient, _ in found))
            return gradient, _by_part([metrics for _, metrics in found])

        adapter, descended, metrics = self.parts[0].descend(adapter, mixed.step, mixed.descent, slope, sampled)
        closed = [part.close(adapter, own, batch, flat) for (part, own, batch), flat in zip(each, flats, strict=True)]
        metrics |= _by_part([described for _, described in closed])
        numbers = range(len(closed))
        metrics |= {name: self._weighed([metrics[f"part{at}/{name}"] for at in numbers]) for name in SHARED}
        metrics["decisions"] = jnp.stack([metrics[f"part{at}/decisions"] for at in numbers]).sum()
        return backbone.with_sharding_constraint(
            (adapter, Mixed(mixed.step + 1, [own for own, _ in closed], descended), metrics)
        )

    def _weighed(self, values: Sequence[Any]) -> Any:
        return sum(share * value for share, value in zip(self.shares, values, strict=True))


def _by_part(metrics: Sequence[dict[str, Array]]) -> dict[str, Array]:
    return {f"part{number}/{name}": value for number, own in enumerate(metrics) for name, value in own.items()}
