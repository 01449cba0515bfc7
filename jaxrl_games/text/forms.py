"""Declaring a reply. One declaration gives the sampler's automaton, a JSON Schema and a text parser.

A part is known by its path: `press_release.claim`, `private_emails.0.to`. Whether an optional part or a list
item is there is a choice too, named by its path and a question mark, with the options 0 (no) and 1 (yes).
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jax import Array

ABSENT = -1
MORE = "more"


@dataclass(frozen=True)
class Choice:
    """One of several JSON values."""

    options: tuple[str | int | float | bool | None, ...]
    tidy: Callable[[Any], object] | None = None  # respells what was written without masks, before it is looked up
    times: tuple[int, ...] = ()  # the shape of its pick: within `Phrases`, it is made once for each
    loops: bool = False  # whether option 1 begins another phrase

    def __post_init__(self) -> None:
        if isinstance(self.options, list | range | str):
            object.__setattr__(self, "options", tuple(self.options))


def number(low: int, high: int, decimals: int = 0) -> Choice:
    """The integers from `low` to `high`, divided by 10^decimals. The model writes one digit at a time."""
    return Choice(tuple(value / 10**decimals if decimals else value for value in range(low, high + 1)))


def to_tenths(written: Any) -> object:
    """The `tidy` of a number with one decimal."""
    try:
        return round(float(written), 1)
    except (TypeError, ValueError, OverflowError):
        return written


@dataclass(frozen=True)
class Text:
    """A string of at most `max_tokens`. The reply says which of `mentions` it contains.

    Mentions are the words that the rules react to. Training explores them evenly, as it does a choice's options.
    """

    max_tokens: int
    mentions: tuple[str, ...] = ()
    required: bool = True  # else a written reply that lacks it is read as if it were empty


@dataclass(frozen=True)
class Listing:
    """One string of words: each label in turn, followed by a word from each of `columns`.

    It takes far fewer tokens than nested JSON. Entries that a written reply lacks or garbles are absent.
    """

    labels: tuple[str, ...]
    columns: Mapping[str, Choice]


@dataclass(frozen=True, eq=False)
class Word:
    """A choice within a phrase. Each option maps to the word after it, or to None if it ends the phrase."""

    name: str
    options: Mapping[str, "Word | None"]

    def onward(self) -> list["Word"]:
        """This word and all that may come after it, each once."""
        following = (word for word in dict.fromkeys(self.options.values()) if word)
        return list(dict.fromkeys([self, *(later for word in following for later in word.onward())]))


@dataclass(frozen=True)
class Phrases:
    """A list of up to `most` strings of words, such as orders. It is compiled once, as a loop, however long it is.

    The picks and masks of its words have a row for each phrase. So has `PATH.more`: whether another follows.
    A written list is read in the order of its first word's options, with one phrase for each.
    """

    first: Word
    most: int
    tidy: Callable[[str], str | None] = str  # respells a phrase that was written without masks


@dataclass(frozen=True)
class Record:
    fields: Mapping[str, "Part"]


@dataclass(frozen=True)
class Maybe:
    """The part, or null."""

    part: "Part"


@dataclass(frozen=True)
class Repeat:
    """A list of up to `most` items."""

    part: "Part"
    most: int


Part = Choice | Text | Listing | Phrases | Record | Maybe | Repeat


class Message(NamedTuple):
    tokens: Array | np.ndarray  # [max_tokens]
    length: Array | np.ndarray | np.int32
    filled: Array | np.ndarray | np.bool_  # whether it holds more than spaces
    mentions: Array | np.ndarray  # [len(Text.mentions)]


class Reply(NamedTuple):
    """A filled form, as arrays."""

    picks: dict[str, Any]  # the index of each choice's option, or ABSENT
    texts: dict[str, Message]
    readable: Any


def child(path: str, key: str | int) -> str:
    return f"{path}.{key}" if path else str(key)


def leaves(part: Part, path: str = "") -> Iterator[tuple[str, Choice | Text]]:
    """Every choice and text of the form, in the order of writing."""
    match part:
        case Record(fields):
            for key, field in fields.items():
                yield from leaves(field, child(path, key))
        case Listing(labels, columns):
            yield from leaves(Record(dict.fromkeys(labels, Record(columns))), path)
        case Phrases(first, most):
            yield f"{path}?", Choice((0, 1))
            for word in first.onward():
                yield child(path, word.name), Choice(tuple(word.options), times=(most,))
            yield child(path, MORE), Choice((0, 1), times=(most,), loops=True)
        case Maybe(inner):
            yield f"{path}?", Choice((0, 1))
            yield from leaves(inner, path)
        case Repeat(inner, most):
            for index in range(most):
                yield from leaves(Maybe(inner), child(path, index))
        case _:
            yield path, part


def choices(form: Part, within: str = "") -> dict[str, Choice]:
    return {path: leaf for path, leaf in leaves(form, within) if isinstance(leaf, Choice)}


def texts(form: Part) -> dict[str, Text]:
    return {path: leaf for path, leaf in leaves(form) if isinstance(leaf, Text)}


def silence(form: Part) -> Reply:
    """The reply of a seat that wrote nothing readable."""
    empty = {
        path: Message(np.zeros(text.max_tokens, np.int32), np.int32(0), np.False_, np.zeros(len(text.mentions), bool))
        for path, text in texts(form).items()
    }
    picks = {path: np.full(choice.times, ABSENT, np.int32)[()] for path, choice in choices(form).items()}
    return Reply(picks, empty, np.False_)


def json_schema(part: Part) -> dict[str, object]:
    """The form's shape. Which options are legal depends on the game's state, and is not in the schema."""
    match part:
        case Choice(options):
            return {"enum": list(options)}
        case Text():
            return {"type": "string"}
        case Listing(labels, columns):
            words = "".join(f" ({'|'.join(map(str, column.options))})" for column in columns.values())
            return {"type": "string", "pattern": f"^{' '.join(label + words for label in labels)}$"}
        case Phrases(first, most):
            return {"type": "array", "items": {"type": "string", "pattern": f"^{_pattern(first)}$"}, "maxItems": most}
        case Maybe(inner):
            return {"anyOf": [{"type": "null"}, json_schema(inner)]}
        case Repeat(inner, most):
            return {"type": "array", "items": json_schema(inner), "maxItems": most}
        case Record(fields):
            properties = {key: json_schema(field) for key, field in fields.items()}
            return {"type": "object", "properties": properties, "required": list(fields), "additionalProperties": False}


def _pattern(word: Word) -> str:
    ways = (
        f"({'|'.join(option for option in word.options if word.options[option] is then)})"
        + (f" {_pattern(then)}" if then else "")
        for then in dict.fromkeys(word.options.values())
    )
    return f"({'|'.join(ways)})"
