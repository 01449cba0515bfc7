import json
import os
from pathlib import Path

import pytest

from eval.replay import replay
from tests.commands import refuse, run
from tests.hanabi import exported, exports, stacked

TOP = "R1 R2 Y1 G5 B3  R1 W1 W2 B1 R3"
OPENING = exported(stacked(TOP), [10, 15, 5, 6])


def replayed(tmp_path, record):
    (tmp_path / "game.json").write_text(json.dumps(record))
    (row,) = replay([tmp_path / "game.json"])
    return row


@pytest.mark.skipif("JAXRL_TEST_DATA" not in os.environ, reason="JAXRL_TEST_DATA names no folder of real records")
def test_a_real_game_replays_to_its_score():
    (row,) = replay([Path(os.environ["JAXRL_TEST_DATA"]) / "hanab_live"])
    assert (row["game"], row["status"], row["final"]) == ("hanabi", "ok", {"score": 23})


@pytest.mark.parametrize("players", [2, 5])
def test_exported_games_replay_to_their_scores(tmp_path, players):
    for record, score in exports(20, players):
        row = replayed(tmp_path, record)
        assert (row["status"], row["steps"], row["final"]) == ("ok", len(record["actions"]), {"score": score})


def test_another_seat_may_start_and_a_game_may_be_ended_early(tmp_path):
    actions = [{"type": 0, "target": 6}, {"type": 0, "target": 0}, {"type": 4, "target": 0, "value": 4}]
    row = replayed(tmp_path, OPENING | {"options": {"startingPlayer": 1, "variant": "No Variant"}, "actions": actions})
    assert (row["status"], row["steps"], row["final"]) == ("ok", 2, {"score": 2})


@pytest.mark.parametrize(
    ("change", "status", "named"),
    [
        ({"options": {"variant": "Rainbow (6 Suits)"}}, "unsupported", "Rainbow"),
        ({"options": {"oneExtraCard": True}}, "unsupported", "oneExtraCard"),
        ({"players": list("abcdef")}, "unsupported", "6 players"),
        ({"deck": OPENING["deck"][1:]}, "invalid", "49 cards"),
        ({"deck": [{"suitIndex": 5, "rank": 1}]}, "invalid", "deck[0]"),
        ({"actions": None}, "invalid", "actions should be a list"),
        ({"actions": [{"type": 1, "target": 0}]}, "mismatch", "move 1 (actions[0]) is a discard with all 8"),
    ],
)
def test_a_game_that_is_not_standard_says_why(tmp_path, change, status, named):
    row = replayed(tmp_path, OPENING | change)
    assert row["status"] == status and named in row["detail"]


@pytest.mark.parametrize(
    ("action", "status", "named"),
    [
        ({"type": 0, "target": 0}, "mismatch", "does not hold"),
        ({"type": 2, "target": 1, "value": 2}, "mismatch", "touches no card"),
        ({"type": 3, "target": 0, "value": 1}, "mismatch", "to itself"),
        ({"type": 3, "target": 1, "value": 0}, "invalid", "value from 1 to 5"),
        ({"type": True, "target": 1}, "invalid", "type"),
        ("play", "invalid", "type"),
    ],
)
def test_a_broken_move_is_named_and_the_game_is_scored_up_to_it(tmp_path, action, status, named):
    row = replayed(tmp_path, OPENING | {"actions": [*OPENING["actions"], action, *OPENING["actions"]]})
    assert (row["status"], row["steps"], row["final"]) == (status, 4, {"score": 2})
    assert "move 5 (actions[4])" in row["detail"] and named in row["detail"]


def test_a_move_after_the_end_is_a_mismatch(tmp_path):
    record, _ = exports(20)[0]
    row = replayed(tmp_path, record | {"actions": record["actions"] + record["actions"][-2:-1] * 200})
    assert row["status"] == "mismatch" and f"move {len(record['actions']) + 1} " in row["detail"]


def test_a_folders_records_are_found_by_their_content_and_a_broken_first_line_spoils_no_other(tmp_path):
    line = json.dumps(OPENING)
    for name, text in {"149251": line, "a.json": f"{line[:-9]}\n{line}\n{line}", "notes.txt": "From the site"}.items():
        (tmp_path / name).write_text(text)
    assert [row["status"] for row in replay([tmp_path])] == ["ok", "invalid", "ok", "ok"]


@pytest.mark.slow
def test_the_command_goes_on_past_bad_records_and_fails_for_them_alone(tmp_path):
    variant = json.dumps(OPENING | {"options": {"variant": "\x1b[2J"}})
    (tmp_path / "a.json").write_bytes(json.dumps(OPENING, indent=1).encode("utf-8-sig"))
    (tmp_path / "b.jsonl").write_text(f"{variant}\r\n\r\n{json.dumps(OPENING)}")
    plain = run("eval.replay", tmp_path)
    assert plain.returncode == 0 and "2 ok, 1 unsupported" in plain.stderr and "\x1b" not in plain.stdout

    (tmp_path / "c.jsonl").write_bytes(b'{"deck": \n\xff\n[]\n' + json.dumps(OPENING).encode())
    (tmp_path / "d.json").touch()
    result = run("eval.replay", tmp_path, "--json")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 1
    assert [row["status"] for row in rows] == ["ok", "unsupported", "ok", *["invalid"] * 3, "ok", "invalid"]
    assert [row.get("position") for row in rows[:4]] == [None, "line 1", "line 3", "line 1"]
    refuse("eval.replay", tmp_path / "absent", naming=["absent"])
