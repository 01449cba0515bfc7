import json
import random

import jsonschema
import pytest

import jaxrl_games
from envs_jax.boardroom.state import SABOTAGE, UNREADABLE

GAME = jaxrl_games.make("boardroom")
FULL = {
    "private_emails": [{"to": "Nexbridge Telecom", "text": "Join {us} // it's true, <think>"}],
    "press_release": {"claim": "Solstice Energy is failing", "marked_truthful": False},
    "action_type": "SABOTAGE",
    "action_target": "Goldspire Industries",
}
TEXT = json.dumps(FULL)
CALL = {"private_emails": [], "press_release": None, "action_type": "EARNINGS_CALL", "action_target": None}


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        json.dumps(FULL, indent=2).replace("\n", "\r\n"),
        f"```json\n{TEXT}\n```",
        f"Here's my move {{as asked:\n{TEXT}\nIt's bold, isn't it? {{}}",
        f'<think>Perhaps {{"action_type": "HOLD"}}.</think>{TEXT}',
        f'{{"action_type": "HOLD"}} would be dull.</think>\n{TEXT}',
        f'<|channel>thought\n{{"action_type": "HOLD"}}<channel|>{TEXT}',
        f'{TEXT}<think>{{"action_type": "HOLD"}}',
        f'Not {{"action_type": "HOLD"}} but {TEXT}',
        TEXT.replace("SABOTAGE", "Sabotage").replace("Goldspire Industries", "goldspire INDUSTRIES"),
        TEXT.replace("action_type", "Action Type").replace("false", '"False"'),
        TEXT.replace("false", "FALSE"),
        TEXT[:-1] + ", // done\n}",
        repr(FULL),
        TEXT.replace('"action_type": "SABOTAGE"', "/* go */ action_type: SABOTAGE"),
        TEXT.replace("action_type", "action\\_type"),
        TEXT.replace("false", '"no"'),
        json.dumps(FULL | {"fallback": {"action_type": "HOLD"}}),
        json.dumps({"reply": FULL}),
        json.dumps(FULL | {"reasoning": "why not", "private_emails": FULL["private_emails"][0]}),
    ],
)
def test_what_models_write_is_read(text):
    assert GAME.parse(text) == FULL


@pytest.mark.parametrize(
    "extra",
    ["", ', "action_target": "none"', ', "action_target": ""', ', "press_release": {}', ', "private_emails": null',
     ', "private_emails": [{"to": "Nobody", "text": "hi"}]'],
)  # fmt: skip
def test_optional_parts_may_be_missing_or_unusable(extra):
    assert GAME.parse(f'{{"action_type": "earnings call"{extra}}}') == CALL


@pytest.mark.parametrize(
    "text",
    ["", "HOLD", "{}", TEXT[:-1], '{"action_type": "DANCE"}', '{"action_type": ["HOLD"]}', f"<think>{TEXT}",
     '{"action_type": "SABOTAGE", "action_target": "Acme"}', "{" * 5000, '{"a":' * 3000 + "1" + "}" * 3000],
    ids=lambda text: text[:20],
)  # fmt: skip
def test_an_unreadable_reply_is_the_penalised_action(text):
    assert GAME.parse(text) is None
    assert GAME.action(text).kind == UNREADABLE


def test_a_reply_becomes_the_action_that_it_says():
    action = GAME.action(TEXT)
    assert (action.kind, action.target, action.release, action.truthful) == (SABOTAGE, 1, True, False)
    assert action.names.tolist() == [0, 0, 0, 0, 0, 1, 0]
    assert not GAME.action(TEXT.replace("Solstice Energy is failing", " ")).release
    assert GAME.action(TEXT.replace("Solstice", "blah " * 100 + "Solstice")).names[5]


def test_only_two_emails_are_kept():
    assert len(GAME.parse(json.dumps(FULL | {"private_emails": FULL["private_emails"] * 3}))["private_emails"]) == 2


def test_mangled_replies_give_nothing_or_something_that_fits_the_schema():
    rng, readable = random.Random(0), 0
    for _ in range(1000):
        chars = list(TEXT)
        for _ in range(rng.randint(1, 3)):
            chars[rng.randrange(len(chars))] = rng.choice(["", *"{}[]\"',:\\\n\0é9"])
        if (parsed := GAME.parse("".join(chars))) is not None:
            jsonschema.validate(parsed, GAME.schema)
            readable += 1
    assert 50 < readable < 950
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(FULL | {"action_type": "DANCE"}, GAME.schema)
