"""Hosts other than loopback appear only as text, or behind a transport that stays in this process."""

import json
import random
from functools import partial

import httpx2
import pytest

from jaxrl_games import UsageError
from jaxrl_games.policies.endpoints import Client, EndpointError, Limits, Sampling
from jaxrl_games.runtime.outbound import connections, credentials
from jaxrl_games.runtime.policy_names import parse_policy, without_endpoint_options
from tests.endpoint import completion, serving

OWN_KEY = "own-secret-0123456789"
OPENAIS = {
    "OPENAI_API_KEY": "sk-secret-0123456789",
    "OPENAI_ADMIN_KEY": "sk-admin-secret",
    "OPENAI_ORG_ID": "org-secret",
    "OPENAI_PROJECT_ID": "proj-secret",
    "OPENAI_CUSTOM_HEADERS": "X-Team: secret\nUser-Agent: secret\nAuthorization: Bearer secret",
}
CHAT = [{"role": "user", "content": "Go."}]


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name, value in (OPENAIS | {"OWN_KEY": OWN_KEY, "HF_TOKEN": "hf_secret"}).items():
        monkeypatch.setenv(name, value)


def ask(name):
    return Client(parse_policy(name), Limits(retries=0), Sampling(0.5)).complete([CHAT])[0]


@pytest.mark.parametrize(
    "url", ["https://api.openai.com/v1", "https://eu.api.openai.com/v1", "HTTPS://API.openai.com:443"]
)
def test_openais_key_goes_to_its_own_hosts(url):
    assert credentials.for_endpoint(url, None).key == OPENAIS["OPENAI_API_KEY"]


@pytest.mark.parametrize(
    "url",
    [
        "http://api.openai.com/v1",
        "https://api.openai.com:8443/v1",
        "https://api.openai.com.example.invalid/v1",
        "https://myapi.openai.com/v1",
        "https://api-openai.com/v1",
        "https://example.invalid/api.openai.com",
        "https://api.openai.com@example.invalid/v1",
        "https://example.invalid\\.api.openai.com/v1",
        "https://api.open\u0430i.com/v1",
        "http://127.0.0.1:8000/v1",
    ],
)
def test_no_other_host_gets_it_even_if_it_is_named_or_is_the_base_url(monkeypatch, url):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert credentials.for_endpoint(url, None) == credentials.Credentials()
    with pytest.raises(UsageError, match="only to OpenAI"):
        credentials.for_endpoint(url, "OPENAI_API_KEY")


def test_a_slip_of_one_character_in_the_host_loses_the_key():
    chance, host = random.Random(0), "api.openai.com"
    for _ in range(500):
        at = chance.randrange(len(host) + 1)
        slipped = host[:at] + chance.choice(["", *"aeo0.-_"]) + host[at + chance.randrange(2) :]
        assert bool(credentials.for_endpoint(f"https://{slipped}/v1", None).key) == (slipped == host)


def test_another_services_token_goes_only_to_that_service():
    assert credentials.for_endpoint("https://router.huggingface.co/v1", "HF_TOKEN").key == "hf_secret"
    with pytest.raises(UsageError, match="only to Hugging Face"):
        credentials.for_endpoint("https://example.invalid/v1", "HF_TOKEN")


def test_a_key_goes_unencrypted_to_loopback_alone():
    for url in ("https://example.invalid/v1", "http://localhost:1/v1", "http://127.0.0.1:1", "http://[::1]:1/v1"):
        assert credentials.for_endpoint(url, "OWN_KEY").key == OWN_KEY
    for url in ("http://example.invalid/v1", "http://192.0.2.1:8000/v1", "http://127.0.0.1.example.invalid"):
        with pytest.raises(UsageError, match="unencrypted"):
            credentials.for_endpoint(url, "OWN_KEY")


def test_a_variable_that_is_not_set_is_named_and_a_key_is_never_shown():
    with pytest.raises(UsageError, match="MISSING_KEY is not set"):
        credentials.for_endpoint("https://example.invalid/v1", "MISSING_KEY")
    assert "secret" not in repr(credentials.for_endpoint("https://example.invalid/v1", "OWN_KEY"))


def test_another_server_is_sent_nothing_of_the_environment_but_the_key_that_its_name_gives():
    with serving(lambda *_: completion("Hello")) as (name, log):
        ask(name)
        ask(f"{name}#key=OWN_KEY")
    without, with_key = log.headers
    assert "secret" not in json.dumps(without) and "Authorization" not in without
    assert with_key == without | {"Authorization": f"Bearer {OWN_KEY}"}


def test_openai_is_sent_the_key_the_organisation_and_the_project_whatever_the_base_url(monkeypatch):
    sent = []
    stand_in = httpx2.MockTransport(
        lambda request: sent.append(request) or httpx2.Response(200, json=completion("")[1])
    )
    monkeypatch.setattr(connections, "client", partial(connections.client, transport=stand_in))
    monkeypatch.setenv("OPENAI_BASE_URL", "https://example.invalid/v1")
    monkeypatch.delenv("OPENAI_CUSTOM_HEADERS")
    ask("openai:m@https://api.openai.com/v1#thinking_tokens=100")
    (request,) = sent
    assert request.url == "https://api.openai.com/v1/chat/completions"
    shown = [request.headers[name] for name in ("Authorization", "OpenAI-Organization", "OpenAI-Project")]
    assert shown == ["Bearer sk-secret-0123456789", "org-secret", "proj-secret"]
    body = {"model": "m", "messages": CHAT, "temperature": 0.5, "max_completion_tokens": 1124}
    assert json.loads(request.content) == body


@pytest.mark.parametrize("status", [302, 307, 308])
def test_a_redirect_is_refused_and_the_other_server_hears_nothing(status):
    with serving(lambda *_: completion("Hello")) as (other, heard):
        moved = status, {}, {"Location": other.rpartition("@")[2] + "/chat/completions"}
        with serving(lambda *_: moved) as (name, _), pytest.raises(EndpointError, match="no redirect is followed"):
            ask(f"{name}#key=OWN_KEY")
    assert not heard.requests


def test_a_proxy_is_not_shown_what_goes_to_loopback(monkeypatch):
    with serving(lambda *_: completion("proxy")) as (proxy, heard), serving(lambda *_: completion("own")) as (name, _):
        for variable in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(variable, proxy.rpartition("@")[2].removesuffix("/v1"))
        for variable in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(variable, raising=False)
        assert ask(f"{name}#key=OWN_KEY").text == "own" and not heard.requests


def test_a_key_that_the_server_repeats_is_in_no_reply_or_error():
    answers = [completion(f"I got {OWN_KEY}"), (401, {"error": {"message": f"bad key {OWN_KEY}"}}), (401, {})]
    with serving(lambda _, number: answers[number]) as (name, _):
        assert ask(f"{name}#key=OWN_KEY").text == "I got ***"
        with pytest.raises(EndpointError, match=r"bad key \*\*\*.*\nCheck the key in OWN_KEY"):
            ask(f"{name}#key=OWN_KEY")
        with pytest.raises(EndpointError, match="#key=VARIABLE"):
            ask(name)


@pytest.mark.parametrize(
    "ending", ["#key=sk-secret", "#sk-secret", "#timeout=secret", "/sk-secret-0123456789", f"/{OWN_KEY}#key=OWN_KEY"]
)
def test_a_name_with_a_key_in_it_is_refused_and_not_repeated(ending):
    with pytest.raises(UsageError, match="endpoint") as caught:
        parse_policy(f"openai:m@https://example.invalid/v1{ending}")
    assert "secret" not in str(caught.value)


def test_an_endpoints_options_are_no_part_of_who_plays():
    listed = "self, openai:m@http://127.0.0.1/v1#key=OWN_KEY#timeout=5,runs/#1"
    assert without_endpoint_options(listed) == "self, openai:m@http://127.0.0.1/v1,runs/#1"
