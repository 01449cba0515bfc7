"""Counting the work in a batch: the arithmetic that its update cannot do without, and the padding that was computed."""

import math

import jax.numpy as jnp
import numpy as np

from jaxrl_games.generation.micro_batches import micro_batch_size, upper_sizes
from jaxrl_games.rollouts.batch import Batch
from models.backbone import Backbone, factors, weights
from models.layout import STACKED
from train.recipe import Stage


def of(stage: Stage, backbone: Backbone, batch: Batch, reuses_cache: bool) -> dict[str, float]:
    """For a batch on the host, from one device that took each wave whole."""
    trees = batch.trees
    layout = backbone.layout
    most = stage.micro_batch_tokens
    waves, groups, room = trees.prompts.shape
    going = batch.live.any((1, 2))
    system = trees.system.shape[1]
    slots = trees.slots // waves
    first_system = system * (np.arange(waves) == 0)[going]  # later waves find them there
    prompts = trees.prompt_lengths.sum(1)[going]
    replies = np.maximum(trees.reply_lengths - 1, 0).sum(2)[going]  # by wave and group
    predictors = replies + (trees.prompt_lengths > 0)[going]
    below = prompts + replies.sum(1)
    matrices = _matrices(backbone)
    lower_share = matrices[0] / sum(matrices)

    def in_passes(tokens: np.ndarray, slots: int, upper: np.ndarray, reply_slots: int) -> np.ndarray:
        """Live tokens and all that are computed, each weighed by the share of the layers that it goes through."""
        size = micro_batch_size(layout, slots, most)
        block, blocks = upper_sizes(layout, groups, reply_slots, most)
        in_lower = [tokens.sum(), size * np.ceil(tokens / size).sum()]
        in_upper = [upper.sum(), block * blocks * np.ceil(np.ceil(upper / block).sum(1) / blocks).sum()]
        return lower_share * np.array(in_lower) + (1 - lower_share) * np.array(in_upper)

    reply_slots = trees.replies[0, 0].size
    decoding = np.reshape(batch.samples.fed, (-1, 2)).sum(0)  # type: ignore[arg-type]
    prefill = in_passes(first_system + prompts, system + groups * room, predictors - replies, 0)
    policy = in_passes(first_system + below, slots, predictors, reply_slots)
    reference = in_passes(below, slots - system, predictors, reply_slots)
    live, computed = prefill + decoding + (2 - reuses_cache) * policy + (stage.beta > 0) * reference
    return {
        "padding": float(1 - live / computed),
        "sampler_padding": float((decoding[1] - decoding[0]) / computed),
        "padding_of_passes": float(1 - decoding[0] / max(decoding[1], 1)),
        "useful_flops": _flops(stage, backbone, batch, int(below.sum()), int(predictors.sum())),
        "sampler_bytes": float(batch.samples.lengths.max(1).sum() * _read_for_a_token(backbone)),
    }


def _matrices(backbone: Backbone, lora: bool = False) -> tuple[int, int]:
    """How many values the matrices of the lower layers have, and those of the upper ones."""
    config = backbone.config
    lower = len(STACKED.lower_stacks(backbone.config))
    parameters = weights(config) if not lora else factors(config, backbone.lora) if backbone.lora else []
    sizes = [0, 0]
    for each in parameters:
        if len(each.shape) == 3:
            sizes[int(each.path.split(".")[1]) >= lower] += math.prod(each.shape)
    return sizes[0], sizes[1]


def _read_for_a_token(backbone: Backbone) -> int:
    """The bytes of the layers and the head in the compute type, which a plain sampler reads for every token."""
    values = sum(_matrices(backbone)) + backbone.config.vocab_size * backbone.config.width
    return values * jnp.dtype(backbone.compute).itemsize


def _flops(stage: Stage, backbone: Backbone, batch: Batch, tokens: int, predictors: int) -> float:
    """Two for each multiplication in one reference, one forward and one backward pass. A shared token counts once, and
    what is done again to save memory does not count. `tokens` are those below the system prompt."""
    config = backbone.config
    trees = batch.trees
    samples = batch.samples
    forwards = 1 + (stage.beta > 0)
    head = config.vocab_size * config.width
    backwards = 1 if backbone.lora else 2  # a trained matrix needs its own gradient too
    taught = np.arange(stage.group_size) < stage.form_rows * stage.teaches_form
    in_text = np.asarray(samples.live & samples.options.open)
    wide = in_text | (samples.live & np.tile(taught, stage.groups)[:, None])

    def seen(before: np.ndarray | int, count: np.ndarray | int, window: float) -> float:
        """The keys that `count` tokens in a row attend to, after `before` others."""

        def total(length: np.ndarray | int) -> np.ndarray:
            within = np.minimum(length, window)
            return within * (within + 1) / 2 + (length - within) * within

        return float(np.sum(total(before + count) - total(before)))

    system = trees.system.shape[1]
    attention = 0.0
    prompts = np.asarray(trees.prompt_lengths)
    replies = np.maximum(np.asarray(trees.reply_lengths) - 1, 0)
    for layer in config.layers:
        window = layer.window or math.inf
        pairs = seen(system + prompts[..., None], replies, window)
        if layer.kv_source is None:
            pairs += seen(0, system, window) + seen(system, prompts, window)
        attention += 2 * pairs * layer.heads * layer.head_size
    layers = attention * (forwards + 2)
    for (lower, upper), passes in [(_matrices(backbone), backwards), (_matrices(backbone, lora=True), 2)]:
        layers += (tokens * lower + predictors * upper) * (forwards + passes)
        layers += system * lower * (1 + passes)  # the reference has read them once for the stage
    return 2.0 * (layers + head * (int(in_text.sum()) * (forwards - 1) + int(wide.sum()) * (1 + backwards)))
