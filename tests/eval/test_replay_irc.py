"""Replaying the IRC Poker Database, from a month that was worked out by hand."""

import pytest

from eval.replay import replay
from tests.poker import IRC_HANDS, IRC_ROWS, irc_month

STACKS = [[400, 15, 1110], [1090, 420], [1085, 425, 15], [400, 45, 1080]]


def edited(nick, old, new):
    assert old in IRC_ROWS[nick]
    return IRC_ROWS | {nick: IRC_ROWS[nick].replace(old, new)}


def test_stakes_and_the_order_of_actions_are_rebuilt(tmp_path):
    """A showdown at 10 and 20; heads-up at 20 and 40; a quit and a kick; a short all-in with a side pot."""
    rows = list(replay([irc_month(tmp_path / "holdem" / "199505").parent]))
    assert [(row["game"], row["status"], row["detail"]) for row in rows] == [("poker", "ok", "")] * 4
    assert [row["final"]["stacks"] for row in rows] == STACKS and rows[0]["steps"] == 3 + 3 + 3 + 4


def test_a_month_is_read_once_whichever_of_its_parts_are_named(tmp_path):
    month = irc_month(tmp_path)
    for paths in (list(month.iterdir()), [month / "pdb" / "pdb.{b}"]):
        assert [row["position"] for row in replay(paths)] == [f"line {number}" for number in range(1, 5)]


@pytest.mark.parametrize(
    ("rows", "status", "named"),
    [
        (edited("c`", "800000001", "800000009"), "invalid", "no row of c` for the hand 800000001"),
        (edited("c`", "3 2 Bf", "3 1 Bf"), "invalid", "positions [1, 1, 3]"),
        (edited("c`", "Bf", "Bx"), "invalid", "the row of c`"),
        (edited("{b}", "3c 2d", "3c Ks"), "invalid", "Ks is dealt twice"),
        (edited("{b}", "3c 2d", "3c 2d 4c 4d"), "unsupported", "another game"),
        (edited("{b}", "3c 2d", "Ac Ad"), "mismatch", "{b} finishes with 610, but with 400"),
        (edited("{b}", "bc  kc", "bc  kk"), "mismatch", "{b}'s 'k' (turn) checks with 20 to call"),
        (edited("{b}", "bc  kc", "b   kc"), "mismatch", "{b} has no action left"),
        (edited("c`", "Bf  -", "Bf  c"), "mismatch", "c`'s 'c' (flop) has no turn"),
    ],
)
def test_a_bad_hand_says_where_and_why_and_spoils_no_other(tmp_path, rows, status, named):
    first, *others = replay([irc_month(tmp_path, rows=rows)])
    assert (first["position"], first["status"]) == ("line 1", status) and named in first["detail"], first
    assert [row["status"] for row in others] == ["ok"] * 3


def test_a_garbled_line_and_a_month_without_players_are_invalid(tmp_path):
    rows = replay([irc_month(tmp_path / "a", hands="80000 what\n" + IRC_HANDS), irc_month(tmp_path / "b", rows={})])
    assert [row["status"] for row in rows] == ["invalid", *["ok"] * 4, "invalid"]
