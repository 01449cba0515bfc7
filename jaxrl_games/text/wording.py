"""Every way to write a form, as a graph of text. It is cut only before a space."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from jaxrl_games.text.forms import MORE, Choice, Listing, Maybe, Part, Phrases, Record, Repeat, Text, Word, child


@dataclass(eq=False)
class _Say:
    text: str
    then: "Node"


@dataclass(eq=False)
class _Pick:
    path: str
    branches: list["Node"]


@dataclass(eq=False)
class Write:
    path: str
    then: "Node"


Node = _Say | _Pick | Write | None


def graph(part: Part, path: str, lead: str, then: Node) -> Node:
    """The text of `part`, spaced as `json.dumps` does, after `lead` and before `then`."""
    match part:
        case Choice(options):
            return _Pick(path, [_Say(lead + json.dumps(option, ensure_ascii=False), then) for option in options])
        case Text():
            return _Say(lead + '"', Write(path, _Say('"', then)))
        case Listing(labels, columns):
            node: Node = _Say('"', then)
            for index, label in reversed(list(enumerate(labels))):
                for key, column in reversed(list(columns.items())):
                    node = _Pick(child(child(path, label), key), [_Say(f" {word}", node) for word in column.options])
                node = _Say(f" {label}" if index else f'{lead}"{label}', node)
            return node
        case Phrases(first):
            return _Say(lead + "[", _phrases(first, path, _Say("]", then)))
        case Maybe(inner):
            return _Pick(f"{path}?", [_Say(lead + "null", then), graph(inner, path, lead, then)])
        case Record(fields):
            node = _Say("}", then)
            for index, (key, field) in reversed(list(enumerate(fields.items()))):
                label = f" {json.dumps(key)}:" if index else f"{json.dumps(key)}:"
                named = _Say(label, graph(field, child(path, key), " ", node))
                node = _Say("," if index else lead + "{", named)
            return node
        case Repeat(inner, most):
            node = close = _Say("]", then)
            for index in reversed(range(most)):
                item = child(path, index)
                more = _Say("," if index else "", graph(inner, item, " " if index else "", node))
                node = _Pick(f"{item}?", [close, more])
            return _Say(lead + "[", node)


def _phrases(first: Word, path: str, close: Node) -> Node:
    """The graph's only cycle: the end of a phrase may lead back to the start of another."""
    ending = _Pick(child(path, MORE), [close])

    @cache
    def said(word: Word | None, lead: str = " ") -> Node:
        if word is None:
            return _Say('"', ending)
        return _Pick(child(path, word.name), [_Say(lead + text, said(then)) for text, then in word.options.items()])

    ending.branches.append(_Say(",", said(first, ' "')))
    return _Pick(f"{path}?", [close, said(first, '"')])


def _opens_with_space(node: Node) -> bool:
    if isinstance(node, _Pick):
        return all(map(_opens_with_space, node.branches))
    return isinstance(node, _Say) and node.text.startswith(" ")


def paths(node: Node, text: str, picks: dict[str, int]) -> Iterator[tuple[str, dict[str, int], Node]]:
    """Each way from `node` to the next cut: its text, its picks and where it ends."""
    if node is None or isinstance(node, Write) or (text and _opens_with_space(node)):
        yield text, picks, node
    elif isinstance(node, _Say):
        yield from paths(node.then, text + node.text, picks)
    else:
        for index, branch in enumerate(node.branches):
            yield from paths(branch, text, picks | {node.path: index})
