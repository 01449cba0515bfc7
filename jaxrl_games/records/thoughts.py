"""Telling a reply's reasoning from its answer, where the reasoning is written inline, between a model's marks."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from jaxrl_games.text.tokenizer import THOUGHT_MARKS

OPENING = re.compile("|".join(re.escape(opening.strip()) for opening, _ in THOUGHT_MARKS))
CLOSING = re.compile("|".join(re.escape(closing.strip()) for _, closing in THOUGHT_MARKS))


class Reply(NamedTuple):
    reasoning: str
    answer: str
    cut: bool = False  # whether it ends inside its reasoning


def split(text: str) -> Reply:
    """The blocks at the start of `text` are its reasoning, whichever model's marks they have.

    The first may lack its opening mark, since some chat templates put that in the prompt.
    """
    first = CLOSING.search(text)
    inside = first is not None and not OPENING.search(text[: first.start()])
    blocks: list[str] = []
    while inside or OPENING.match(text.lstrip()):
        block, *rest = CLOSING.split(text, maxsplit=1)
        blocks.append(unmarked(block))
        if not rest:
            return Reply(joined(blocks), "", cut=True)
        text = rest[0].lstrip()
        inside = False
    return Reply(joined(blocks), text)


def joined(thoughts: Iterable[str]) -> str:
    """Each different thought once. A server may file the same one under two names, or inline as well."""
    return "\n\n".join(dict.fromkeys(thought for thought in map(str.strip, thoughts) if thought))


def unmarked(thought: str) -> str:
    return CLOSING.sub("", OPENING.sub("", thought))


def has_mark(text: str) -> bool:
    return bool(OPENING.search(text) or CLOSING.search(text))
