"""The shapes to which batches of chats are padded.

A step's work grows with its batch's shape, and each new shape is compiled. So there are a few shapes, each for
examples about twice as long as the last, and a batch gets the smallest that holds it.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

SHORT = 64  # tokens; below this a smaller shape saves less than it costs to compile


class Size(NamedTuple):
    """In tokens."""

    prompt: int
    reply: int


def shapes(sizes: Iterable[Size]) -> list[Size]:
    """From the smallest to the largest. Each is no larger than its examples, and the shorter ones, need."""
    remaining = set(sizes)
    found = []
    while remaining:
        found.append(_holding(remaining))
        longest = max(map(sum, remaining))
        remaining = {size for size in remaining if longest > SHORT and 2 * sum(size) <= longest}
    return found[::-1]


def fitting(choices: Sequence[Size], sizes: Iterable[Size]) -> Size:
    needed = _holding(set(sizes))
    return next(shape for shape in choices if shape.prompt >= needed.prompt and shape.reply >= needed.reply)


def _holding(sizes: set[Size]) -> Size:
    return Size(max(size.prompt for size in sizes), max(size.reply for size in sizes))
