"""The server's limits and refusals, and the command."""

import json
import logging
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPConnection
from pathlib import Path
from threading import Barrier, Event

import jsonschema
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from jaxrl_games import UsageError
from jaxrl_games.games import registry
from jaxrl_games.games.external.driver import Driver
from jaxrl_games.runtime import plugins
from tests.commands import refuse
from tests.peers.serving import GenericEnvClient, ask, say, serving

COMMAND, CLIENTS = "jaxrl_games.serve", 32
STICKS = f"{Path(__file__).parents[2]}/examples/own_game.py:Game"


@pytest.fixture(scope="module")
def served():
    with serving("kuhn", "bot:random", seat=0, clients=CLIENTS) as server:
        yield server


def get(served, path, method="GET", **headers):
    connection = HTTPConnection(served.url.removeprefix("http://"))
    connection.request(method, path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def played(client, seed, pause=lambda: None):
    results = [client.reset(seed=seed)]
    for action in ("check", "call"):
        pause()
        results += [] if results[-1].done else [say(client, {"action": action})]
    return results


def test_32_clients_at_once_get_the_games_they_would_get_alone_and_one_more_is_refused(served):
    def admitted(stack):
        """The server frees a place just after its client has left."""
        for _ in range(100):
            with suppress(RuntimeError):
                (client := stack.enter_context(served.client())).state()
                return client
            time.sleep(0.05)

    with served.client() as client:
        alone = [played(client, seed) for seed in range(CLIENTS // 2)]
    assert len(set(map(repr, alone))) >= 6
    with ExitStack() as stack, ThreadPoolExecutor(CLIENTS) as pool:
        clients, together = [admitted(stack) for _ in range(CLIENTS)], Barrier(CLIENTS, timeout=60)
        assert list(pool.map(lambda n: played(clients[n], n // 2, together.wait), range(CLIENTS))) == [
            game for game in alone for _ in range(2)
        ]
        with pytest.raises(RuntimeError, match="CAPACITY_REACHED"), served.client() as late:
            late.reset()
        clients[0].close()
        assert admitted(stack).reset(seed=0) == alone[0][0]


def test_without_a_seed_the_games_differ(served):
    with served.client() as client:
        assert len({client.reset().observation["prompt"] for _ in range(30)}) > 1


def test_a_step_outside_a_game_and_a_bad_reset_are_explained(served):
    with served.client() as client:
        with pytest.raises(RuntimeError, match="Reset first"):
            say(client, "")
        played(client, 2**64 - 1)
        with pytest.raises(RuntimeError, match="game is over"):
            say(client, "")
        for seed in (-1, 2**64, 1.5, "7", True):
            with pytest.raises(RuntimeError, match="whole number"):
                client.reset(seed=seed)
        with pytest.raises(RuntimeError, match="not seat"):
            client.reset(seat=1)


def nested(levels):
    """A step that is so deep in all."""
    return {"message": '{"action": "check"}', "metadata": {"x": json.loads("[" * (levels - 3) + "]" * (levels - 3))}}


def test_a_malformed_large_or_deep_action_is_refused_and_the_game_goes_on(served):
    faults = [
        ({"action": "check"}, "VALIDATION_ERROR"),
        ({"message": 5}, "VALIDATION_ERROR"),
        ({"message": "\ud800"}, "INVALID_JSON"),
        ({"message": float("nan")}, "INVALID_JSON"),
        ({"message": "x" * 32768}, "32768 bytes"),
        (nested(9), "8 levels"),
    ]
    with served.client() as client:
        expected = played(client, 3)[1]
        client.reset(seed=3)
        for action, complaint in faults:
            with pytest.raises(RuntimeError, match=complaint):
                client.step(action)
        assert client.step(nested(8) | {"message": "x" * 32000 + '{"action": "check"}'}) == expected


def test_what_no_client_would_send_is_refused_at_once_and_only_a_flood_ends_the_game(served):
    with served.socket() as raw:
        ask(raw, "reset", {"seed": 3})
        for message in ["", "{", "[1]", "9" * 5000, "[" * 30000, b"{}", '{"type": "mcp"}', '{"type": []}', " " * 2**20]:
            raw.send(message)
            assert json.loads(raw.recv(5))["type"] == "error"
        assert ask(raw, "step", nested(4))["data"]["observation"]["valid"]
        with pytest.raises(ConnectionClosedError):
            raw.send(" " * (2**20 + 1))
            raw.recv(5)


@pytest.mark.parametrize("text", ["{" * 32000, "{" * 9 + '\\"' * 7900, "{" * 200 + "/* " * 10000 + "}" * 200], ids=len)
def test_no_reply_takes_long_to_read(served, text):
    with served.client() as client:
        client.reset(seed=3)
        began = time.process_time()
        assert say(client, text).observation["valid"] is False
        assert time.process_time() - began < 2


@pytest.mark.parametrize("path", ["/ws", "/page/ws"])
@pytest.mark.parametrize("politely", [True, False])
def test_a_client_that_leaves_in_mid_request_leaves_no_trace(served, monkeypatch, caplog, capfd, path, politely):
    asked, left, start = Event(), Event(), served.table.start
    monkeypatch.setattr(served.table, "start", lambda seed: (asked.set(), left.wait(30), start(seed))[-1])
    monkeypatch.setattr(logging.getLogger("uvicorn"), "propagate", True)
    with served.socket(path) as raw:
        raw.send(json.dumps({"type": "reset", "data": {}}))
        assert asked.wait(30)
        raw.close() if politely else raw.socket.shutdown(socket.SHUT_RDWR)
    time.sleep(0.1)  # for the server to notice
    left.set()
    with served.client() as client:
        assert played(client, 3)[-1].done
    time.sleep(0.1)
    assert not [each for each in caplog.records if each.name.startswith("uvicorn")] and not capfd.readouterr().err


def test_other_sites_are_refused(served):
    port = served.url.rpartition(":")[2]
    assert get(served, "/")[0] == get(served, "/", Host=f"localhost:{port}")[0] == 200
    for host in (f"elsewhere.invalid:{port}", "127.0.0.1.invalid", "[", ""):
        assert get(served, "/", Host=host)[0] == 403
    for path in ("/ws", "/page/ws"):
        for origin in ("http://elsewhere.invalid", "null", "http://127.0.0.1:1"):
            with pytest.raises(InvalidStatus, match="403"), served.socket(path, origin=origin):
                pass
        with served.socket(path, origin=served.url) as own_page:
            assert ask(own_page, "reset", {})["type"] == "observation"


def test_http_describes_the_game_and_cannot_play_it(served):
    assert json.loads(get(served, "/health")[1]) == {"status": "healthy"}
    assert json.loads(get(served, "/metadata")[1])["name"] == "kuhn"
    schemas = json.loads(get(served, "/schema")[1])
    reply = schemas["action"]["properties"]["message"]["contentSchema"]
    assert reply["properties"] == {"action": {"enum": ["check", "bet", "fold", "call"]}}
    with served.client() as client:
        jsonschema.validate(client.reset().observation, schemas["observation"])
    assert {get(served, path, "POST")[0] for path in ("/reset", "/step", "/mcp", "/page/mcp", "/docs")} == {404}


def test_our_own_adapter_plays_here(served):
    outside = registry.find(plugins.named(f"openenv:{served.url}")).configure({"observation": "prompt"}, None)
    driver = Driver(outside)
    episodes = driver.play(range(8), lambda questions: dict.fromkeys(questions, '{"action": "bet"}'))
    driver.close()
    by_card = [(each.turns[0].prompt.split()[3], each.turns[0].rewards[0]) for each in episodes]
    assert all(reward in {"king.": (1, 2), "queen.": (1, 2, -2), "jack.": (1, -2)}[card] for card, reward in by_card)


def test_a_seat_that_the_game_lacks_or_that_never_has_a_turn_is_a_usage_error():
    with pytest.raises(UsageError, match="before seat 1 has a turn"), serving("haggle", "bot:accept", seat=1):
        pass
    with pytest.raises(UsageError, match="0 to 1"), serving("kuhn", seat=2):
        pass


def test_a_port_in_use_and_a_missing_extra_are_reported_before_jax_is_imported(served):
    refuse(COMMAND, "--game", "kuhn", "--port", served.url.rpartition(":")[2], naming=["taken", "--port"])
    bare = f"import sys; sys.modules.update(openenv=None, jax=None); from {COMMAND}.__main__ import main; main()"
    ended = subprocess.run([sys.executable, "-c", bare, "--game", "kuhn"], capture_output=True, text=True, check=False)
    assert ended.returncode == 2 and "[serve]" in ended.stderr


def test_the_command_serves_a_users_game_on_loopback():
    command = [sys.executable, "-m", COMMAND, "--game", STICKS, "--seat", "1", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Compiling own_game.py:Game" in process.stderr.readline()
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            with GenericEnvClient(url).sync() as client:
                result = client.reset(seed=0)
                while not result.done:
                    result = say(client, {"take": 1})
                assert result.observation["outcome"] == {"win_rate": result.reward > 0} and client.state()["seat"] == 1
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130 and "Traceback" not in process.stderr.read()
        finally:
            process.kill()
