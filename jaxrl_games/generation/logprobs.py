"""Scoring sampled replies under the masks that they were drawn with."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxrl_games.generation import collectives
from jaxrl_games.generation.micro_batches import micro_batch_size
from jaxrl_games.generation.sampler import Samples
from jaxrl_games.text.grammar import NONE
from models.attention import MASKED
from models.decoder import Decoder
from models.layout import Layout

VOCABULARY_CHUNK = 128  # positions whose full logits exist at one time; on an accelerator, a multiple of this
MICRO_BATCH_SHARE = 4  # on an accelerator, a chunk has this many times fewer positions than a micro-batch
TILE_TOKENS = 1024  # the most, on a lone CPU, where logits should stay in cache
TILE_POSITIONS = 256
MOST_GATHERED = 2**25  # values of the head's rows, for the options of many positions, that may exist at one time


class Scores(NamedTuple):
    """Each is 0 at padding."""

    logprob: Float[Array, "R L"]  # of the token, among its options and at the sampling temperature
    entropy: Float[Array, "R L"]  # of that distribution; it carries no gradient
    from_uniform: Float[Array, "R L"]  # KL(uniform, that distribution), over a choice's options or a text's hints
    legal: Float[Array, "R L"]  # log-probability of all the options together, without masks, on taught rows
    options: Float[Array, "R L E"]  # the log-probability of each option, as for `logprob`


class SoftTargets(NamedTuple):
    """The tokens that a teacher might write at each place, and its chances of them: all 0 where it has no say."""

    tokens: Int[Array, "... L E"]
    chances: Float[Array, "... L E"]


def score(
    decoder: Decoder,
    hidden: Float[Array, "R L D"],
    samples: Samples,
    writable: np.ndarray,
    temperature: float,
    taught: Bool[Array, "R"] | None,
    micro_batch: int = 0,
) -> Scores:
    """`taught` is the rows on which the form is taught. None spares the sums over the vocabulary that this takes."""
    chex.assert_equal_shape_prefix([hidden, samples.tokens, samples.options.tokens, samples.options.open], 2)
    listed = samples.options.tokens != NONE
    in_text = samples.options.open & samples.live
    teach = samples.live & (False if taught is None else taught[:, None])
    summarise = partial(_summary, writable, temperature, taught is not None)
    masses, means, *unmasked = _in_chunks(
        decoder, summarise, hidden, in_text | teach, samples.options.mask, micro_batch
    )
    text_mass = jax.nn.logsumexp(masses, -1)
    text_mean = jax.lax.stop_gradient((jax.nn.softmax(masses) * means).sum(-1))

    def with_text(logits: Array, mass: Array) -> Array:
        return jnp.concatenate([jnp.where(listed, logits, MASKED), jnp.where(in_text, mass, MASKED)[..., None]], -1)

    raw = _option_logits(decoder, hidden, jnp.concatenate([samples.options.tokens, samples.tokens[..., None]], -1))
    logits = raw[..., :-1] / temperature
    own = raw[..., -1] / temperature
    masses = with_text(logits, text_mass)
    total = jax.nn.logsumexp(masses, -1)
    mean = (jax.nn.softmax(masses) * jnp.concatenate([logits, text_mean[..., None]], -1)).sum(-1)
    hints = samples.options.hints
    spread = jnp.concatenate([listed & ~in_text[..., None], hints != NONE], -1)
    candidates = jnp.concatenate([logits, _option_logits(decoder, hidden, hints) / temperature], -1)
    count = jnp.maximum(spread.sum(-1), 1)
    from_uniform = total - (candidates * spread).sum(-1) / count - jnp.log(count)
    legal = jnp.zeros_like(total)
    if unmasked:
        cold_text_mass, all_mass = (jax.nn.logsumexp(each, -1) for each in unmasked)
        legal = jax.nn.logsumexp(with_text(raw[..., :-1], cold_text_mass), -1) - all_mass
    return Scores(
        logprob=jnp.where(samples.chosen, own - total, 0),
        entropy=jax.lax.stop_gradient(jnp.where(samples.chosen, total - mean, 0)),
        from_uniform=jnp.where(samples.chosen & spread.any(-1), from_uniform, 0),
        legal=jnp.where(teach, legal, 0),
        options=jnp.where(samples.chosen[..., None] & listed, logits - total[..., None], 0),
    )


def likelihoods(
    decoder: Decoder,
    hidden: Float[Array, "R L D"],
    tokens: Int[Array, "R L"],
    live: Bool[Array, "R L"],
    micro_batch: int = 0,
) -> Float[Array, "2 R L"]:
    """Without masks: each live token's log-probability, and whether it is the likeliest."""

    def summarise(logits: Array, first: Array, wanted: Array) -> Array:
        own = jnp.where(first + np.arange(logits.shape[-1]) == wanted[:, None], logits, 0).sum(-1)
        return jnp.stack([own, jax.nn.logsumexp(logits, -1), jax.lax.stop_gradient(logits).max(-1)], -1)

    own, masses, peaks = _in_chunks(decoder, summarise, hidden, live, tokens, micro_batch)
    return jnp.where(live, jnp.stack([own.sum(-1) - jax.nn.logsumexp(masses, -1), own.sum(-1) >= peaks.max(-1)]), 0)


def softened(
    decoder: Decoder, hidden: Float[Array, "R L D"], tokens: Int[Array, "R L"], soft: SoftTargets
) -> Float[Array, "R L"]:
    """What turns a token's log-probability into the mean log-probability of its soft targets, where it has any."""
    logits = _option_logits(decoder, hidden, jnp.concatenate([soft.tokens, tokens[..., None]], -1))
    return (soft.chances * (logits[..., :-1] - logits[..., -1:])).sum(-1)


def _option_logits(decoder: Decoder, hidden: Float[Array, "R L D"], options: Int[Array, "R L E"]) -> Array:
    per_position = options.shape[-1] * hidden.shape[-1]
    if options.size * hidden.shape[-1] <= MOST_GATHERED:
        return decoder.option_logits(hidden, options)
    flat = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), (hidden, options))
    one = jax.checkpoint(lambda position: decoder.option_logits(*position))
    return jax.lax.map(one, flat, batch_size=max(MOST_GATHERED // per_position, 1)).reshape(options.shape)


def _summary(
    writable: np.ndarray, temperature: float, teaches: bool, logits: Float[Array, "N tile"], first: Array, mask: Array
) -> Float[Array, "N figures"]:
    """The writable tokens' log-sum and mean logit at the temperature. To teach the form, also their log-sum at
    temperature 1, and every token's."""
    allowed = jax.lax.dynamic_slice_in_dim(writable, first, logits.shape[-1], 1)
    allowed = allowed[mask] if len(writable) > 1 else allowed
    text = jnp.where(allowed, logits / temperature, MASKED)
    peak = jax.lax.stop_gradient(text.max(-1))
    weights = jnp.exp(text - peak[:, None])
    total = weights.sum(-1)
    mass = peak + jnp.log(total)
    figures = [mass, jax.lax.stop_gradient((weights * logits).sum(-1) / (total * temperature))]
    if teaches:
        figures.append(mass if temperature == 1 else jax.nn.logsumexp(jnp.where(allowed, logits, MASKED), -1))
        figures.append(jax.nn.logsumexp(logits, -1))
    return jnp.stack(figures, -1)


def _in_chunks(
    decoder: Decoder,
    summarise: Callable[[Array, Array, Array], Array],
    hidden: Array,
    needed: Array,
    labels: Array,
    micro_batch: int,
) -> Float[Array, "count R L tiles"]:
    """The figures of `summarise` for each needed position and each tile of the vocabulary, and 0 elsewhere.

    Those positions are packed into chunks, each with its label, and empty chunks are skipped.
    """
    size, tiles = tile(decoder.layout, decoder.config.vocab_size, needed.size, micro_batch)

    def figures(states: Array, labels: Array) -> Array:
        return decoder.map_logits(lambda logits, first: summarise(logits, first, labels), states, tiles).swapaxes(0, 1)

    count = jax.eval_shape(summarise, jnp.zeros((1, 1)), 0, labels.ravel()[:1]).shape[-1]

    @jax.checkpoint
    def chunk(inputs: tuple[Array, Array, Array]) -> Array:
        return jax.lax.cond(inputs[0], figures, lambda *_: jnp.zeros((size, tiles, count)), *inputs[1:])

    room = needed.size + -needed.size % size
    places = jnp.where(needed.ravel(), jnp.cumsum(needed.ravel()) - 1, room)
    packed = (
        jnp.zeros((room, hidden.shape[-1]), hidden.dtype).at[places].set(hidden.reshape(needed.size, -1), mode="drop")
    )
    labels = jnp.zeros(room, labels.dtype).at[places].set(labels.ravel(), mode="drop")
    used = np.arange(0, room, size) < collectives.highest(needed.sum())
    with jax.named_scope("vocabulary"):
        chunks = used, packed.reshape(len(used), size, -1), labels.reshape(len(used), -1)
        sums = jax.lax.map(chunk, chunks).reshape(room, tiles, count)
    return jnp.moveaxis(sums.at[places].get(mode="fill", fill_value=0), 2, 0).reshape(count, *needed.shape, tiles)


def tile(layout: Layout, vocabulary: int, positions: int, micro_batch: int) -> tuple[int, int]:
    """How many positions are scored at once, and in how many equal parts of the vocabulary.

    Each chunk reads the whole head, so an accelerator takes as many positions as its memory allows. The size of the
    micro-batch stands for that.
    """
    if layout.accelerated:
        return micro_batch_size(layout, positions, max(micro_batch // MICRO_BATCH_SHARE, VOCABULARY_CHUNK)), 1
    if layout.tiled and vocabulary >= 8 * TILE_TOKENS:
        for size in range(TILE_TOKENS, TILE_TOKENS // 4, -1):
            if vocabulary % size == 0:
                return TILE_POSITIONS, vocabulary // size
    return VOCABULARY_CHUNK, 1
