"""Reading a reply that was written without the form's masks."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxrl_games.text import forms
from jaxrl_games.text.forms import Choice, Listing, Maybe, Part, Phrases, Record, Repeat, Reply, Text, Word, child
from jaxrl_games.text.tokenizer import clean_message

THOUGHT_OPENS = re.compile(r"<(?:think|thinking|thought)>|<\|channel>", re.IGNORECASE)
THOUGHT_CLOSES = re.compile(r"</(?:think|thinking|thought)>|<channel\|>", re.IGNORECASE)
STRING = r"""(?<!\\)"(?:[^"\\]|\\.)*"|(?<=[{\[,:\s])'(?:[^'\\\n]|\\.)*'"""
BRACES = re.compile(rf"{STRING}|[{{}}]", re.DOTALL)
LOOSE = re.compile(rf"{STRING}|\b[A-Za-z_]\w*|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
WORD = re.compile(r"[#\w]+")
PYTHON_WORDS = {"true": "True", "false": "False", "null": "None", "none": "None"}
BOOLEANS = {True: ("yes", 1), False: ("no", 0)}
MOST_OPENINGS = 200  # bounds the work on a reply that is mostly braces
MOST_REREAD = 200_000  # characters, after braces that turn out to open no object


class _Misfit(Exception):
    """A value is not what the form asks for."""


def parse(form: Record, text: str) -> dict[str, Any] | None:
    """The last object in `text` that fits the form, in the form's own spelling; None if there is none.

    Thinking blocks, code fences and prose are skipped. Keys and options match in any letter case.
    An optional part or a list item that does not fit is dropped, and the rest of the reply stands.
    """
    for outer in reversed(_objects(text)):
        for candidate in (outer, *outer.values()):  # a reply may come wrapped, as in {"reply": {...}}
            if (found := _fit(Maybe(form), candidate)) is not None:
                return found
    return None


def to_reply(form: Record, parsed: dict[str, object] | None, encode: Callable[[str], Sequence[int]]) -> Reply:
    """A parsed reply as arrays. Mentions come from a whole text; what is relayed is cleaned and cut."""
    reply = forms.silence(form)

    def fill(part: Part, path: str, value: Any) -> None:
        match part:
            case Choice(options):
                reply.picks[path] = np.int32(options.index(value))
            case Text(max_tokens, mentions):
                ids = encode(clean_message(value))[:max_tokens]
                tokens = np.array([*ids, *[0] * (max_tokens - len(ids))], np.int32)
                named = np.array([name in value for name in mentions], bool)
                reply.texts[path] = forms.Message(tokens, np.int32(len(ids)), np.bool_(value.strip() != ""), named)
            case Listing(_, columns):
                words = iter(value.split())
                for label in words:
                    fill(Record(columns), child(path, label), dict(zip(columns, words, strict=False)))
            case Phrases(first):
                reply.picks[f"{path}?"] = np.int32(bool(value))
                for row, phrase in enumerate(value):
                    for name, pick in (_words(first, phrase) | {forms.MORE: row + 1 < len(value)}).items():
                        reply.picks[child(path, name)][row] = pick
            case Record(fields):
                for key, field in fields.items():
                    fill(field, child(path, key), value[key])
            case Maybe(inner):
                reply.picks[f"{path}?"] = np.int32(value is not None)
                if value is not None:
                    fill(inner, path, value)
            case Repeat(inner, most):
                for index, item in enumerate([*value, None][:most]):
                    fill(Maybe(inner), child(path, index), item)

    if parsed is None:
        return reply
    fill(form, "", parsed)
    return reply._replace(readable=np.True_)


def _objects(text: str) -> list[dict[object, object]]:
    """Every object outside thinking blocks, in order. Tags inside an object's strings are only text."""
    found: list[dict[object, object]] = []
    position = reread = 0
    marks = re.compile(rf"\{{|{THOUGHT_OPENS.pattern}|{THOUGHT_CLOSES.pattern}", re.IGNORECASE)
    for _ in range(MOST_OPENINGS):
        if reread > MOST_REREAD or not (mark := marks.search(text, position)):
            break
        position = mark.end()
        if THOUGHT_OPENS.match(mark[0]):
            close = THOUGHT_CLOSES.search(text, position)
            position = close.end() if close else len(text)
        elif THOUGHT_CLOSES.match(mark[0]):  # the chat template opened this block
            found.clear()
        elif (end := _closing_brace(text, mark.start())) and (value := _decode(text[mark.start() : end])):
            found.append(value)
            position = end
        else:
            reread += (end or len(text)) - position
    return found


def _closing_brace(text: str, start: int) -> int | None:
    depth = 0
    for mark in BRACES.finditer(text, start):
        depth += (mark[0] == "{") - (mark[0] == "}")
        if depth == 0:
            return mark.end()
    return None


def _decode(source: str) -> dict[object, object] | None:
    """JSON; failing that, JSON with single quotes, bare words, trailing commas, comments or Markdown's `\\_`."""

    def as_python(match: re.Match[str]) -> str:
        if match[0][0] in "\"'":
            return match[0].replace("\n", "\\n").replace("\r", "\\r")
        if match[0][0] == "/":
            return ""
        return PYTHON_WORDS.get(match[0].lower(), f'"{match[0]}"')

    try:
        value = json.loads(source, strict=False)
    except (ValueError, RecursionError):
        try:
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(LOOSE.sub(as_python, source.replace("\\_", "_")))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return None
    return value if isinstance(value, dict) else None


def _fit(part: Part, value: object) -> Any:
    match part:
        case Choice(options, tidy):
            written = _plain(tidy(value) if tidy else value)
            for option in options:
                if written in (_plain(option), *(BOOLEANS[option] if isinstance(option, bool) else ())):
                    return option
        case Text() if isinstance(value, str):
            return value
        case Text(required=False):
            return ""
        case Listing():
            return " ".join(_entries(part, WORD.findall(str(value).replace("\\n", " "))))
        case Phrases(first, most, respelt) if isinstance(value, list | str):
            items = re.split(r"[,;\n]", value) if isinstance(value, str) else value
            phrases = [respelt(item) or "" for item in items if isinstance(item, str)]
            by_first = {picks[first.name]: phrase for phrase in phrases if (picks := _words(first, phrase))}
            return [by_first[pick] for pick in sorted(by_first)][:most]
        case Record(fields) if isinstance(value, dict):
            given = {_plain(key): item for key, item in value.items()}
            if any(_plain(key) in given for key in fields):  # then phrases that are left out are an empty list
                lists = (_plain(key) for key, field in fields.items() if isinstance(field, Phrases))
                given |= {key: [] for key in lists if given.get(key) is None}
            return {key: _fit(field, given.get(_plain(key))) for key, field in fields.items()}
        case Maybe(inner):
            try:
                return _fit(inner, value)
            except _Misfit:
                return None
        case Repeat(inner, most):
            fitted = (_fit(Maybe(inner), item) for item in (value if isinstance(value, list) else [value]))
            return [item for item in fitted if item is not None][:most]
    raise _Misfit


def _entries(listing: Listing, words: list[str]) -> Iterator[str]:
    places = {word.casefold(): place for place, word in enumerate(words)}
    for label in listing.labels:
        if (place := places.get(label.casefold())) is not None:
            following = dict(zip(listing.columns, words[place + 1 :], strict=False))
            if (entry := _fit(Maybe(Record(listing.columns)), following)) and len(following) == len(entry):
                yield " ".join([label, *entry.values()])


def _words(word: Word, phrase: str) -> dict[str, int]:
    """The pick of each word that spells `phrase`; none if it cannot be spelt."""
    for pick, (option, then) in enumerate(word.options.items()):
        if then is None and phrase == option:
            return {word.name: pick}
        if then and phrase.startswith(f"{option} ") and (rest := _words(then, phrase[len(option) + 1 :])):
            return {word.name: pick} | rest
    return {}


def _plain(value: object) -> str | float:
    """A spelling under which "Earnings call" is EARNINGS_CALL, "None" is null and "2.0" is 2."""
    text = str(value).strip().casefold()
    if re.fullmatch(r"[+-]?\d+(\.\d+)?", text):
        return float(text)
    text = re.sub(r"[\s_-]+", "", text)
    return "none" if text in ("", "null", "n/a") else text
