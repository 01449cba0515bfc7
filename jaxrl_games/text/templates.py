"""Declaring a prompt. A game lists its parts once, for text on the host and for token ids on the device.

Each part is tokenised alone, so cut only where tokenizers split: before a space, around a number's digits, after a
newline, or between a letter and punctuation. Never cut a run of letters or a run of punctuation.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Int

from jaxrl_games.text.forms import Message
from jaxrl_games.text.tokenizer import Vocabulary

DIGITS = tuple("0123456789")
Flag = Array | np.ndarray | np.bool_ | bool


class OneOf(NamedTuple):
    options: tuple[str, ...]
    which: Array | np.ndarray | int


class When(NamedTuple):
    condition: Flag
    then: Sequence["Part"]
    otherwise: Sequence["Part"] = ()


class Rows(NamedTuple):
    """Rows of one option from each column, whose `which` is a vector. However long, it is traced as one part."""

    columns: Sequence[OneOf]
    filled: Sequence[int]  # the most rows in which each column is not empty


Part = str | OneOf | When | Rows | Message


def word(words: Iterable[str], which: ArrayLike) -> OneOf:
    """A space and one of `words`. Where it is not shown, `which` may be anything."""
    options = tuple(f" {each}" for each in words)
    return OneOf(options, jnp.clip(which, 0, len(options) - 1))


def number(value: ArrayLike, digits: int, decimals: int = 0) -> list[Part]:
    """A space and `value`, rounded, and capped at `digits` before the point.

    Text and ids both come from one scaled integer, so they cannot round differently.
    """
    most = 10 ** (digits + decimals) - 1
    scaled = jnp.clip(jnp.round(jnp.float32(value) * 10**decimals), -most, most).astype(jnp.int32)
    size = jnp.abs(scaled)
    parts: list[Part] = [OneOf((" ", " -"), scaled < 0)]
    for place in reversed(range(digits + decimals)):
        digit = OneOf(DIGITS, size // 10**place % 10)
        parts.append(When(size >= 10**place, [digit]) if place > decimals else digit)
        if decimals and place == decimals:
            parts.append(".")
    return parts


def to_text(parts: Sequence[Part], decode: Callable[[Sequence[int]], str]) -> str:
    def render(part: Part) -> str:
        match part:
            case OneOf(options, which):
                return options[int(which)]
            case When(condition, then, otherwise):
                return to_text(then if condition else otherwise, decode)
            case Rows(columns):
                words = ([column.options[which] for which in np.asarray(column.which)] for column in columns)
                return "".join(word for row in zip(*words, strict=True) for word in row)
            case Message(tokens, length):
                return decode(np.asarray(tokens)[: int(length)].tolist())
        return part

    return "".join(map(render, parts))


def to_tokens(parts: Sequence[Part], vocabulary: Vocabulary) -> tuple[Int[Array, "capacity"], Int[Array, ""]]:
    """The ids, packed into a buffer that holds the longest possible prompt, and their count. Traceable."""
    rows: dict[str, int] = {"": 0}
    widths: list[int] = []
    picked = []
    messages = []
    for leaf, shown in _leaves(parts, True):
        if isinstance(leaf, Message):
            live = shown & (jnp.arange(len(leaf.tokens)) < leaf.length)
            messages.append((sum(widths), jnp.where(live, leaf.tokens, -1)))
            picked.append(jnp.zeros(1, jnp.int32))
            widths.append(len(leaf.tokens))
        else:
            columns = leaf.columns if isinstance(leaf, Rows) else [leaf]
            numbers = [np.array([rows.setdefault(text, len(rows)) for text in each.options]) for each in columns]
            cells = [jnp.asarray(own)[jnp.int32(each.which)] for own, each in zip(numbers, columns, strict=True)]
            picked.append(jnp.where(shown, jnp.stack(cells, -1).ravel(), 0))
            widths += [_capacity([each], vocabulary) for each in columns] * cells[0].size
    table = np.full((len(rows), max(widths)), -1, np.int32)
    for text, row in rows.items():
        table[row, : len(vocabulary.piece(text))] = vocabulary.piece(text)

    # Give every part its widest room, with -1 in the gaps, and then squeeze the gaps out.
    owner = np.repeat(np.arange(len(widths)), widths)
    column = np.concatenate(list(map(np.arange, widths)))
    spread = jnp.asarray(table)[jnp.concatenate(picked)[owner], column]
    for offset, tokens in messages:
        spread = spread.at[offset : offset + len(tokens)].set(tokens)
    size = _capacity(parts, vocabulary)
    places = jnp.where(spread >= 0, jnp.cumsum(spread >= 0) - 1, size)
    return jnp.zeros(size, jnp.int32).at[places].set(spread, mode="drop"), (spread >= 0).sum()


def _leaves(parts: Sequence[Part], shown: Flag) -> Iterator[tuple[OneOf | Rows | Message, Flag]]:
    for part in parts:
        if isinstance(part, When):
            yield from _leaves(part.then, shown & part.condition)
            yield from _leaves(part.otherwise, shown & jnp.logical_not(part.condition))
        else:
            yield OneOf((part,), 0) if isinstance(part, str) else part, shown


def _capacity(parts: Sequence[Part], vocabulary: Vocabulary) -> int:
    def most(part: Part) -> int:
        match part:
            case OneOf(options):
                return max(map(most, options))
            case When(_, then, otherwise):
                return max(_capacity(then, vocabulary), _capacity(otherwise, vocabulary))
            case Rows(columns, filled):
                return sum(most(column) * rows for column, rows in zip(columns, filled, strict=True))
            case Message(tokens):
                return len(tokens)
        return len(vocabulary.piece(part))

    return sum(map(most, parts))
