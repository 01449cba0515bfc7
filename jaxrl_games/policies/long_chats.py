"""Shortening a chat that does not fit. The rules, which a seat's first observation gives, are the last to go."""

from collections.abc import Callable

from jaxrl_games.games.external.driver import Question
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.text.tokenizer import Chat

GAP = "\n[...]\n"
TURN = 2  # messages: an observation and its reply


def fitted(question: Question, length: Callable[[Chat], int], room: int, may_cut_rules: bool) -> Chat:
    """The question's own chat if its `length` is within `room`. Else it loses its oldest turns, then its middle."""
    if length(question.chat) <= room:
        return question.chat
    system, *earlier, last = question.chat
    first = earlier[:TURN] if earlier and earlier[0]["content"] == question.opening else []
    for start in range(len(first) + TURN, len(earlier) + 1, TURN):
        if length(chat := [system, *first, *earlier[start:], last]) <= room:
            return chat

    text = last["content"]
    if first and not text.startswith(question.opening):  # the game gives its rules once
        text = question.opening + GAP + text
    rules = _shared_start(text, question.opening)
    chat = [system, last | {"content": text}]
    kept = len(text)
    while (tokens := length(chat)) > room:
        if not kept:
            raise UsageError(f"The option prompt_tokens, {room}, leaves no room for an observation.")
        kept = int(0.95 * kept * room / tokens)
        head = max(rules, kept // 2)
        if may_cut_rules:
            head = min(head, 3 * kept // 4)  # the end says how the game stands
        elif head >= kept:
            raise UsageError(
                f"The game's rules do not fit in the {room} tokens that the model has for an observation.\n"
                f"Use a model with a longer context, or let them be cut with --game-options prompt_tokens={room}."
            )
        chat = [system, last | {"content": text[:head] + GAP + text[len(text) - (kept - head) :]}]
    return chat


def _shared_start(one: str, other: str) -> int:
    """The number of characters with which both begin."""
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
