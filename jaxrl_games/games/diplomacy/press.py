"""The messages of a saved game as chats, in which the model writes what the sender wrote."""

import json
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from envs_jax.diplomacy.board import POWERS, PROVINCES
from jaxrl_games.games.diplomacy import notation
from jaxrl_games.games.diplomacy.saved import EVERYONE, Message, Phase

RECALLED = 4  # earlier messages in a prompt
SYSTEM = "You are playing Diplomacy as {}. Write your next message, and nothing else."


def chats(messages: list[Message]) -> Iterator[list[dict[str, str]]]:
    threads: defaultdict[frozenset[str], list[Message]] = defaultdict(list)
    for message in messages:
        public = message.recipient == EVERYONE
        thread = threads[frozenset(() if public else (message.sender, message.recipient))]
        lines = [f"Phase: {message.phase.name}", *_board(message.phase)]
        lines += ["Earlier messages:", *map(_quoted, thread[-RECALLED:])] if thread else []
        lines.append(f"Your message, from {message.sender} to {message.recipient}:")
        turns = {"system": SYSTEM.format(message.sender), "user": "\n".join(lines), "assistant": message.text}
        yield [{"role": role, "content": content} for role, content in turns.items()]
        thread.append(message)


def _board(phase: Phase) -> Iterator[str]:
    for seat, power in enumerate(POWERS):
        dislodged = [f"{unit} (dislodged)" for unit in notation.unit_names(phase.dislodged, seat)]
        units = ", ".join(notation.unit_names(phase.units, seat) + dislodged)
        centres = " ".join(PROVINCES[at] for at in np.flatnonzero(phase.owner == seat))
        if units or centres:
            yield f"{power}: {units or 'no units'}; centres {centres or 'none'}"


def _quoted(message: Message) -> str:
    text = json.dumps(message.text, ensure_ascii=False)
    for separator in "\x85\u2028\u2029":  # line breaks that JSON leaves as they are
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return f"{message.phase.name} {message.sender} to {message.recipient}: {text}"
