"""Counting the work in a batch: the arithmetic that its update cannot do without, and the padding that was computed."""

import math

import numpy as np

from jaxrl_games.prefix_tree import micro_batch_size
from jaxrl_games.rollouts import Batch
from models.backbone import Backbone, factors, weights
from train.recipe import Stage


def of(stage: Stage, backbone: Backbone, batch: Batch, reuses_store: bool) -> dict[str, float]:
    """For a batch on the host, from one device that took each wave whole."""
    trees, (waves, groups, room) = batch.trees, batch.trees.prompts.shape
    slots = trees.rules.shape[1] + groups * room, trees.slots // waves
    prefill, size = (micro_batch_size(count, stage.micro_batch_tokens) for count in slots)
    going = batch.live.any((1, 2))
    prompts = (trees.prompt_lengths.sum(1) + trees.rules.shape[1] * (np.arange(len(going)) == 0))[going]
    whole = prompts + np.maximum(trees.reply_lengths - 1, 0).sum((1, 2))[going]
    passes = 1 + (stage.beta > 0) + (not reuses_store)
    fed, offered = np.reshape(batch.samples.fed, (-1, 2)).sum(0)  # type: ignore[arg-type]
    live = prompts.sum() + fed + passes * whole.sum()
    computed = prefill * np.ceil(prompts / prefill).sum() + offered + passes * size * np.ceil(whole / size).sum()
    return {
        "padding": float(1 - live / computed),
        "sampler_padding": float((offered - fed) / computed),
        "useful_flops": _flops(stage, backbone, batch, int(whole.sum())),
    }


def _flops(stage: Stage, backbone: Backbone, batch: Batch, tokens: int) -> float:
    """Two for each multiplication in one reference, one forward and one backward pass. A shared token counts once, and
    what is done again to save memory does not count."""
    config, trees, samples = backbone.config, batch.trees, batch.samples
    matrices = sum(math.prod(each.shape) for each in weights(config) if each.stacked and len(each.shape) == 3)
    lora = sum(math.prod(each.shape) for each in factors(config, backbone.lora)) if backbone.lora else 0
    forwards, head = 1 + (stage.beta > 0), config.vocab_size * config.width
    backwards = 1 if backbone.lora else 2  # a trained matrix needs its own gradient too
    taught = np.arange(stage.group_size) < stage.form_rows * (stage.decoding == "form" and stage.form_weight > 0)
    in_text = np.asarray(samples.live & samples.options.open)
    wide = in_text | (samples.live & np.tile(taught, stage.groups)[:, None])

    def seen(before: np.ndarray | int, count: np.ndarray | int, window: float) -> float:
        """The keys that `count` tokens in a row attend to, after `before` others."""

        def total(length: np.ndarray | int) -> np.ndarray:
            within = np.minimum(length, window)
            return within * (within + 1) / 2 + (length - within) * within

        return float(np.sum(total(before + count) - total(before)))

    rules, attention = trees.rules.shape[1], 0.0
    for layer in config.layers:
        window, replies = layer.window or math.inf, np.maximum(np.asarray(trees.reply_lengths) - 1, 0)
        prompts = np.asarray(trees.prompt_lengths)
        pairs = (
            seen(0, rules, window) + seen(rules, prompts, window) + seen(rules + prompts[..., None], replies, window)
        )
        attention += 2 * pairs * layer.heads * layer.head_size
    layers = tokens * (matrices * (forwards + backwards) + lora * (forwards + 2)) + attention * (forwards + 2)
    return 2.0 * (layers + head * (int(in_text.sum()) * (forwards - 1) + int(wide.sum()) * (1 + backwards)))
