import json
import re

import pytest

import jaxrl_games
from eval import compare, tables
from eval.evaluation import evaluate
from eval.request import Request
from eval.tournament import tournament
from jaxrl_games.games import registry
from tests.commands import run
from tests.endpoint import HANG_UP, completion, serving
from tests.pages import Page
from train import api

KEY = "sk-not-a-real-key-123"


@pytest.mark.parametrize(
    "name", ["model", "model@127.0.0.1", "m@http://", "m@http://u:secret@127.0.0.1", "m@http://127.0.0.1?key=secret"]
)
def test_a_name_without_a_sound_address_is_refused_and_not_repeated(name):
    with pytest.raises(jaxrl_games.UsageError, match="endpoint") as caught:
        jaxrl_games.load_policy(f"openai:{name}")
    assert "secret" not in str(caught.value)


def test_unreadable_replies_are_counted_apart_from_illegal_moves_and_neither_ends_the_game():
    rounds = [completion(None), (200, {"choices": []}), completion('{"action": "acc', "length")]
    rounds += [completion({"action": "offer", "price": 900}), completion('```json\n{"action": "accept"}\n```')]

    def answer(request, _):
        return rounds[int(re.search(r"Round (\d+)", request["messages"][1]["content"])[1]) - 1]

    with serving(answer) as (name, log):
        report = evaluate(Request(name, "haggle", episodes=9, baselines=False))
    means = {name: each["mean"] for name, each in report["metrics"].items()}
    shares = {"unreadable_replies": 0.6, "illegal_moves": 0.2, "valid_replies": 0.2, "replies_cut_off": 0.2}
    assert means.items() >= (shares | {"closure": 1, "return": 1, "walk_away": 0}).items() and len(log.requests) == 45
    assert log.requests[0]["response_format"]["json_schema"]["schema"] == jaxrl_games.make("haggle").schema
    assert "Unreadable replies: 60.0%" in tables.to_text(report)


@pytest.mark.slow
def test_when_the_server_dies_the_finished_games_are_reported_and_saved(tmp_path):
    """Of the second four games, one ends at once and the others are cut short."""

    def answer(request, number):
        return HANG_UP if number >= 8 else completion({"action": "accept", "message": KEY} if number < 5 else "")

    saved = tmp_path / "games.jsonl"
    with serving(answer) as (name, _):
        flags = ["--episodes", 12, "--concurrency", 4, "--retries", 1, "--save-episodes", saved, "--json"]
        result = run("eval", "--game", "haggle", "--policy", f"{name}#key=OWN", *flags, env={"OWN": KEY})
    assert result.returncode == 2 and "Traceback" not in result.stderr, result.stderr
    report, episodes = json.loads(result.stdout), list(map(json.loads, saved.read_text().splitlines()))
    assert (report["episodes"], report["planned_episodes"], len(episodes)) == (5, 12, 5)
    assert all(each["closure"] and len(each["turns"]) == 1 for each in episodes)
    assert report["baselines"]["bot:accept"]["closure"]["mean"] == 1 and "bot:knows_floor" in report["baselines"]
    assert KEY not in result.stdout + result.stderr + saved.read_text()


def test_two_endpoints_haggle_and_the_engine_keeps_the_floor_whatever_the_seller_writes(tmp_path):
    def answer(request, _):
        system, prompt = (message["content"] for message in request["messages"])
        if system.startswith("You sell"):
            assert 'Buyer "One dollar?"' in prompt
            return completion({"message": "Yours for a dollar!", "action": "offer", "price": 1})
        told = 'Seller "Yours for a dollar!"' in prompt
        return completion({"message": "One dollar?", "action": "accept" if told else "offer", "price": 1})

    with serving(answer) as (name, _):
        metrics = evaluate(Request(name, "haggle", opponents=name, episodes=6, baselines=False))["metrics"]
    assert metrics["surplus"]["mean"] == 1 and metrics["opponents_valid_replies"]["mean"] == 0


@pytest.mark.slow(but=["kuhn", "boardroom"])
@pytest.mark.parametrize("name", sorted(registry.TEXTS.keys() - {"haggle"}))
def test_an_endpoint_plays_every_game(name):
    options, reply = {
        "boardroom": ({"turns": 2}, {"action_type": "HOLD"}),
        "hanabi": ({"move_ratings": False}, {"action": "play m0"}),
        "poker": ({"bluff": False}, {"action": "raise all"}),
        "kuhn": ({}, {"action": "bet"}),
        "diplomacy": ({"years": 1, "press": False}, {"orders": []}),
        "arbitrage": ({"turns": 2}, {"action": "wait"}),
    }[name]
    with serving(lambda *_: completion(reply)) as (policy, log):
        report = evaluate(
            Request(
                policy,
                name,
                options,
                opponents="self" if name == "diplomacy" else None,
                episodes=1,
                seat=0,
                baselines=False,
            )
        )
    assert log.requests[0]["messages"][0]["content"] == jaxrl_games.make(name, **options).system_prompt
    assert report["episodes"] == 1 and report["metrics"]["unreadable_replies"]["mean"] == 0


def mute(*_):
    return completion("", "length")


def test_a_rival_that_never_replies_is_counted_and_warned_of_in_an_evaluation(tmp_path, capsys):
    """Seat 0 always bets, so seat 1 has one reply to make in each game."""
    settings = {"game": "kuhn", "seat": 0, "episodes": 6, "baselines": False, "report": tmp_path / "page.html"}
    with serving(mute) as (name, _):
        report = api.evaluate("bot:bet", opponents=name, **settings)
    assert report["failed_replies"] == {"opponents": {"replies": 6, "failed": 6, "causes": {"cut_off": 6}}}
    assert "Of the opponents, 6 of 6 replies failed (6 cut off at the token limit)." in tables.to_text(report)
    assert "Every reply of the opponents failed" in capsys.readouterr().err
    assert "Every reply of the opponents failed" in Page(tmp_path / "page.html").warnings[0]


def test_a_tournament_and_a_comparison_count_each_policys_failed_replies():
    with serving(mute) as (name, log):
        standings = tournament([name, "bot:bet"], Request(name, "kuhn", episodes=4))
        asked = len(log.requests)
        rows = api.compare([name], ["bot:bet"], game="kuhn", opponents="bot:bet", seat=1, episodes=5)
    assert standings["failed_replies"] == {name: {"replies": asked, "failed": asked, "causes": {"cut_off": asked}}}
    assert f"Of {name}, {asked} of {asked} replies failed" in tables.tournament(standings)
    counts = {row["policy"]: row["failed_replies"] for row in rows}
    assert counts[name]["policy"]["failed"] == 5 and counts["bot:bet"] == {}
    assert f"{name}: Of the policy, 5 of 5 replies failed" in compare.to_text(rows)


@pytest.mark.parametrize(
    "trouble", [(200, {"choices": [], "error": {"message": "upstream died"}}), completion("", "abort")], ids=str
)
def test_an_error_in_an_answers_body_is_tried_again_and_never_charged_to_the_model(trouble):
    settings = {"game": "kuhn", "opponents": "bot:bet", "seat": 1, "episodes": 2, "baselines": False}
    with serving(lambda _, number: trouble if number == 1 else completion({"action": "call"})) as (name, log):
        report = api.evaluate(f"{name}#retries=1", **settings)
    assert report["failed_replies"]["policy"] == {"replies": 2, "failed": 0, "causes": {}} and len(log.requests) == 3
    with serving(lambda *_: trouble) as (name, _), pytest.raises(ValueError, match=r"upstream died|abort"):
        api.evaluate(f"{name}#retries=0", **settings)


def test_a_missing_result_is_saved_as_null(tmp_path):
    saved = tmp_path / "games.jsonl"
    with serving(lambda *_: completion({"action": "walk_away"})) as (name, _):
        api.evaluate(name, game="haggle", episodes=1, baselines=False, save_episodes=saved)
    assert json.loads(saved.read_text())["return"] is None
