"""Game records and chats as people save them. Each is read as far as it can be without an engine."""

import json
import os
import threading

import numpy as np
import pytest

from jaxrl_games.games import registry
from jaxrl_games.games.diplomacy import saved as diplomacy
from jaxrl_games.games.poker import phh as hand_histories
from jaxrl_games.records import chats, lines
from jaxrl_games.records.documents import documents
from jaxrl_games.records.protocol import BadRecord
from tests.eval.test_replay import OPENING
from tests.jaxrl_games.data.test_diplomacy_data import RECORD
from tests.poker import IRC_HANDS, irc_month, phh
from tests.saving import ADVICE, REFUSED_WAYS, WAYS, saved, shouted

CHAT = {"messages": [{"role": "user", "content": "Olá"}, {"role": "assistant", "content": "Hi"}]}
FILES = {
    "one.JSON": (json.dumps(CHAT, indent=1, ensure_ascii=False), [CHAT]),
    "list.Json": (json.dumps([CHAT, OPENING], indent=1), [CHAT, OPENING]),
    "lines.JSONL": (f"{json.dumps(CHAT)}\n" * 3, [CHAT] * 3),
    "no suffix": (json.dumps(OPENING), [OPENING]),
    "hands.PHHS": ("[1]\nvariant = 'NT'\nmin_bet = 2\n[2]\nvariant = 'FT'\nantes = []\n",
                   [{"variant": "NT", "min_bet": 2}, {"variant": "FT", "antes": []}]),
}  # fmt: skip


def contents(path):
    return [str(each.content) if isinstance(each.content, BadRecord) else each.content for each in documents([path])]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", FILES)
def test_a_folders_records_are_found_however_they_were_saved(tmp_path, name, way):
    text, records = FILES[name]
    assert contents(saved(tmp_path, name, WAYS[way](text)).parent) == records


@pytest.mark.parametrize("way", WAYS)
def test_a_month_of_irc_poker_is_joined_however_it_was_saved(tmp_path, way):
    for file in filter(lambda path: path.is_file(), irc_month(tmp_path).rglob("*")):
        file.write_bytes(WAYS[way](file.read_text()))
    hands = contents(tmp_path)
    assert [hand.summary for hand in hands] == [line.split() for line in IRC_HANDS.splitlines()]
    assert [(len(hand.roster), len(hand.rows)) for hand in hands] == [(3, 3), (2, 2), (3, 3), (3, 3)]


@pytest.mark.parametrize("way", REFUSED_WAYS)
@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_not_utf8_gets_one_error_with_advice(tmp_path, name, way):
    text, _ = FILES[name]
    (error,) = contents(saved(tmp_path, name, REFUSED_WAYS[way](text)))
    assert ADVICE in error


@pytest.mark.parametrize("way", REFUSED_WAYS)
@pytest.mark.parametrize("part", ["hdb", "hroster", "pdb.*"])
def test_the_part_of_a_month_of_irc_poker_that_is_not_utf8_is_named(tmp_path, part, way):
    file = min(irc_month(tmp_path).rglob(part))
    file.write_bytes(REFUSED_WAYS[way](file.read_text()))
    (error,) = contents(tmp_path)
    assert error.startswith(f"{file.name} is not UTF-8") and ADVICE in error


@pytest.mark.parametrize("name", FILES)
def test_records_come_through_a_pipe(tmp_path, name):
    os.mkfifo(pipe := tmp_path / "pipe")
    text, records = FILES[name]
    threading.Thread(target=pipe.write_text, args=(text, "utf-8"), daemon=True).start()
    assert contents(pipe) == records


def test_files_that_were_joined_may_each_keep_their_mark(tmp_path):
    assert contents(saved(tmp_path, "all.jsonl", f"{json.dumps(CHAT)}\n".encode("utf-8-sig") * 3)) == [CHAT] * 3


def test_a_chats_keys_and_roles_may_be_in_capitals():
    record = {"Messages": [{"Role": "USER", "Content": "Olá"}, {"ROLE": "Assistant", "content": [{"Text": "Hi"}]}]}
    for each in (record, {"Prompt": "Olá", "COMPLETION": "Hi"}):
        assert chats.recognises(each) and chats.candidates(each) == [(CHAT["messages"], None)]


def test_a_hanabi_variant_is_not_missed_for_the_case_of_its_key():
    record = shouted(OPENING | {"options": {"variant": "Rainbow"}})
    assert registry.game_of(record) == "hanabi"
    with pytest.raises(BadRecord, match="variant is 'Rainbow'"):
        registry.TEXTS["hanabi"].records.replay(record)
    with pytest.raises(BadRecord, match="its 49 cards"):  # so the options, and each card's keys, were understood
        short = OPENING | {"options": {"variant": "NO VARIANT", "timeBase": 1}, "deck": OPENING["deck"][1:]}
        registry.TEXTS["hanabi"].records.replay(shouted(short))


def test_a_poker_hand_in_capitals_reaches_the_dealer_whole(tmp_path, monkeypatch):
    def dealer(hand):
        raise LookupError(hand)

    monkeypatch.setattr(hand_histories, "Dealer", dealer)
    (record,) = contents(saved(tmp_path, "hand.phh", phh().upper().replace("'NT'", "'nt'")))
    assert registry.game_of(record) == "poker"
    with pytest.raises(LookupError) as dealt:
        hand_histories.play(record)
    (hand,) = dealt.value.args
    assert hand.finishing == [199, 120, 131] and hand.board == [41, 30, 27, 12, 36]  # 4 * rank + suit


def test_a_diplomacy_game_in_another_case_has_the_same_boards_orders_and_messages():
    record = shouted(json.loads(json.dumps(RECORD | {"map": "standard"}).lower()))
    assert registry.game_of(record) == "diplomacy"
    np.testing.assert_equal(diplomacy.phases(record), diplomacy.phases(RECORD))
    assert diplomacy.messages(record)[-1][1:] == ("FRANCE", "ALL", "peace")
    with pytest.raises(BadRecord, match="BUILD_ANY"):
        diplomacy.phases(RECORD | {"Rules": ["build_any"]})


@pytest.mark.parametrize("depth", [33, 100_000])
def test_a_record_that_is_too_deep_spoils_no_other(tmp_path, depth):
    deepest = "[" * 32 + "]" * 32
    found = contents(saved(tmp_path, "a.jsonl", f"{'[' * depth}{']' * depth}\n{deepest}"))
    assert found == ["nested more than 32 levels deep", json.loads(deepest)]


def test_a_table_that_is_too_large_spoils_no_other(tmp_path):
    text = "[1]\n" + f"# {'x' * 1000}\n" * 1000 + "[2]\na = 1\nb = 2"
    assert contents(saved(tmp_path, "a.phhs", text)) == ["over the limit of 1,000,000 characters", {"a": 1, "b": 2}]


def test_json_is_read_no_further_than_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MOST_CHARACTERS", 1000)
    *kept, refused = contents(saved(tmp_path, "a.jsonl", "{}\n" * 1000 + "x" * 5000))
    assert kept == [{}] * 1000 and refused.startswith("line 1001 is over the limit of 1,000 characters")
    assert contents(saved(tmp_path, "b.json", json.dumps([0] * 1000, indent=1))) == [
        "over the limit of 1,000 characters"
    ]
