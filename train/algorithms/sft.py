"""An SFT step: the cross-entropy of the replies' tokens, and of nothing in their prompts."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int

from jaxrl_games.data.lessons import Lessons
from jaxrl_games.data.reading import Split
from jaxrl_games.generation import data_parallel, kv_cache, logprobs, prefix_tree
from jaxrl_games.generation.data_parallel import DATA, BatchPartition
from jaxrl_games.generation.kv_cache import KVCache
from jaxrl_games.generation.micro_batches import Tree
from jaxrl_games.runtime.trees import unstack
from models.backbone import Adapter, Backbone
from train.algorithms.optimizer import Optimizer, OptState
from train.recipe import Stage

SAMPLES = 4  # examples of a batch that are logged as text


class Progress(NamedTuple):
    step: Int[Array, ""]  # within the stage; it is also the place in the data
    descent: OptState


class SFTTrainer:
    """`reference` is where it starts."""

    def __init__(self, stage: Stage, lessons: Lessons, backbone: Backbone, start: Adapter) -> None:
        self.stage, self.lessons, self.backbone, self.reference = stage, lessons, backbone, start
        self.descent = Optimizer(stage)
        self.update, self._measure = jax.jit(self._update), jax.jit(self._measured)

    def begin(self) -> tuple[Adapter, Progress]:
        progress = jax.jit(self.beginning)(self.reference)
        return self.reference, jax.device_put(progress, self.backbone.shardings(progress))

    def beginning(self, adapter: Adapter) -> Progress:
        return Progress(jnp.int32(0), self.descent.begin(adapter))

    def step(self, adapter: Adapter, progress: Progress) -> tuple[Adapter, Progress, dict[str, Array], Tree]:
        tree = self.lessons.batch("train", int(progress.step))
        adapter, progress, metrics = self.update(self.backbone, adapter, progress, tree)
        return adapter, progress, metrics, tree

    def validate(self, adapter: Adapter) -> tuple[dict[str, float], float]:
        """The loss on held-out examples, and a merit that rises as it falls."""
        count = self.stage.validation_batches
        loss = sum(self.loss(adapter, "validation", index) for index in range(count)) / count
        return {"validation/loss": loss}, -loss

    def loss(self, adapter: Adapter, split: Split, index: int) -> float:
        return float(self._measure(self.backbone, adapter, self.lessons.batch(split, index)))

    def note(self, metrics: dict[str, float]) -> str:
        return f"loss {metrics['loss']:.3f}  {metrics['decisions'] / metrics['seconds']:.1f} examples/s"

    def samples(self, tree: Tree) -> Iterator[dict[str, Any]]:
        decode, tree = self.lessons.vocabulary.decode, jax.device_get(tree)
        for row in range(min(SAMPLES, len(tree.prompts))):
            prompt, reply = tree.prompts[row, : tree.prompt_lengths[row]], tree.replies[row, 0]
            yield {"sample": row, "prompt": decode(prompt), "reply": decode(reply[: tree.reply_lengths[row, 0] - 1])}

    def gradient(self, backbone: Backbone, adapter: Adapter, tree: Tree) -> tuple[Adapter, dict[str, Array]]:
        def of_a_wave(backbone: Backbone, adapter: Adapter, tokens: Array, tree: Tree) -> Any:
            store, size = self._forward(backbone, adapter, tree), self.stage.micro_batch_tokens
            pull = jax.grad(_loss, (1, 2), True)
            (to_head, to_hidden), metrics = pull(backbone, adapter, store.hidden, tree, tokens, size)
            to_kv = kv_cache.no_cotangents(backbone, tree.slots)
            gradient, _ = prefix_tree.backward(backbone, adapter, tree, store, to_hidden, to_kv, size)
            return jax.tree.map(jnp.add, gradient, to_head), metrics

        return self._summed(of_a_wave, backbone, adapter, tree)

    def _update(
        self, backbone: Backbone, adapter: Adapter, progress: Progress, tree: Tree
    ) -> tuple[Adapter, Progress, dict[str, Array]]:
        gradient, metrics = self.gradient(backbone, adapter, tree)
        adapter, descended = self.descent.apply(adapter, progress.descent, gradient)
        descended, described = self.descent.close_step(progress.step, progress.descent, descended)
        metrics |= {"grad_norm": optax.tree.norm(gradient), "completion_length": tree.reply_lengths.mean()}
        metrics["decisions"] = jnp.int32(len(tree.prompts))
        return backbone.with_sharding_constraint((adapter, Progress(progress.step + 1, descended), metrics | described))

    def _forward(self, backbone: Backbone, adapter: Adapter, tree: Tree) -> KVCache:
        empty = kv_cache.empty(backbone, tree.slots)
        return prefix_tree.forward(backbone, adapter, tree, empty, self.stage.micro_batch_tokens)

    def _measured(self, backbone: Backbone, adapter: Adapter, tree: Tree) -> Array:
        def of_a_wave(backbone: Backbone, adapter: Adapter, tokens: Array, tree: Tree) -> Array:
            hidden = self._forward(backbone, adapter, tree).hidden
            return _loss(backbone, adapter, hidden, tree, tokens, self.stage.micro_batch_tokens)[0]

        return self._summed(of_a_wave, backbone, adapter, tree)

    def _summed(self, of_a_wave: Callable[..., Any], backbone: Backbone, adapter: Adapter, tree: Tree) -> Any:
        spread = BatchPartition.of_update(len(tree.prompts), 1, backbone.mesh.shape[DATA], self.stage.wave_rows)

        def on_a_shard(common: Any, trees: Tree) -> tuple[Any, None]:
            wave = jax.jit(lambda index: of_a_wave(*common, unstack(trees, index)))  # one trace
            nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(wave, jnp.int32(0)))
            total = jax.lax.fori_loop(0, spread.waves, lambda at, so_far: optax.tree.add(so_far, wave(at)), nothing)
            return data_parallel.summed(backbone.mesh, total), None

        common = backbone, adapter, tree.reply_lengths.sum()
        return data_parallel.on_shards(backbone.mesh, on_a_shard, common, spread.trees(tree))[0]


def _loss(
    backbone: Backbone, adapter: Adapter, hidden: Array, tree: Tree, count: Array, micro_batch: int
) -> tuple[Array, Any]:
    """This tree's share of the mean over the batch's `count` reply tokens, the stop tokens among them."""
    tokens = tree.replies[:, 0]
    live = jnp.arange(tokens.shape[-1]) < tree.reply_lengths
    each = logprobs.likelihoods(backbone.bind(adapter), tree.predictors(hidden), tokens, live, micro_batch)
    likelihood, accuracy = each.sum((1, 2)) / count
    return -likelihood, {"loss": -likelihood, "mean_token_accuracy": accuracy}
