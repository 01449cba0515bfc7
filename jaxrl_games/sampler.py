"""Sampling replies through an automaton: one `while_loop`, with a cursor per row."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxrl_games import decoding, lockstep
from jaxrl_games.automaton import Automaton, Cursor, Options
from jaxrl_games.decoding import Prefixes, ReplyCache
from jaxrl_games.grammar import END, IN_REPLY, IN_THOUGHT, NONE
from jaxrl_games.matchplay import select
from models.attention import MASKED
from models.decoder import Decoder

BLOCK = 8  # forced tokens fed per row in one pass
CPU_BLOCK_COST = 4.0  # single-token passes that one must spare, for its time and padding; 1 on an accelerator
VOCABULARY_BIN = 256
COLDEST = 1e-4  # the temperature that stands for 0


class Samples(NamedTuple):
    tokens: Int[Array, "R L"]
    lengths: Int[Array, "R"]
    options: Options  # what each token was drawn from; the loss uses the same sets
    logprobs: Float[Array, "R L"]  # 0 for forced tokens
    fed: Int[Array, "R 2"] | None = None  # the tokens that went through the model, and those with their padding

    @property
    def live(self) -> Bool[Array, "R L"]:
        return jnp.arange(self.tokens.shape[-1]) < self.lengths[..., None]

    @property
    def chosen(self) -> Bool[Array, "R L"]:
        return self.live & ~self.options.forced

    @property
    def cut_off(self) -> Bool[Array, "R"]:
        """Whether the thinking was closed by its budget, not by the model."""
        return (self.live & (self.options.mask == IN_THOUGHT) & ~self.options.open).any(-1)


class _Rows(NamedTuple):
    samples: Samples
    cursor: Cursor
    options: Options  # for the next token


_Carry = tuple[_Rows, ReplyCache, Array, Array, Array]


def sample(
    decoder: Decoder,
    automaton: Automaton,
    prefixes: Prefixes,
    hidden: Float[Array, "R D"],
    allowed: Any,
    active: Bool[Array, "R"],
    keys: PRNGKeyArray,
    temperature: Array | float,
    complete_cache: bool,
) -> tuple[Samples, Cursor, ReplyCache]:
    """Write a reply per active row, after the prompt whose last state is `hidden`, within what its game `allowed`.

    A token's randomness depends on its row's key and its place alone. With `complete_cache`, the forced
    tokens that end a reply are fed too, for a loss that teaches them.
    """
    count, length = len(active), automaton.tables.longest
    every_row = np.arange(count)
    options_at = partial(jax.vmap(automaton.options), allowed=allowed)

    def writing(rows: _Rows) -> Array:
        return (rows.cursor.state != END) & (rows.samples.lengths < length)

    def append(rows: _Rows, where: Array, token: Array, logprob: Array | float) -> _Rows:
        old = rows.samples
        place = jnp.where(where, old.lengths, length)
        tokens, options, logprobs = jax.tree.map(
            lambda whole, new: whole.at[every_row, place].set(new, mode="drop"),
            (old.tokens, old.options, old.logprobs),
            (token, rows.options, logprob),
        )
        cursor = jax.vmap(select)(where, jax.vmap(automaton.advance)(rows.cursor, token), rows.cursor)
        return _Rows(Samples(tokens, old.lengths + where, options, logprobs), cursor, options_at(cursor))

    def append_forced(rows: _Rows) -> _Rows:
        return jax.lax.while_loop(
            lambda rows: _any(writing(rows) & rows.options.forced),
            lambda rows: append(rows, writing(rows) & rows.options.forced, rows.options.tokens.max(-1), 0.0),
            rows,
        )

    def unfed(rows: _Rows, fed: Array) -> Array:
        finished = rows.samples.lengths - 1 if complete_cache else 0
        return jnp.maximum(jnp.where(writing(rows), rows.samples.lengths, finished) - fed, 0)

    def feed(width: int, tokens: Array, cache: ReplyCache, fed: Array) -> Any:
        hidden, kv = prefixes.feed(decoder, cache, tokens[:, :width], fed)
        return _widen(hidden, 1), jax.tree.map(partial(_widen, axis=2), kv)

    def feed_nothing(tokens: Array, cache: ReplyCache, fed: Array) -> Any:
        blank = jax.tree.map(lambda x: jnp.zeros_like(x, shape=(*x.shape[:2], BLOCK, x.shape[2], x.shape[4])), cache.kv)
        return jnp.zeros((count, BLOCK, hidden.shape[-1])), blank

    def step(carry: _Carry) -> _Carry:
        rows, cache, fed, slots, last = carry
        ready = writing(rows) & (fed == rows.samples.lengths)
        draws = jax.vmap(jax.random.fold_in)(keys, rows.samples.lengths)
        options = rows.options._replace(open=rows.options.open & ready)
        token, logprob = _draw(decoder, last, options, automaton.tables.writable, draws, temperature)
        rows = append_forced(append(rows, ready, token, logprob))

        waiting = jnp.minimum(unfed(rows, fed), BLOCK)
        block_cost = CPU_BLOCK_COST if jax.default_backend() == "cpu" else 1.0
        as_block = _any(waiting.sum() > block_cost * (waiting > 0).sum())
        taken = jnp.where(as_block, waiting, waiting > 0)
        places = fed[:, None] + np.arange(BLOCK)
        tokens = jnp.take_along_axis(rows.samples.tokens, places, axis=1, mode="clip")
        passes: list[Any] = [feed_nothing, partial(feed, 1), partial(feed, BLOCK)]
        new = jax.lax.switch(jnp.where(as_block, 2, _any(waiting)), passes, tokens, cache, fed)
        cache = decoding.write(cache, new, jnp.where(np.arange(BLOCK) < taken[:, None], places, length))
        slots += jnp.where(as_block, BLOCK, _any(waiting))
        return rows, cache, fed + taken, slots, jnp.where(taken[:, None] > 0, new[0][every_row, taken - 1], last)

    cursor = jax.vmap(automaton.start)(active)
    options, none_yet = options_at(cursor), jnp.zeros(count, jnp.int32)
    nothing = Options(NONE, False, NONE, IN_REPLY)  # type: ignore[arg-type]
    record = jax.tree.map(lambda x, fill: jnp.full((count, length, *x.shape[1:]), fill, x.dtype), options, nothing)
    blank = Samples(jnp.zeros((count, length), jnp.int32), none_yet, record, jnp.zeros((count, length)))
    start = append_forced(_Rows(blank, cursor, options)), prefixes.empty_cache(length), none_yet, none_yet, hidden
    with jax.named_scope("sample"):
        rows, cache, *fed, _ = jax.lax.while_loop(lambda c: _any(writing(c[0]) | (unfed(c[0], c[2]) > 0)), step, start)
    return rows.samples._replace(fed=jnp.stack(fed, -1)), rows.cursor, cache


def _draw(
    decoder: Decoder, hidden: Array, options: Options, writable: np.ndarray, keys: Array, temperature: Any
) -> tuple[Array, Array]:
    """A token per row from its options, and its log-probability. The writable tokens count as one more
    option, so the whole vocabulary is touched only while some row is inside a text."""
    temperature = jnp.maximum(temperature, COLDEST)
    for_text, for_option = jax.vmap(jax.random.split, out_axes=1)(keys)

    def draw_text() -> tuple[Array, Array, Array]:
        allowed = jnp.asarray(writable)[options.mask]
        return jax.vmap(_draw_wide)(jnp.where(allowed, decoder.logits(hidden) / temperature, MASKED), for_text)

    nothing = jnp.zeros(len(hidden), jnp.int32), jnp.zeros(len(hidden)), jnp.zeros(len(hidden))
    word, word_logit, text_mass = jax.lax.cond(_any(options.open), draw_text, lambda: nothing)
    logits = jnp.where(options.tokens != NONE, decoder.option_logits(hidden, options.tokens) / temperature, MASKED)
    masses = jnp.column_stack([logits, jnp.where(options.open, text_mass, MASKED)])
    pick = np.arange(len(hidden)), jax.vmap(jax.random.categorical)(for_option, masses)
    logit = jnp.column_stack([logits, word_logit])[pick]
    return jnp.column_stack([options.tokens, word])[pick], logit - jax.nn.logsumexp(masses, -1)


def _draw_wide(logits: Float[Array, "V"], key: PRNGKeyArray) -> tuple[Array, Array, Array]:
    """A token, its logit, and the log-sum of all. Drawing a bin and then a token within it takes a few
    hundred random numbers, where one categorical draw takes V."""
    bins = jnp.pad(logits, (0, -len(logits) % VOCABULARY_BIN), constant_values=MASKED).reshape(-1, VOCABULARY_BIN)
    masses, (for_bin, for_token) = jax.nn.logsumexp(bins, -1), jax.random.split(key)
    bin_ = jax.random.categorical(for_bin, masses)
    token = bin_ * VOCABULARY_BIN + jax.random.categorical(for_token, bins[bin_])
    return token, logits[token], jax.nn.logsumexp(masses)


def _any(flags: Array) -> Array:
    return lockstep.highest(flags.any())


def _widen(x: Array, axis: int) -> Array:
    return jnp.pad(x, [(0, BLOCK - size if index == axis else 0) for index, size in enumerate(x.shape)])
