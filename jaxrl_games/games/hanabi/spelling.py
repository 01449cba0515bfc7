"""How cards, slots, beliefs and moves are written, and the looser spellings that are read as those."""

import re

from envs_jax.hanabi import rules
from envs_jax.hanabi.cards import NO_CARD
from envs_jax.hanabi.marks import Mark
from envs_jax.hanabi.state import hand_size

COLOURS, RANKS = "RYGWB", "12345"
COLOUR_NAMES = ("red", "yellow", "green", "white", "blue")
PLAYERS = "mnopq"  # from the reader, in turn order: me, the next, and so on. None is a colour's letter.
CARDS = tuple(colour + rank for colour in COLOURS for rank in RANKS)
CARDS_IN_VIEW = (*CARDS, "unseen")
MARKS = tuple(mark.name.lower() for mark in Mark)


def _subset(letters: str, mask: int) -> str:
    return {0: "none", 31: "any"}.get(mask) or "".join(letter for bit, letter in enumerate(letters) if mask >> bit & 1)


COLOUR_SETS = tuple(_subset(COLOURS, mask) for mask in range(32))
RANK_SETS = tuple("#" + _subset(RANKS, mask) for mask in range(32))


def slots(players: int) -> tuple[str, ...]:
    return tuple(f"{player}{slot}" for player in PLAYERS[:players] for slot in range(hand_size(players)))


def moves(players: int, mover: int = 0) -> tuple[str, ...]:
    """Every move by id, as made by the player `mover` places after the reader."""

    def spelt(kind: int, offset: int, which: int) -> str:
        player = PLAYERS[(mover + offset) % players]
        if kind in (rules.DISCARD, rules.PLAY):
            return f"{'play' if kind == rules.PLAY else 'discard'} {player}{which}"
        return f"hint {player} {(COLOUR_SETS if kind == rules.COLOUR_HINT else RANK_SETS)[1 << which]}"

    return tuple(spelt(*move) for move in rules.moves(players))


def tidy_colours(written: object) -> str:
    word = str(written).lower()
    return _tidy_set(COLOURS, word[0] if word in COLOUR_NAMES else word)


def tidy_ranks(written: object) -> str:
    return "#" + _tidy_set(RANKS, str(written).removeprefix("#"))


def tidy_card(written: object) -> str:
    return card if (card := str(written).upper()) in CARDS else CARDS_IN_VIEW[NO_CARD]


def tidy_mark(written: object) -> str:
    """What is no mark is read as a wrong one, so that the belief before it still counts."""
    return mark if (mark := str(written).lower()) in MARKS else MARKS[Mark.EMPTY]


def tidy_move(written: object) -> object:
    if not (hint := re.fullmatch(r"\s*(hint\s+\w)\s+(\S+)\s*", str(written), re.IGNORECASE)):
        return written
    return f"{hint[1]} {tidy_ranks(hint[2]) if hint[2][-1] in RANKS else tidy_colours(hint[2])}"


def _tidy_set(letters: str, word: str) -> str:
    """Members may come in any order, and all five may be spelt out."""
    if not word or not set(word.upper()) <= set(letters):
        return word
    return _subset(letters, sum(1 << letters.index(letter) for letter in set(word.upper())))
