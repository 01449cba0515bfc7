"""A batch's loss and its gradient, wave by wave, with the rules computed once for all of them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxrl_games.generation import collectives, data_parallel, kv_cache, logprobs, prefix_tree
from jaxrl_games.generation.data_parallel import DATA, BatchPartition
from jaxrl_games.generation.kv_cache import KVCache
from jaxrl_games.generation.logprobs import Scores
from jaxrl_games.generation.micro_batches import Tree
from jaxrl_games.generation.sampler import Samples
from jaxrl_games.rollouts.batch import Batch
from jaxrl_games.runtime.trees import unstack
from models.attention import KeysValues
from models.backbone import Adapter, Backbone
from train.algorithms import losses
from train.recipe import Stage

METRICS = ("loss", "form_loss", "kl", "entropy", "clip_ratio")


class Reference(NamedTuple):
    """The policy that the KL is measured from. It is fixed for a stage, and so is what it makes of the rules."""

    adapter: Adapter
    rules: KVCache | None  # None if the KL has no weight


class Targets(NamedTuple):
    """What the loss needs beside the samples, all fixed for the batch."""

    advantages: Float[Array, "W R"]
    reference: Float[Array, "W R L"]
    weights: Float[Array, "W R L"]
    taught: Bool[Array, "W R"]


class _Totals(NamedTuple):
    """Over the whole batch, so that its parts can simply be added up."""

    replies: Array
    tokens: Array
    taught: Array
    scale: Array  # the two extra terms are sums per reply; this puts them on the scale of the chosen reduction
    exploration: Array


@dataclass(frozen=True)
class Objective:
    stage: Stage
    writable: np.ndarray

    def targets(self, backbone: Backbone, reference: Reference, batch: Batch, advantages: Array) -> Targets:
        stage, samples = self.stage, batch.samples
        waves, rows, length = samples.tokens.shape
        weights = losses.token_weights(samples.chosen.reshape(-1, length), batch.live.ravel(), stage.loss)
        taught = batch.live & (jnp.arange(stage.group_size) < stage.form_rows) & stage.teaches_form
        return Targets(
            advantages=advantages.reshape(waves, rows),
            reference=self.logprobs(backbone, reference, batch) if stage.beta else samples.logprobs,
            weights=weights.reshape(waves, rows, length),
            taught=taught.reshape(waves, rows),
        )

    def logprobs(self, backbone: Backbone, reference: Reference, batch: Batch) -> Float[Array, "W R L"]:
        def on_a_shard(common: tuple[Backbone, Reference], waves: tuple[Tree, Samples]) -> tuple[None, Array]:
            backbone, (adapter, rules) = common
            assert rules is not None

            def wave(index: Array, found: Array) -> Array:
                tree, samples = unstack(waves, index)
                store, size = kv_cache.padded(rules, tree.slots), self.stage.micro_batch_tokens
                store = prefix_tree.forward(backbone, adapter, tree, store, size, len(tree.rules))
                return found.at[index].set(self._score(backbone, adapter, tree, store.hidden, samples, None).logprob)

            return None, jax.lax.fori_loop(0, _waves(waves[1]), wave, jnp.zeros_like(waves[1].logprobs))

        spread = self._spread(backbone, batch)
        _, found = data_parallel.on_shards(backbone.mesh, on_a_shard, (backbone, reference), _dealt(spread, batch))
        by_wave = found.reshape(spread.shards, len(batch.live), spread.waves, *found.shape[1:]).swapaxes(0, 1)
        return jax.vmap(lambda x: spread.joined(x.reshape(-1, *x.shape[2:])))(by_wave)

    def gradient(
        self,
        backbone: Backbone,
        adapter: Adapter,
        batch: Batch,
        targets: Targets,
        exploration: Array | float,
        sampled: KVCache | None = None,
    ) -> tuple[Adapter, dict[str, Array]]:
        """`sampled` is the sampler's store for a batch of one wave, if `adapter` has not changed since."""
        counts = batch.live.sum(), batch.samples.chosen.sum(), targets.taught.sum()
        replies, tokens, taught = (jnp.maximum(count, 1) for count in counts)
        totals = _Totals(replies, tokens, taught, targets.weights.sum() * replies / tokens, jnp.asarray(exploration))
        dealt = _dealt(self._spread(backbone, batch), batch, targets), sampled
        return data_parallel.on_shards(backbone.mesh, self._on_a_shard, (backbone, adapter, totals), dealt)[0]

    def _on_a_shard(self, common: tuple[Backbone, Adapter, _Totals], dealt: Any) -> tuple[Any, None]:
        (backbone, adapter, (replies, tokens, taught, scale, exploration)), (waves, sampled) = common, dealt
        stage, count = self.stage, _waves(waves[1])

        def loss(adapter: Adapter, hidden: Array, tree: Tree, samples: Samples, targets: Targets) -> tuple[Array, Any]:
            scores = self._score(
                backbone, adapter, tree, hidden, samples, targets.taught if stage.teaches_form else None
            )
            each = losses.token_losses(
                scores.logprob, samples.logprobs, targets.reference, targets.advantages,
                stage.beta, stage.clip_low, stage.clip_high,
            )  # fmt: skip
            form, from_uniform = -scores.legal.sum() / taught, scores.from_uniform.sum() / replies
            extras = stage.form_weight * form + (exploration * from_uniform if stage.decoding == "form" else 0)
            total = (each.loss * targets.weights).sum() + scale * extras
            means = {"kl": each.kl, "entropy": scores.entropy, "clip_ratio": each.clipped}
            means = {name: (value * samples.chosen).sum() / tokens for name, value in means.items()}
            return total, {"loss": total, "form_loss": form, **means}

        def wave(index: Array, carry: tuple[Adapter, dict[str, Array], KVCache, list[KeysValues]]) -> Any:
            total, sums, store, to_kv = carry
            tree, samples, own = unstack(waves, index)
            rules, size = len(tree.rules), stage.micro_batch_tokens
            if sampled is None:
                store = prefix_tree.forward(backbone, adapter, tree, store, size, rules * (index > 0))
            (to_head, to_hidden), metrics = jax.grad(loss, (0, 1), True)(adapter, store.hidden, tree, samples, own)
            # The rules' cotangents build up over the waves, and only the last wave pulls them back.
            in_rules = jnp.arange(tree.slots)[:, None, None, None] < rules * (index > 0)
            to_kv = jax.tree.map(lambda x: jnp.where(in_rules, x, 0), to_kv)
            skip = rules * (index < count - 1)
            gradient, to_kv = prefix_tree.backward(backbone, adapter, tree, store, to_hidden, to_kv, size, skip)
            total = jax.tree.map(lambda a, b, c: a + b + c, total, gradient, to_head)
            return total, jax.tree.map(jnp.add, sums, metrics), store, to_kv

        slots, zeros = waves[0].slots // len(waves[0].prompts), dict.fromkeys(METRICS, jnp.float32(0))
        store = kv_cache.empty(backbone, slots) if sampled is None else sampled
        start = jax.tree.map(jnp.zeros_like, adapter), zeros, store, kv_cache.no_cotangents(backbone, slots)
        return data_parallel.summed(backbone.mesh, jax.lax.fori_loop(0, count, wave, start)[:2]), None

    def _spread(self, backbone: Backbone, batch: Batch) -> BatchPartition:
        _, groups, size = batch.trees.reply_lengths.shape
        return BatchPartition.of_update(groups, size, backbone.mesh.shape[DATA], self.stage.wave_rows)

    def _score(
        self, backbone: Backbone, adapter: Adapter, tree: Tree, hidden: Array, samples: Samples, taught: Array | None
    ) -> Scores:
        decoder, stage = backbone.bind(adapter), self.stage
        states = tree.predictors(hidden)
        return logprobs.score(
            decoder, states, samples, self.writable, stage.temperature, taught, stage.micro_batch_tokens
        )


def _dealt(spread: BatchPartition, batch: Batch, *by_row: Any) -> Any:
    """The trees, the samples and any more, as a list of smaller waves in which each shard's are together."""

    def listed(x: Array) -> Array:
        by_shard = x.reshape(len(x), spread.shards, spread.waves, *x.shape[2:]).swapaxes(0, 1)
        return by_shard.reshape(len(x) * x.shape[1], *x.shape[2:])

    parts = jax.vmap(spread.trees)(batch.trees), *jax.vmap(spread.by_row)((batch.samples, *by_row))
    return jax.tree.map(listed, parts)


def _waves(samples: Samples) -> Array | int:
    """How many there are, without the empty ones after the last game has ended."""
    most = len(samples.lengths)
    return 1 if most == 1 else collectives.highest(jnp.where(samples.lengths.any(1), jnp.arange(most) + 1, 0).max())
