"""Which replies of a chat are learnt, and what is kept of each."""

import random

import pytest

from jaxrl_games.records import chats, thoughts
from jaxrl_games.records.protocol import BadRecord

ASK = {"role": "user", "content": "Your move?"}
CALL = {"name": "roll", "arguments": "{}"}


def record(**reply):
    return {"messages": [ASK, {"role": "assistant", **reply}]}


@pytest.mark.parametrize(
    ("given", "left_out"),
    [
        (record(content="Fold"), None),
        *((record(content="Fold", weight=weight), None) for weight in (1, 1.0, "1", None)),
        *((record(content="Fold", weight=weight), "with weight 0") for weight in (0, 0.0, "0", False)),
        (record(content="Fold", Weight=0), "with weight 0"),
        *((record(content=content), "empty") for content in ("", " \n", None, [], [{"type": "text", "text": ""}])),
        (record(), "empty"),
        (record(content=None, reasoning_content="Weak hand."), "empty"),
        (record(content="<think>Weak hand.</think>\n"), "empty"),
        (record(content="<think>Weak ha"), "cut short"),
        (record(content="Fo", finish_reason="length"), "cut short"),
        (record(content="Fo") | {"stop_reason": "max_tokens"}, "cut short"),
        (record(content="Fold", finish_reason="stop", tool_calls=None) | {"tools": []}, None),
        ({"prompt": "Your move?", "completion": "Fold", "label": False}, "labelled false"),
        ({"prompt": "Your move?", "completion": "Fold", "label": True}, None),
    ],
)
def test_a_reply_is_learnt_unless_it_is_marked_empty_or_cut(given, left_out):
    assert [each.left_out for each in chats.candidates(given)] == [left_out]


def test_a_reply_that_is_not_learnt_is_still_read_by_later_ones():
    bad, good = ({"role": "assistant", "content": content} for content in ("Raise", "Fold"))
    system = {"role": "system", "content": "Play."}
    messages = [system | {"role": "developer"}, ASK, bad | {"weight": 0, "reasoning": "Why not?"}, ASK, good]
    assert chats.candidates({"messages": messages})[1] == ([system, ASK, bad, ASK, good], None)


@pytest.mark.parametrize(
    "reply",
    [
        *({"content": "Fold", key: "Weak hand."} for key in ("reasoning_content", "reasoning", "thinking")),
        {"content": "Fold", "reasoning": "Weak hand.", "reasoning_content": "Weak hand.\n", "thinking": None},
        {"content": "Fold", "reasoning": "<think>Weak hand.</think>"},
        {"content": [{"type": "thinking", "thinking": "Weak hand."}, {"type": "text", "text": "Fold"}]},
        {"content": [{"type": "reasoning", "text": "Weak hand."}, {"text": "Fo"}, {"text": "ld"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Weak hand."}]}, "Fold"]},
        {"content": None, "refusal": "Fold", "thinking": "Weak hand."},
    ],
)
def test_reasoning_is_kept_once_and_apart_from_the_answer(reply):
    ((chat, _),) = chats.candidates(record(**reply))
    assert chat[-1] == {"role": "assistant", "content": "Fold", "reasoning_content": "Weak hand."}


@pytest.mark.parametrize(
    ("given", "status", "naming"),
    [
        (record(content="Fold", weight=0.5), "invalid", "weight of message 2 of messages should be 0 or 1"),
        (record(content=7), "invalid", "message 2 of messages should have text"),
        (record(content="Fold", reasoning={"effort": "low"}), "invalid", "reasoning of message 2"),
        (record(content="Fold", reasoning="\ud800"), "invalid", "surrogate"),
        (record(content=None, tool_calls=[{"type": "function", "function": CALL}]), "unsupported", "tool's call"),
        (record(content="Wait", function_call=CALL), "unsupported", "tool's call"),
        ({"messages": [ASK, {"role": "tool", "content": "6"}]}, "unsupported", "call or result"),
        (record(content="Which die?") | {"tools": [CALL]}, "unsupported", "offers tools"),
        (record(content=[{"type": "image", "text": ""}]), "unsupported", "type 'image'"),
    ],
)
def test_a_chat_that_cannot_be_learnt_as_it_was_meant_is_refused_with_the_cause(given, status, naming):
    with pytest.raises(BadRecord, match=naming) as raised:
        chats.candidates(given)
    assert raised.value.status == status


def test_inline_reasoning_is_found_whatever_its_marks_and_spaces():
    draw = random.Random(0)
    marks = [("<think>", "</think>"), ("", "</think>"), ("<|channel>thought\n", "<channel|>")]
    for _ in range(200):
        reasoning, answer = ("".join(draw.choices("ab <>/|\n", k=draw.randrange(9))).strip() for _ in range(2))
        opening, closing = draw.choice(marks)
        spaces = draw.choices(["", " ", "\n", "\r\n\r\n"], k=4)
        text = "".join(map(str.__add__, spaces, [opening, reasoning, closing, answer]))
        assert thoughts.split(text) == (reasoning, answer, False)
        assert thoughts.split(f" {answer}") == ("", f" {answer}", False)
