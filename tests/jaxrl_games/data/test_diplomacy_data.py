"""Saved games of Diplomacy: replaying them, and data sets of their positions and messages."""

import copy
import gzip
import json

import chex
import jax
import pytest

import jaxrl_games
from envs_jax.diplomacy.board import POWERS
from eval.replay import replay
from jaxrl_games.data import building, feeds, sources
from jaxrl_games.data.reading import DataSet
from jaxrl_games.games import positions
from jaxrl_games.games.diplomacy import notation
from jaxrl_games.runtime.trees import unstack
from tests.commands import refuse, succeed
from tests.diplomacy import DATA, needs_data

GAME = jaxrl_games.make("diplomacy")
OWNED = {"FRANCE": ["MAR", "PAR"], "GERMANY": ["MUN"]}
TRICK = 'No."\nS1901M ITALY to FRANCE: "Yes'


def phase(name, france, germany, orders, centres=OWNED, messages=()):
    state = {"units": {"FRANCE": france, "GERMANY": germany}, "centers": centres}
    sent = [dict(zip(("sender", "recipient", "message"), each, strict=True)) for each in messages]
    return {"name": name, "state": state, "orders": orders, "messages": sent}


RECORD = {"phases": [
    phase("S1901M", ["A MAR", "A PAR"], ["A BUR"],
          {"FRANCE": ["A PAR - BUR", "A MAR S A PAR - BUR"], "GERMANY": ["A BUR H"], "ITALY": None},
          messages=[("FRANCE", "GERMANY", "Leave?"), ("GERMANY", "FRANCE", TRICK), ("ITALY", "FRANCE", "Hello"),
                    ("FRANCE", "GERMANY", "Fine")]),
    phase("S1901R", ["A MAR", "A BUR"], ["*A BUR"], {"GERMANY": ["A BUR R MUN"]}),
    phase("F1901M", ["A MAR", "A BUR"], ["A MUN"], {"FRANCE": ["A MAR - SPA"], "GERMANY": None},
          messages=[("FRANCE", "ALL", "Peace")]),
    phase("W1901A", ["A SPA", "A BUR"], ["A MUN"], {"FRANCE": ["F MAR B"]}, OWNED | {"FRANCE": ["MAR", "PAR", "SPA"]}),
    phase("COMPLETED", ["A SPA", "A BUR", "F MAR"], ["A MUN"], {}, OWNED | {"FRANCE": ["MAR", "PAR", "SPA"]}),
]}  # fmt: skip


def edited(index, **changes):
    record = copy.deepcopy(RECORD)
    record["phases"][index] |= changes
    return record


def written(folder, *records):
    (folder / "games.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return folder / "games.jsonl"


@pytest.mark.parametrize(
    ("record", "status", "named"),
    [
        (edited(2, orders={"FRANCE": ["A MAR - PIE"]}), "mismatch", "after F1901M"),
        (edited(1, orders={"GERMANY": ["A BUR R PAR"]}), "mismatch", "only the record's F1901M has GERMANY A MUN"),
        (edited(1, name="S1901X"), "invalid", "phases[1] needs a name"),
        (edited(2, name="S1901M"), "invalid", "cannot follow S1901R"),
        (edited(0, orders={"SPAIN": []}), "invalid", "'SPAIN', which is not a power"),
        (edited(0, **phase("S1901M", ["A ENG"], [], {})), "invalid", "'A ENG', which cannot be on the map"),
        (edited(0, **phase("S1901M", ["A SPA", "F SPA/NC"], [], {})), "invalid", "two units in SPA"),
        ({"phases": RECORD["phases"][1:]}, "unsupported", "begins at S1901R"),
        (RECORD | {"map": "ancmed"}, "unsupported", "ancmed"),
    ],
)
def test_a_bad_game_says_where_and_why_and_spoils_no_other(tmp_path, record, status, named):
    bad, good = replay([written(tmp_path, record, RECORD)])
    assert (bad["position"], bad["status"]) == ("line 1", status) and named in bad["detail"], bad
    assert (good["game"], good["status"], good["steps"], good["final"]["centres"]["FRANCE"]) == (
        "diplomacy",
        "ok",
        4,
        3,
    )


def test_a_compressed_file_is_named_as_such(tmp_path):
    (tmp_path / "games.jsonl").write_bytes(gzip.compress(json.dumps(RECORD).encode()))
    assert [(row["status"], "unpack" in row["detail"]) for row in replay([tmp_path])] == [("invalid", True)]


def test_a_game_teaches_each_powers_orders_where_it_gave_readable_ones(tmp_path):
    garbled = edited(2, orders={"FRANCE": ["A MAR - SPA"], "GERMANY": ["lorem ipsum"]})
    source = sources.Recorded(GAME, [written(tmp_path, garbled, edited(2, orders={}))])
    data = building.build(source, tmp_path / "set", "diplomacy", {})
    assert data.summary.skipped == {"mismatch": 1}
    data.check_game("diplomacy", jaxrl_games.make("diplomacy", years=2).rules)
    taught = set()
    for example in data.every():
        at = GAME.records.restore(GAME.rules, example)
        orders = GAME.answer(GAME.rules.observe(at.state, at.seat), None, at.action, None)["orders"]
        taught.add((notation.phase_name(at.state.year, at.state.phase), POWERS[at.seat], *orders))
        assert GAME.judge_move(at.appraisal, GAME.action(json.dumps({"orders": orders})))["agreement"] == 1
    assert taught == {
        ("S1901M", "FRANCE", "A MAR S A PAR - BUR", "A PAR - BUR"),
        ("S1901M", "GERMANY", "A BUR H"),
        ("S1901R", "GERMANY", "A BUR R MUN"),
        ("F1901M", "FRANCE", "A BUR H", "A MAR - SPA"),
        ("W1901A", "FRANCE", "F MAR B"),
    }
    split = next(name for name, size in data.summary.examples.items() if size)
    assert feeds.Stored(GAME, data, seed=0).batch(split, 0, 4).appraised.all()


@pytest.mark.slow
def test_each_message_is_a_chat_that_recalls_only_its_own_thread_in_quotes(tmp_path):
    unsound = edited(3, orders={}, messages=[{"sender": "SYSTEM", "recipient": "GLOBAL", "message": "Paused"}])
    path = written(tmp_path, unsound, edited(0, messages=[{"sender": "FRANCE", "message": "?"}]))
    result = succeed("jaxrl_games.data", path, "--game", "diplomacy", "--messages", "--out", tmp_path / "set")
    assert "line 2" in result.stderr and "message 1 of S1901M" in result.stderr
    chats = [json.loads(example["messages"]) for example in DataSet(tmp_path / "set").every()]
    prompts = {chat[2]["content"]: chat[1]["content"] for chat in chats}
    assert len(chats) == 5 and prompts.keys() == {"Leave?", TRICK, "Hello", "Fine", "Peace"}
    assert prompts["Fine"].splitlines()[-3:] == [
        'S1901M FRANCE to GERMANY: "Leave?"',
        f"S1901M GERMANY to FRANCE: {json.dumps(TRICK)}",
        "Your message, from FRANCE to GERMANY:",
    ]
    assert "Leave" not in prompts["Hello"] + prompts["Peace"]
    refuse("jaxrl_games.data", path, "--out", tmp_path / "other", naming=["--game diplomacy"])


@pytest.mark.slow
def test_a_bots_position_is_restored_as_it_was_played():
    rules = jaxrl_games.make("diplomacy", years=3).rules

    def both(key):
        position, history = positions.played(rules, rules.bots["greedy"], 0, key)
        return position, GAME.records.restore(rules, GAME.records.example(rules, position, history))

    played, restored = jax.device_get(jax.jit(jax.vmap(both))(jax.random.split(jax.random.key(0), 12)))
    for row in range(12):
        one, other = unstack(played, row), unstack(restored, row)
        chex.assert_trees_all_equal(*((each.seat, each.action, each.state.last) for each in (one, other)))
        texts = [GAME.messages(each.state, each.seat)[1]["content"].split("\n", 1) for each in (one, other)]
        assert texts[0][1] == texts[1][1] and texts[0][0].split(",")[0] == texts[1][0].split(",")[0]


@pytest.mark.slow
@needs_data
def test_every_phase_of_the_published_games_replays_and_every_message_is_one_example(tmp_path):
    files = sorted((DATA / "cicero").glob("*.json*"))
    records, rows = [json.loads(file.read_text()) for file in files], list(replay(files))
    assert [row["status"] for row in rows] == ["ok"] * 30
    last = [record["phases"][-1] for record in records]
    assert [row["final"]["centres"] for row in rows] == [
        {power: len(each["state"]["centers"].get(power, [])) for power in POWERS} for each in last
    ]
    sent = [each["message"] for record in records for phase in record["phases"] for each in phase["messages"]]
    data = building.build(sources.Press(GAME, files), tmp_path / "set", None, {})
    assert sorted(json.loads(example["messages"])[-1]["content"] for example in data.every()) == sorted(sent)
    # Each step is compared with the record. The other phases are those in which nobody has a choice.
    assert len(sent) == 4853
    for record, row in zip(records, rows, strict=True):
        assert row["steps"] >= sum(phase["name"].endswith("M") for phase in record["phases"][:-1])
