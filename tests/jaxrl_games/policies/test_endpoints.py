"""The errors that these servers give are worded as OpenAI's are."""

import time

import pytest

from jaxrl_games.policies.endpoints import Client, EndpointError, Limits, Sampling
from jaxrl_games.policies.failed_replies import Cause
from jaxrl_games.runtime.policy_names import parse_policy
from tests.endpoint import HANG, HANG_UP, TRICKLE, completion, serving

CHATS = [[{"role": "user", "content": str(number)}] for number in range(12)]
USUAL = Sampling(0.5)
WITH_SCHEMA = Sampling(0.5, schema={"type": "object"})


def client(name, sampling=USUAL, **limits):
    return Client(parse_policy(name), Limits(**limits), sampling)


def echo(request, _=None):
    return completion(request["messages"][-1]["content"])


def refusal(message, status=400):
    return status, {"error": {"message": message, "type": "invalid_request_error"}}


def reasoning_model(request, _):
    if "max_tokens" in request:
        return refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if request.get("temperature", 1) != 1:
        return refusal("Unsupported value: 'temperature' does not support 0.5 with this model.")
    if unknown := request.keys() & {"chat_template_kwargs", "thinking_token_budget"}:
        return refusal(f"Unknown parameter: '{min(unknown)}'.")
    return echo(request) if request["max_completion_tokens"] > 2000 else completion("", "length")


def test_a_slow_server_gets_a_bounded_number_of_requests_and_its_answers_keep_their_order():
    with serving(lambda request, number: time.sleep(0.3 - number % 3 / 10) or echo(request)) as (name, log):
        answers = client(name, concurrency=3).complete(CHATS)
    assert [each.text for each in answers] == list(map(str, range(12))) and log.most_at_once == 3
    assert log.requests[0]["model"] == "org/model@main"


def test_rate_limits_server_errors_lost_connections_and_time_outs_are_retried():
    troubles = [(429, {}), (503, {}), HANG_UP, HANG]
    with serving(lambda request, at: troubles[at // 2] if at % 2 == 0 else echo(request)) as (name, log):
        answers = client(name, concurrency=1, timeout=1.0, retries=1).complete(CHATS[:4])
    assert [each.text for each in answers] == ["0", "1", "2", "3"] and len(log.requests) == 8


@pytest.mark.parametrize(
    ("answer", "requests", "named"),
    [
        (refusal("slow down", 429), 3, "slow down"),
        (refusal("who are you", 401), 1, "#key="),
        ((200, b"<html>"), 1, "failed"),
        ((200, {"ok": True}), 1, "not a chat completion"),
    ],
)
def test_a_server_that_never_answers_is_given_up(answer, requests, named):
    with serving(lambda *_: answer) as (name, log), pytest.raises(EndpointError, match=named) as caught:
        client(name, retries=2).complete(CHATS)
    assert len(log.requests) == requests and caught.value.cause == Cause.UNANSWERED


@pytest.mark.parametrize("trouble", [HANG, TRICKLE], ids=["silent", "trickling"])
def test_a_server_that_hangs_is_given_up_in_time(trouble):
    with serving(lambda *_: trouble) as (name, _):
        waiting = client(f"{name}#retries=0", timeout=0.2)
        began = time.monotonic()
        with pytest.raises(EndpointError, match=r"timed out: no answer in 0\.2 s") as caught:
            waiting.complete(CHATS)
    assert time.monotonic() - began < 5 and caught.value.cause == Cause.TIMED_OUT


def test_a_reasoning_model_plays_at_its_own_temperature_with_room_to_think_and_keeps_the_schema(capsys):
    with serving(reasoning_model) as (name, log):
        asking = client(name, WITH_SCHEMA._replace(thinking_tokens=3000))
        assert [each.text for each in asking.complete(CHATS[:2])] == ["0", "1"]
    assert log.requests[-1].keys() == {"model", "messages", "max_completion_tokens", "response_format"}
    assert log.requests[-1]["max_completion_tokens"] == 1024 + 3000
    assert asking.temperature is None and "without temperature" in capsys.readouterr().err


def test_a_temperature_that_was_asked_for_is_not_given_up():
    with serving(reasoning_model) as (name, _), pytest.raises(EndpointError, match="Leave out --temperature"):
        client(name, Sampling(0.5, temperature_given=True)).complete(CHATS[:1])


@pytest.mark.parametrize(
    ("ending", "fields"),
    [
        ("", {"max_tokens": 1024}),
        (
            "#thinking_tokens=0",
            {"max_tokens": 1024, "reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}},
        ),
        (
            "#thinking_tokens=50#reply_tokens=7",
            {"max_tokens": 57, "thinking_token_budget": 50, "chat_template_kwargs": {"enable_thinking": True}},
        ),
    ],
)
def test_the_budget_for_thinking_reaches_the_server(ending, fields):
    with serving(echo) as (name, log):
        client(name + ending).complete(CHATS[:1])
    assert log.requests == [{"model": "org/model@main", "messages": CHATS[0], "temperature": 0.5, **fields}]


@pytest.mark.parametrize("errors", [1, 2, 3])
def test_early_server_errors_do_not_cost_the_schema(errors):
    with serving(lambda request, at: (500, {}) if at < errors else echo(request)) as (name, log):
        asking = client(name, WITH_SCHEMA, retries=1)
        asking.complete(CHATS[:2])
    assert asking.sends_schema and {"response_format", "temperature"} <= log.requests[-1].keys()


@pytest.mark.parametrize("status", [400, 422, 500])
def test_a_schema_that_the_server_always_fails_on_is_given_up_with_a_warning(status, capsys):
    with serving(lambda request, _: (status, {}) if "response_format" in request else echo(request)) as (name, log):
        asking = client(name, WITH_SCHEMA, retries=0)
        assert [each.text for each in asking.complete(CHATS[:2])] == ["0", "1"]
    assert not asking.sends_schema and log.requests[-1]["temperature"] == 0.5
    assert "without response_format" in capsys.readouterr().err


def test_each_kind_of_failed_completion_has_its_cause():
    move = '{"action": "bet"}'
    cases = [
        (completion(move, reasoning="Or fold?"), (move, Cause.NONE)),
        (completion(" \n"), (" \n", Cause.EMPTY)),
        ((200, {"choices": []}), ("", Cause.EMPTY)),
        (completion("", "length", reasoning_content=move), ("", Cause.CUT_OFF)),
        (completion(None, refusal="I do not gamble."), ("", Cause.REFUSED)),
        (completion("", "content_filter"), ("", Cause.REFUSED)),
        (completion(None, reasoning_content=f"\n{move}"), (move, Cause.NONE)),
        (completion("", reasoning=move), (move, Cause.NONE)),
        (completion(None, reasoning_content=f"Perhaps {move}"), ("", Cause.ONLY_REASONING)),
    ]
    with serving(lambda request, _: cases[int(request["messages"][0]["content"])][0]) as (name, _):
        assert client(name).complete(CHATS[: len(cases)]) == [expected for _, expected in cases]
