"""Counting the replies that made no move, by cause, whoever wrote them. Nothing here imports JAX."""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple, TypedDict


class Cause(IntEnum):
    """Why a reply failed. Each has one cause."""

    NONE = 0
    EMPTY = 1
    CUT_OFF = 2
    REFUSED = 3
    ONLY_REASONING = 4
    UNREADABLE = 5
    ILLEGAL = 6
    # After these two there is no reply at all, and play stops.
    TIMED_OUT = 7
    UNANSWERED = 8

    @property
    def label(self) -> str:
        """Its name in JSON and in metrics."""
        return self.name.lower()


WORDS = {
    Cause.EMPTY: "empty",
    Cause.CUT_OFF: "cut off at the token limit",
    Cause.REFUSED: "refused",
    Cause.ONLY_REASONING: "with reasoning and no answer",
    Cause.UNREADABLE: "unreadable",
    Cause.ILLEGAL: "with an illegal move",
    Cause.TIMED_OUT: "timed out",
    Cause.UNANSWERED: "not answered by the server",
}
CURES = {
    Cause.CUT_OFF: (
        "For more room, give a model --free-tokens N, or end an endpoint's name with #reply_tokens=N, "
        "or with #thinking_tokens=N if it reasons."
    ),
    Cause.ONLY_REASONING: "Check the server's reasoning parser, or end the endpoint's name with #thinking_tokens=0.",
}

Tally = Counter[Cause]
"""Replies by cause, with the good ones under `Cause.NONE`."""


class Written(NamedTuple):
    """A reply as text, and what is wrong with it before any game has read it."""

    text: str
    cause: Cause

    @classmethod
    def of(cls, text: str, cut_off: bool) -> "Written":
        if cut_off:
            return cls(text, Cause.CUT_OFF)
        return cls(text, Cause.NONE if text.strip() else Cause.EMPTY)


class Summary(TypedDict):
    """A tally in JSON."""

    replies: int
    failed: int
    causes: dict[str, int]  # those that occurred


def taken(tally: Tally) -> Tally:
    """What a player's tally holds. The player goes on counting from 0."""
    held = tally.copy()
    tally.clear()
    return held


def summary(tally: Tally) -> Summary:
    causes = {cause.label: tally[cause] for cause in WORDS if tally[cause]}
    return Summary(replies=tally.total(), failed=sum(causes.values()), causes=causes)


def summaries(tallies: Mapping[str, Tally]) -> dict[str, Summary]:
    """Of those players whose replies can fail."""
    return {who: summary(tally) for who, tally in tallies.items() if tally.total()}


def figures(tally: Tally, prefix: str = "") -> dict[str, int]:
    """For metrics.jsonl. There are none for a player whose replies cannot fail, since it counts nothing."""
    if not tally.total():
        return {}
    made = summary(tally)
    causes = {f"{prefix}failed_replies/{label}": count for label, count in made["causes"].items()}
    return {f"{prefix}replies": made["replies"], f"{prefix}failed_replies": made["failed"], **causes}


def never_replied(made: Summary) -> bool:
    """Whether there were replies, and none of them so much as named a move."""
    return 0 < made["replies"] == made["failed"] and Cause.ILLEGAL.label not in made["causes"]


def in_words(made: Summary) -> str:
    """Such as "3 of 40 replies failed (2 empty, 1 unreadable)"."""
    causes = ", ".join(f"{count} {WORDS[Cause[label.upper()]]}" for label, count in made["causes"].items())
    return f"{made['failed']} of {made['replies']} replies failed" + (f" ({causes})" if causes else "")


def cures(counts: Iterable[Summary]) -> list[str]:
    occurred = {label for made in counts for label in made["causes"]}
    return [cure for cause, cure in CURES.items() if cause.label in occurred]
