import json

import numpy as np
import pytest

import jaxrl_games
from eval.evaluation import Request, evaluate
from eval.matches import Referee
from jaxrl_games.games.boardroom import COMPANIES
from jaxrl_games.policies.players import BotPlayer
from jaxrl_games.runtime import cli
from jaxrl_games.runtime.policy_names import BotPolicy
from tests.commands import refuse, succeed


@pytest.mark.slow
def test_every_seat_is_reported_beside_baselines_on_the_same_games():
    flags = "--game", "boardroom", "--policy", "bot:heuristic", "--seat", "all", "--episodes", 6995, "--json"
    report = json.loads(succeed("eval", *flags).stdout)
    assert report["episodes"] == 7000
    assert report["metrics"] == report["baselines"]["bot:heuristic"]
    assert report["lowest_reward"] < report["metrics"]["reward"]["low"] < report["highest_reward"]
    wins = [seat["metrics"]["win_rate"]["mean"] for seat in report["seats"]]
    np.testing.assert_allclose(wins, [0.53, 0.06, 0.06, 0.06, 0.06, 0.18, 0.06], atol=0.045)


def test_a_game_depends_on_the_seed_and_its_number_but_not_on_batching(game):
    player = BotPlayer(game, BotPolicy("bot:heuristic"))
    referee, seats = Referee(game, player), np.arange(11, dtype=np.int32) % 7
    whole, other_seed = (referee.play(player, seats, seed).scores["reward"] for seed in (1, 2))
    player.rows = 4
    np.testing.assert_allclose(referee.play(player, seats, 1).scores["reward"], whole, atol=1e-5)
    assert len(set(whole) | set(other_seed)) == 22


@pytest.mark.slow
def test_emails_and_releases_of_model_opponents_reach_the_prompt(model_folder, tmp_path):
    model, file = str(model_folder), tmp_path / "games.jsonl"
    options = {"turns": 3, "message_tokens": 3}
    evaluate(
        Request(model, "boardroom", options, opponents=model, seat=2, episodes=6, temperature=2.0, save_episodes=file)
    )
    games = [json.loads(line)["turns"] for line in file.read_text().splitlines()]
    later = [line for turns in games for turn in turns[1:] for line in turn["prompt"].splitlines()]
    assert not any("Email" in turns[0]["prompt"] for turns in games)
    assert any(line.startswith("Email from") for line in later)
    assert not any(line.startswith(f"Email from {COMPANIES[2]}") for line in later)
    assert any(line.startswith(COMPANIES[0]) and line.endswith('"') for line in later)


@pytest.mark.slow
def test_unreadable_free_replies_are_holds_with_a_fine(model_folder):
    report = evaluate(Request(str(model_folder), "boardroom", {"turns": 3}, episodes=6, decoding="free"))
    assert report["metrics"]["valid_replies"]["mean"] == 0
    held = report["baselines"]["bot:hold"]["reward"]["mean"]
    assert report["metrics"]["reward"]["mean"] == pytest.approx(held - 3 * 0.3, abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "named"),
    [({"game": None}, "--game"), ({"policy": "bot:nobody"}, "bot:promoter"), ({"seat": 7}, "no seat 7"),
     ({"players": 4}, "exactly 7"), ({"episodes": 0}, "--positions"), ({"positions": 9}, "cannot be scored")],
)  # fmt: skip
def test_a_mistake_is_named(changes, named):
    with pytest.raises(jaxrl_games.UsageError, match=named):
        evaluate(Request(**{"policy": "bot:hold", "game": "boardroom"} | changes))


def test_a_wrong_flag_gets_a_short_error():
    refuse("eval", "--policy", "bot:hold", "--episodes", -1, naming=["--episodes", "from 0"])
    refuse("eval.bench", "train", "--peers", "--peer-python", "absent", naming=["absent", "trl"])


@pytest.mark.parametrize(
    "command",
    [("eval", "--policy", "bot:hold", "--episodes"), ("eval", "--policy", "bot:hold", "--positions"),
     ("eval.tournament", "bot:hold", "bot:random", "--episodes"),
     ("eval.compare", "--a", "x", "--b", "y", "--episodes")],
)  # fmt: skip
def test_more_games_than_memory_holds_are_refused_at_once(command):
    refuse(*command, 100_000_000_000, naming=[command[-1], "10000000"])


def test_more_games_than_memory_holds_are_refused_in_python():
    with pytest.raises(jaxrl_games.UsageError, match="episodes must be at most 10000000"):
        Request("bot:hold", "boardroom", episodes=100_000_000_000)


def test_control_characters_do_not_reach_the_terminal():
    assert cli.printable("a\x1b[2J\ré\n") == "a\\x1b[2J\\ré\n"


@pytest.mark.slow
def test_the_game_benchmark_reports_rates():
    flags = "envs", "--repeats", 1, "--batch", 4, 64, "--peers", "--json"
    rows = [json.loads(line) for line in succeed("eval.bench", *flags).stdout.splitlines()]
    assert len(rows) == 2 and all(row["unit"] == "turns/s" and row["ours"] > 0 < row["compile_seconds"] for row in rows)
    assert all(row["peer_name"] == "plain Python" and row["ratio"] == row["ours"] / row["peer"] for row in rows)
