import json
import re
import time

import pytest

import jaxrl_games
from eval import tables
from eval.evaluation import evaluate
from eval.request import Request
from jaxrl_games.games import registry
from jaxrl_games.policies.endpoints import Client, EndpointError, Limits
from jaxrl_games.runtime.policy_names import parse_policy
from tests.commands import run
from tests.endpoint import HANG_UP, completion, serving

KEY = "sk-not-a-real-key-123"
CHATS = [[{"role": "user", "content": str(number)}] for number in range(12)]


def client(name, schema=None, **limits):
    return Client(parse_policy(name), Limits(**limits), 0.5, schema)


def echo(request):
    return completion(request["messages"][-1]["content"])


def test_a_slow_server_gets_a_bounded_number_of_requests_and_its_answers_keep_their_order(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving(lambda request, number: time.sleep(0.3 - number % 3 / 10) or echo(request)) as (name, log):
        answers = client(name, concurrency=3).complete(CHATS)
    assert [each.text for each in answers] == list(map(str, range(12))) and log.most_at_once == 3
    assert log.keys == {f"Bearer {KEY}"} and log.requests[0]["model"] == "org/model@main"


def test_rate_limits_server_errors_lost_connections_and_time_outs_are_retried():
    troubles = [lambda: (429, {}), lambda: (503, {}), lambda: HANG_UP, lambda: time.sleep(3) or HANG_UP]
    with serving(lambda request, at: troubles[at // 2]() if at % 2 == 0 else echo(request)) as (name, log):
        answers = client(name, concurrency=1, timeout=1.0, retries=1).complete(CHATS[:4])
    assert [each.text for each in answers] == ["0", "1", "2", "3"] and len(log.requests) == 8


@pytest.mark.parametrize(
    ("answer", "requests", "named"),
    [((429, {"error": {"message": "slow down"}}), 3, "slow down"),
     ((401, {"error": {"message": f"bad key {KEY}"}}), 1, "OPENAI_API_KEY"),
     ((200, b"<html>"), 1, "failed"), ((200, {"ok": True}), 1, "not a chat completion")],
)  # fmt: skip
def test_a_server_that_never_answers_is_given_up_without_showing_the_key(monkeypatch, answer, requests, named):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving(lambda *_: answer) as (name, log), pytest.raises(EndpointError, match=named) as caught:
        client(name, retries=2).complete(CHATS)
    assert len(log.requests) == requests and KEY not in str(caught.value)


def test_the_schema_and_the_limits_name_follow_what_the_server_takes():
    def fussy(request, _):
        if "max_tokens" in request:
            return 400, {"error": {"message": "Use 'max_completion_tokens' instead."}}
        return (422, {"detail": "unsupported field"}) if "response_format" in request else echo(request)

    for answer, sent in [(lambda request, _: echo(request), [True] * 3), (fussy, [True, True, False, False, False])]:
        with serving(answer) as (name, log):
            assert len(client(name, {"type": "object"}).complete(CHATS[:3])) == 3
        assert ["response_format" in request for request in log.requests] == sent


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
        result = run("eval", "--game", "haggle", "--policy", name, *flags, env={"OPENAI_API_KEY": KEY})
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
