"""Carrying replies, on the host, between players who do not share a tokenizer or a form."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np

from jaxrl_games.text import forms
from jaxrl_games.text.forms import Message, Record, Reply

WORD = re.compile(r"\s*\S{1,24}")


class Codec(Protocol):
    def message_ids(self, message: str) -> Sequence[int]: ...

    def decode(self, ids: Iterable[int]) -> str: ...


class Words:
    """Stands in for the tokenizer of a player that shows us none. A word counts as a token."""

    def __init__(self, word: re.Pattern[str] = WORD) -> None:
        self._word = word
        self._ids: dict[str, int] = {}

    def message_ids(self, message: str) -> list[int]:
        return [self._ids.setdefault(word, len(self._ids)) for word in self._word.findall(message)]

    def decode(self, ids: Iterable[int]) -> str:
        words = list(self._ids)
        return "".join(words[id_] for id_ in ids)


class ReplyFormat(NamedTuple):
    form: Record
    codec: Codec


def translated(replies: Reply, source: ReplyFormat, target: ReplyFormat) -> Reply:
    """Replies with any leading axes. The choices and texts that both forms have carry over, and the rest is blank."""
    replies = jax.device_get(replies)
    blank = jax.tree.map(lambda x: np.broadcast_to(x, np.shape(replies.readable) + x.shape), forms.silence(target.form))
    known = {path: choice.options for path, choice in forms.choices(source.form).items()}
    shared = (path for path, choice in forms.choices(target.form).items() if known.get(path) == choice.options)
    texts = {
        path: _retold(replies.texts[path], empty.tokens.shape, source.codec, target.codec)
        for path, empty in blank.texts.items()
        if path in replies.texts
    }
    return Reply(blank.picks | {path: replies.picks[path] for path in shared}, blank.texts | texts, replies.readable)


def _retold(message: Message, shape: tuple[int, ...], source: Codec, target: Codec) -> Message:
    tokens = np.zeros(shape, np.int32)
    lengths = np.zeros(shape[:-1], np.int32)
    for at in np.ndindex(lengths.shape):
        if length := np.asarray(message.length)[at]:
            ids = target.message_ids(source.decode(message.tokens[at][:length].tolist()))[: shape[-1]]
            tokens[at][: len(ids)] = ids
            lengths[at] = len(ids)
    return message._replace(tokens=tokens, length=lengths)
