"""SFT, supervised fine-tuning: the cross-entropy of the replies' tokens, and of nothing in their prompts."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from jaxrl_games.data.lessons import Lessons, Moves, SoftTree
from jaxrl_games.data.reading import Split
from jaxrl_games.generation import logprobs
from jaxrl_games.generation.logprobs import SoftTargets
from jaxrl_games.generation.micro_batches import Tree
from jaxrl_games.runtime.trees import unstack
from models.backbone import Adapter, Backbone
from models.decoder import Decoder
from train.algorithms import gradients, losses
from train.algorithms.optimizer import Optimizer
from train.algorithms.protocols import Metrics, Sample, Step
from train.algorithms.state import TrainState
from train.recipe import Stage

SAMPLES = 4  # examples of a batch that are logged as text
Rows = tuple[Array, Array, SoftTargets | None]
"""The replies' tokens, which of them are live, and any soft targets."""


class SFTState(NamedTuple):
    step: Int[Array, ""]  # it is also the place in the data


class SFTTrainer:
    def __init__(self, stage: Stage, backbone: Backbone, lessons: Lessons) -> None:
        self.stage = stage
        self.backbone = backbone
        self.lessons = lessons
        self.optimizer = Optimizer(stage)
        self.update = jax.jit(self._update)
        self._measure = jax.jit(self._measured)

    def begin(self, start: Adapter) -> TrainState[SFTState]:
        progress = jax.device_put(SFTState(jnp.int32(0)), self.backbone.replicated)
        return TrainState(progress, self.optimizer.init(self.backbone, start))

    def step(self, adapter: Adapter, state: TrainState[SFTState]) -> Step[SFTState, Tree]:
        tree = self.lessons.batch("train", int(state.progress.step))
        adapter, state, metrics = self.update(self.backbone, adapter, state, tree)
        return Step(adapter, state, metrics, tree)

    def validate(self, adapter: Adapter) -> tuple[dict[str, float], float]:
        count = self.stage.validation_batches
        loss = sum(self.loss(adapter, "validation", index) for index in range(count)) / count
        return {"validation/loss": loss}, -loss

    def loss(self, adapter: Adapter, split: Split, index: int) -> float:
        totals, tokens = jax.device_get(self._measure(self.backbone, adapter, self.lessons.batch(split, index)))
        return float(totals.sum() / tokens.sum())

    def reply_losses(self, adapter: Adapter, split: Split, index: int) -> np.ndarray:
        """The mean loss of a token in each of the batch's replies."""
        totals, tokens = jax.device_get(self._measure(self.backbone, adapter, self.lessons.batch(split, index)))
        return totals / tokens

    def samples(self, batch: Tree) -> Iterator[Sample]:
        decode = self.lessons.vocabulary.decode
        tree = jax.device_get(batch)
        for row in range(min(SAMPLES, len(tree.prompts))):
            prompt = tree.prompts[row, : tree.prompt_lengths[row]]
            reply = tree.replies[row, 0, : tree.reply_lengths[row, 0] - 1]
            yield {"sample": row, "prompt": decode(prompt), "reply": decode(reply)}

    def status(self, state: TrainState[SFTState], metrics: dict[str, float]) -> str:
        return f"loss {metrics['loss']:.3f}  {metrics['decisions'] / metrics['seconds']:.1f} examples/s"

    def close(self) -> None:
        """It holds nothing open."""

    def gradient(self, backbone: Backbone, adapter: Adapter, tree: Tree) -> tuple[Adapter, Metrics]:
        trees, rows = _one_wave(tree)
        loss = Partial(self._loss, tree.reply_lengths.sum())
        tokens, live, _ = unstack(rows, 0)
        waves = trees, (rows, self._token_weights(tokens, live)[None])
        return gradients.gradient(self.stage, loss, losses.SFT_METRICS, backbone, adapter, waves)

    def _token_weights(self, tokens: Int[Array, "R L"], live: Bool[Array, "R L"]) -> Float[Array, "R L"]:
        if self.stage.move_weight == 1 or not isinstance(self.lessons, Moves):
            return jnp.ones(tokens.shape)
        return losses.move_weights(self.lessons.in_move(tokens), live, self.stage.move_weight)

    def _loss(self, count: Array, decoder: Decoder, states: Array, rows: tuple[Rows, Array]) -> tuple[Array, Metrics]:
        replies, weights = rows
        return losses.sft_loss(self._likelihoods(decoder, states, replies), weights, count)

    def _update(
        self, backbone: Backbone, adapter: Adapter, state: TrainState[SFTState], tree: Tree
    ) -> tuple[Adapter, TrainState[SFTState], Metrics]:
        step = state.progress.step
        adapter, opt_state, metrics = self.optimizer.step(
            adapter, state.opt_state, lambda weights, _: self.gradient(backbone, weights, tree), step
        )
        metrics |= {"completion_length": tree.reply_lengths.mean(), "decisions": jnp.int32(len(tree.prompts))}
        return backbone.with_sharding_constraint((adapter, TrainState(SFTState(step + 1), opt_state), metrics))

    def _measured(self, backbone: Backbone, adapter: Adapter, tree: Tree) -> tuple[Array, Array]:
        """Each reply's total loss, and its number of tokens."""
        score = Partial(lambda *part: self._likelihoods(*part)[0])
        each = gradients.forward(self.stage, score, backbone, adapter, None, _one_wave(tree))
        return jax.lax.with_sharding_constraint((-each[0].sum(-1), tree.reply_lengths[:, 0]), backbone.replicated)

    def _likelihoods(self, decoder: Decoder, states: Array, rows: Rows) -> Array:
        tokens, live, soft = rows
        found = logprobs.likelihoods(decoder, states, tokens, live, self.stage.micro_batch_tokens)
        return found.at[0].add(logprobs.softened(decoder, states, tokens, soft) * live) if soft else found


def _one_wave(tree: Tree) -> gradients.Waves:
    tokens = tree.replies[:, 0]
    live = jnp.arange(tokens.shape[-1]) < tree.reply_lengths
    plain = Tree(tree.system, tree.prompts, tree.prompt_lengths, tree.replies, tree.reply_lengths)
    return unstack((plain, (tokens, live, tree.soft if isinstance(tree, SoftTree) else None)), None)
