"""The model without sharing, packing or a cache: one whole sequence at a time, with JAX's own attention."""

import jax
import jax.numpy as jnp


def hidden(backbone, adapter, tokens):
    def attention(queries, new, window):
        local = None if window is None else (window - 1, 0)
        return jax.nn.dot_product_attention(queries, *new, scale=1.0, is_causal=True, local_window_size=local)

    return backbone.bind(adapter)(jnp.asarray(tokens), attention)


def logits(backbone, adapter, tokens):
    return backbone.bind(adapter).logits(hidden(backbone, adapter, tokens))


def reply_hidden(backbone, adapter, tree):
    """[G*S, L, D]: the state that predicts each reply token."""
    _, size, length = tree.replies.shape

    def row(prompt, prompt_length, reply):
        start = len(tree.system) + prompt_length
        tokens = jax.lax.dynamic_update_slice(jnp.concatenate([tree.system, prompt, reply]), reply, [start])
        return jax.lax.dynamic_slice_in_dim(hidden(backbone, adapter, tokens), start - 1, length)

    prompts, lengths = (jnp.repeat(x, size, axis=0) for x in (tree.prompts, tree.prompt_lengths))
    return jax.vmap(row)(prompts, lengths, tree.replies.reshape(-1, length))


def reply_logits(backbone, adapter, tree):
    return backbone.bind(adapter).logits(reply_hidden(backbone, adapter, tree))


def allowed(samples, writable):
    """[R, L, V]: the tokens that each position was drawn from."""
    listed = (samples.options.tokens[..., None] == jnp.arange(writable.shape[-1])).any(-2)
    return (
        listed
        | (samples.options.open[..., None] & jnp.asarray(writable)[samples.options.mask])
        | ~samples.live[..., None]
    )


def explored(samples, writable):
    """[R, L, V]: the tokens that exploration spreads over."""
    hinted = (samples.options.hints[..., None] == jnp.arange(writable.shape[-1])).any(-2)
    return jnp.where(samples.options.open[..., None], hinted, allowed(samples, writable)) & samples.live[..., None]


def masked_logprobs(logits, samples, writable, temperature):
    every = jax.nn.log_softmax(jnp.where(allowed(samples, writable), logits / temperature, -1e9))
    return jnp.take_along_axis(every, samples.tokens[..., None], -1)[..., 0] * samples.live
