"""Here a character counts as a token."""

import random

import pytest

from jaxrl_games import UsageError
from jaxrl_games.games.external.driver import Question
from jaxrl_games.policies.long_chats import fitted

RULES = "R" * 60


def length(chat):
    return sum(len(message["content"]) for message in chat[1:])


def shown(texts, room, opening=RULES, may_cut_rules=False):
    chat = [{"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(texts)]
    question = Question([{"role": "system", "content": "Play."}, *chat], 0, 0, opening)
    return [message["content"] for message in fitted(question, length, room, may_cut_rules)[1:]]


def test_the_turn_with_the_rules_outlasts_later_ones():
    turns = [RULES, "a", "second", "b", "third", "c", "now"]
    assert shown(turns, 77) == turns
    assert shown(turns, 76) == [RULES, "a", "third", "c", "now"]
    assert shown(turns, 64) == [RULES, "a", "now"]
    (merged,) = shown([RULES, "a", "x" * 100 + "now"], 100)
    assert merged.startswith(RULES) and merged.endswith("now")


def test_a_growing_history_loses_its_middle_and_never_the_rules_or_its_end():
    chance = random.Random(0)
    for _ in range(300):
        rules, history = "R" * chance.randrange(1, 400), "h" * chance.randrange(2000) + "!"
        room = int(1.2 * len(rules)) + chance.randrange(20, 500)
        (text,) = shown([rules + history], room, rules)
        assert len(text) <= room and text.startswith(rules) and text.endswith("!")
        assert (text == rules + history) == (len(rules + history) <= room)


def test_rules_that_do_not_fit_are_cut_only_on_request():
    with pytest.raises(UsageError, match=r"(?s)rules do not fit.*prompt_tokens=40"):
        shown([RULES], 40)
    (text,) = shown([RULES + "now"], 40, may_cut_rules=True)
    assert len(text) <= 40 and text.startswith("RRR") and text.endswith("now") and "[...]" in text
