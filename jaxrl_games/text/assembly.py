"""Building a prompt's ids on the device, from tables of pieces that were tokenised ahead.

The parts become *slots*, each of which holds one of several texts. A pass backwards finds all that may follow each
slot, and a pass forwards settles its texts against that. Neither depends on any state of the game.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxrl_games.text import templates
from jaxrl_games.text.forms import Message
from jaxrl_games.text.seams import BREAK, END, Heads, Ids, Seams, Settled
from jaxrl_games.text.templates import Flag, Number, OneOf, Part, Quoted, Rows, When


@dataclass(eq=False)
class _Slot:
    options: tuple[str, ...]
    which: Array | np.ndarray | np.bool_ | int
    shown: Flag
    message: Message | None = None  # its ids come after the option's
    ahead: Heads = frozenset()
    steps: dict[str, list[Settled]] = field(default_factory=dict)  # by the text that is carried to it

    @property
    def carries(self) -> bool:
        """Whether text may be carried to it or from it."""
        return any(carried or any(step.carried for step in steps) for carried, steps in self.steps.items())

    @property
    def width(self) -> int:
        own = max(len(step.ids) for steps in self.steps.values() for step in steps)
        return own + (len(self.message.tokens) if self.message else 0)


class _Fork(NamedTuple):
    then: list["_Node"]
    otherwise: list["_Node"]


class _Loop(NamedTuple):
    columns: list[_Slot]
    filled: Sequence[int]
    rows: int


_Node = _Slot | _Fork | _Loop


class Assembly:
    """One prompt. Its parts' values may be traced."""

    def __init__(self, parts: Sequence[Part], seams: Seams) -> None:
        self._nodes = [*_nodes(parts, True), _Slot((END,), 0, True)]
        self.opening = seams.opening(_look_ahead(self._nodes, frozenset(), seams))
        _settle(self._nodes, {self.opening.carried}, seams)
        self.capacity = _capacity(self._nodes)

    @property
    def carries(self) -> bool:
        """Whether any piece is tokenised together with another, which takes a loop on the device."""
        return any(slot.carries for columns in _runs(self._nodes) for slot in columns)

    def tokens(self) -> tuple[Int[Array, "capacity"], Int[Array, ""]]:
        """The ids after the opening's, packed into a buffer that holds the longest prompt, and their count."""
        rows: dict[Ids, int] = {(): 0}
        cells: list[_Slot] = []
        picked = []
        for columns in _runs(self._nodes):
            picked.append(_picked(columns, rows))
            cells += columns * np.size(columns[0].which)
        chosen = jnp.concatenate(picked)
        if self.carries:
            chosen = _follow_carries(cells, chosen, self.opening.carried, rows)

        width_of = {slot: slot.width for slot in set(cells)}
        widths = [width_of[slot] for slot in cells]
        table = np.full((len(rows), max(widths)), -1, np.int32)
        for ids, row in rows.items():
            table[row, : len(ids)] = ids

        # Give every cell its widest room, with -1 in the gaps, and then squeeze the gaps out.
        owner = np.repeat(np.arange(len(widths)), widths)
        column = np.concatenate(list(map(np.arange, widths)))
        spread = jnp.asarray(table)[chosen[owner], column]
        for slot, end in zip(cells, np.cumsum(widths).tolist(), strict=True):
            if message := slot.message:
                live = slot.shown & (jnp.arange(len(message.tokens)) < message.length)
                spread = spread.at[end - len(live) : end].set(jnp.where(live, message.tokens, -1))
        places = jnp.where(spread >= 0, jnp.cumsum(spread >= 0) - 1, self.capacity)
        return jnp.zeros(self.capacity, jnp.int32).at[places].set(spread, mode="drop"), (spread >= 0).sum()


def _nodes(parts: Sequence[Part], shown: Flag) -> Iterator[_Node]:
    for part in templates.flat(parts):
        match part:
            case str():
                yield _Slot((part,), 0, shown)
            case OneOf(options, which):
                yield _Slot(options, which, shown)
            case When(condition, then, otherwise):
                yield _Fork(
                    list(_nodes(then, shown & condition)),
                    list(_nodes(otherwise, shown & jnp.logical_not(condition))),
                )
            case Number(spelt):
                yield from _nodes(spelt, shown)
            case Rows(columns, filled):
                slots = [_Slot(column.options, column.which, shown) for column in columns]
                yield _Loop(slots, filled, np.size(columns[0].which))
            case Quoted(message, closing):
                yield _Slot((f' "{BREAK}',), 0, shown)
                yield _Slot(("",), 0, shown, message)
                yield _Slot((closing + BREAK,), 0, shown)
            case Message(_, length):  # around an empty one, the text on either side meets
                yield _Slot(("", BREAK), length > 0, shown, part)


def _look_ahead(nodes: Sequence[_Node], ahead: Heads, seams: Seams) -> Heads:
    """Tell each slot what may follow it, and return the heads of the whole."""
    for node in reversed(nodes):
        match node:
            case _Slot():
                node.ahead |= ahead
                ahead = seams.heads(node.options, ahead)
            case _Fork(then, otherwise):
                ahead = _look_ahead(then, ahead, seams) | _look_ahead(otherwise, ahead, seams)
            case _Loop(columns, _, rows):
                for _ in range(rows):
                    if (earlier := _look_ahead(columns, ahead, seams)) <= ahead:
                        break
                    ahead |= earlier
    return ahead


def _settle(nodes: Sequence[_Node], carries: set[str], seams: Seams) -> set[str]:
    """Settle each slot, given the texts that may be carried to the first, and return those carried from the last."""
    for node in nodes:
        match node:
            case _Slot():
                steps = seams.steps(node.options, carries, node.ahead)
                node.steps |= steps
                carries = {step.carried for each in steps.values() for step in each}
            case _Fork(then, otherwise):
                carries = _settle(then, carries, seams) | _settle(otherwise, carries, seams)
            case _Loop(columns, _, rows):
                for _ in range(rows):
                    if (later := _settle(columns, carries, seams)) <= carries:
                        break
                    carries = carries | later
    return carries


def _capacity(nodes: Sequence[_Node]) -> int:
    def most(node: _Node) -> int:
        match node:
            case _Fork(then, otherwise):
                return max(_capacity(then), _capacity(otherwise))
            case _Loop(columns, filled):
                return sum(slot.width * rows for slot, rows in zip(columns, filled, strict=True))
        return node.width

    return sum(map(most, nodes))


def _runs(nodes: Sequence[_Node]) -> Iterator[list[_Slot]]:
    """The slots in order, each alone, but for the columns of a loop."""
    for node in nodes:
        match node:
            case _Slot():
                yield [node]
            case _Fork(then, otherwise):
                yield from _runs([*then, *otherwise])
            case _Loop(columns):
                yield columns


def _picked(columns: list[_Slot], rows: dict[Ids, int]) -> Int[Array, "cells"]:
    """The number of each cell's option, or 0 where it is not shown."""
    numbers = [_numbers(slot, rows) for slot in columns]
    if not any(map(np.any, numbers)):
        return jnp.zeros(len(columns) * np.size(columns[0].which), jnp.int32)
    picks = [jnp.asarray(own)[jnp.int32(slot.which)] for own, slot in zip(numbers, columns, strict=True)]
    return jnp.where(columns[0].shown, jnp.stack(picks, -1).ravel(), 0)


def _numbers(slot: _Slot, rows: dict[Ids, int]) -> np.ndarray:
    """Each option's row in the table of ids. Where that depends on carried text, it is its place, counted from 1."""
    if slot.carries:
        return np.arange(len(slot.options)) + 1
    return np.array([rows.setdefault(step.ids, len(rows)) for step in slot.steps[""]])


def _follow_carries(
    cells: list[_Slot], chosen: Int[Array, "cells"], first: str, rows: dict[Ids, int]
) -> Int[Array, "cells"]:
    """Turn places into rows, from left to right. The other cells have nothing carried to them when they are shown."""
    slots = {slot: at for at, slot in enumerate(slot for slot in dict.fromkeys(cells) if slot.carries)}
    texts = {text: at for at, text in enumerate(dict.fromkeys(["", *(text for slot in slots for text in slot.steps)]))}
    entries = [(0, 0)]  # a row of ids, and the text that is carried on
    offsets = np.zeros((len(slots), len(texts)), np.int32)
    for slot, at in slots.items():
        for carried, steps in slot.steps.items():
            offsets[at, texts[carried]] = len(entries) - 1
            entries += [(rows.setdefault(step.ids, len(rows)), texts[step.carried]) for step in steps]
    table = jnp.asarray(np.array(entries, np.int32))

    def step(carried: Array, cell: tuple[Array, Array]) -> tuple[Array, Array]:
        slot, place = cell
        row, onward = table[jnp.asarray(offsets)[slot, carried] + place]
        return jnp.where(place > 0, onward, carried), jnp.where(place > 0, row, 0)

    places, owners = np.array([(at, slots[slot]) for at, slot in enumerate(cells) if slot in slots]).T
    return chosen.at[places].set(jax.lax.scan(step, jnp.int32(texts[first]), (owners, chosen[places]))[1])
