"""Every game on the server: through OpenEnv's own client, and in the page. JAXRL_SCREENSHOTS names a folder."""

import json
import os
import random
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from selenium.webdriver.support.ui import WebDriverWait

from jaxrl_games.games import registry
from tests.peers.serving import Person, ask, say, serving

OPTIONS = {"boardroom": {"turns": 3}, "diplomacy": {"years": 1}, "arbitrage": {"turns": 4}, "poker": {"bluff": False}}
# Those that compile quickest, and do not end the game at once.
OPPONENTS = {"kuhn": "bot:bet", "poker": "bot:call", "diplomacy": "bot:random", "boardroom": "bot:hold"}
UNKNOWN = " ".join(f"{player}{slot} any #any" for player in "mn" for slot in range(5))
HOLDS = {"orders": ["A BUD H", "F TRI H", "A VIE H"]}
REPLIES = {
    "boardroom": lambda prompt: {"action_type": "HOLD", "action_target": None},
    "hanabi": lambda prompt: {"deduction": UNKNOWN, "action": "play m0"},
    "poker": lambda prompt: {"action": "call" if " call " in prompt else "check"},
    "kuhn": lambda prompt: {"action": "call" if "bet" in prompt else "check"},
    "diplomacy": lambda prompt: {"orders": []} if "press" in prompt else HOLDS,
    "haggle": lambda prompt: {"action": "offer", "price": 80} if "Round 1 " in prompt else {"action": "accept"},
    "arbitrage": lambda prompt: {"item": None, "action": "wait"},
}


@pytest.fixture(scope="module")
def servers():
    """Each game's, started when it is first asked for."""
    with ExitStack() as stack:
        yield cache(
            lambda name: stack.enter_context(serving(name, OPPONENTS.get(name, ""), game_options=OPTIONS.get(name, {})))
        )


@pytest.fixture
def compilations():
    def note(event, seconds, **details):
        if "jaxpr_to_mlir" in event:
            noted.append(details)

    noted = []
    jax.monitoring.register_event_duration_secs_listener(note)
    yield noted
    jax.monitoring.unregister_event_duration_listener(note)


def episode(served, seed, opening=()):
    with served.client() as client:
        results = [client.reset(seed=seed), *(say(client, reply) for reply in opening)]
        while not results[-1].done:
            assert len(results) <= served.table.game.rules.max_decisions
            results.append(say(client, REPLIES[served.name](results[-1].observation["prompt"])))
        assert client.state()["step_count"] == len(results) - 1
    return results


@pytest.mark.parametrize("name", registry.TEXTS)
def test_a_whole_episode_needs_no_compiling_and_the_same_seed_repeats_it(servers, compilations, name):
    served = servers(name)
    compilations.clear()
    first, *steps = results = episode(served, 2)
    assert not compilations
    assert "Reply in JSON" in first.observation["system_prompt"] and first.reward is None
    assert len(steps) >= 2 and all(step.observation["valid"] for step in steps[:2])
    assert [bool(result.observation["outcome"]) for result in results] == [False] * len(steps) + [True]
    assert episode(served, 2) == results
    assert any(episode(served, seed) != results for seed in (4, 6, 8))


@pytest.mark.parametrize("name", registry.TEXTS)
def test_after_an_unreadable_reply_the_game_is_played_to_its_end(servers, name):
    results = episode(servers(name), 2, ["I would rather not."])
    assert results[1].observation["valid"] is False
    assert results[1].done == (name == "poker")  # whose penalty is a fold


def test_an_illegal_move_pays_the_penalty_of_the_rule_book(servers):
    held, untargeted = (
        episode(servers("boardroom"), 1, [{"action_type": kind, "action_target": None}])[1]
        for kind in ("HOLD", "SABOTAGE")
    )
    assert untargeted.reward == pytest.approx(held.reward - 0.3) and not untargeted.observation["valid"]
    with servers("hanabi").client() as client:
        assert client.reset(seed=2).observation["prompt"].startswith("Lives 3, hints 8")
        assert say(client, {"deduction": UNKNOWN, "action": "discard m0"}).observation["prompt"].startswith("Lives 2")


def test_the_rewards_are_those_of_the_clients_seat(servers):
    """Against a bot that always bets, a call wins 2 with the king and loses 2 with the jack."""
    paid = set()
    for seed in range(16):
        first, *steps = episode(servers("kuhn"), seed)
        card, situation = first.observation["prompt"].removeprefix("You hold the ").split(". ")
        assert situation == ["You open", "They bet"][seed % 2]
        paid.add((card, sum(step.reward for step in steps)))
    assert paid - {("queen", 2), ("queen", -2)} == {("king", 2), ("jack", -2)}


def mixed(own, other, keep):
    return np.concatenate([own[:keep], other[keep:]])


SECRETS = {  # a state with what seat 0 may not know taken from another
    "kuhn": lambda a, b: replace(a, cards=np.array([a.cards[0], 3 - a.cards.sum()], a.cards.dtype)),
    "poker": lambda a, b: replace(a, holes=mixed(a.holes, b.holes, 1), board=b.board, strengths=b.strengths),
    "hanabi": lambda a, b: replace(a, hands=mixed(b.hands, a.hands, 1), deck=b.deck),
    "haggle": lambda a, b: replace(a, sellers=b.sellers),
    "arbitrage": lambda a, b: replace(a, sellers=b.sellers),
    "boardroom": lambda a, b: replace(a, cash=mixed(a.cash, b.cash + 9, 1), lies=mixed(a.lies, b.lies + 2, 1)),
}


@pytest.mark.parametrize("name", SECRETS)
def test_neither_secrets_nor_the_seed_change_what_a_client_is_sent(servers, monkeypatch, name):
    served = servers(name)
    table, (turn, other) = served.table, map(served.table.start, (2, 4))
    changed = SECRETS[name](turn.match.state, other.match.state)
    assert not all(jax.tree.leaves(jax.tree.map(np.array_equal, changed, turn.match.state)))

    def sent(state, seed):
        key = jax.random.fold_in(turn.key, seed)
        dealt = table._turn(turn.match._replace(state=state), 0, key, turn.words, turn.others_replies)
        monkeypatch.setattr(table, "start", lambda _: dealt)
        with served.client() as client, served.socket("/page/ws") as page:
            reset = {"seed": seed, "episode_id": "one"}
            return client.reset(**reset), client.state(), ask(page, "reset", reset), ask(page, "state")

    assert sent(changed, 4) == (before := sent(turn.match.state, 2))
    assert before[1] == {"episode_id": "one", "step_count": 0, "game": name, "seat": 0, "opponents_failed_replies": {}}


def inputs(controls):
    for control in controls:
        yield from inputs(control["parts"]) if "parts" in control else [control]


@pytest.mark.parametrize("name", registry.TEXTS)
def test_whatever_is_chosen_in_the_page_is_legal_to_the_end_of_the_game(servers, name):
    """Each draft is made from the last one's controls, so many of its later choices have ceased to be legal."""

    def drafted(view):
        return {
            each["id"]: rng.choice(each["options"])[0] if "options" in each else "hi" if "text" in each else 1
            for each in inputs(view["controls"])
        }

    def answer(kind, **data):
        return ask(page, kind, data)["data"]["observation"]

    rng = random.Random(0)
    with servers(name).socket("/page/ws") as page:
        for seed in range(2):
            view = answer("reset", seed=seed)
            while not view["position"]["done"]:
                draft = drafted(view)
                view = answer("step", draft=drafted(answer("step", draft=draft)) | draft, send=True)
                assert view["position"]["valid"]
            assert view["position"]["outcome"] and not view["controls"]


def boardroom(person):
    assert person.options("action_target") == ["none"]
    person.fill(action_type="SABOTAGE")
    assert len(person.options("action_target")) == 6 and "Vermillion Capital" not in person.options("action_target")
    person.fill(**{"action_target": "Solstice Energy", "private_emails.0?": True, "private_emails.0.text": "Hello"})
    person.fill(**{"press_release?": True, "press_release.claim": "We grew", "press_release.marked_truthful": "yes"})
    return {
        "private_emails": [{"to": "Goldspire Industries", "text": "Hello"}],
        "press_release": {"claim": "We grew", "marked_truthful": True},
        "action_type": "SABOTAGE",
        "action_target": "Solstice Energy",
    }


def hanabi(person):
    assert not any(move.startswith("discard") for move in person.options("action"))  # at eight hints
    person.fill(action=(hint := person.options("action")[-1]))
    return {"action": hint}


def poker(person):
    """The big blind, after a call."""
    assert person.options("action")[-1] == "raise all" and "call" not in person.options("action")
    person.fill(action="raise pot")
    return {"action": "raise pot"}


def kuhn(person):
    assert person.options("action") == ["check", "bet"]
    return {"action": "check"}


def diplomacy(person):
    person.fill(**{"messages.0?": True, "messages.0.to": "ITALY", "messages.0.text": "Peace?"})
    assert "AUSTRIA" not in person.options("messages.0.to")
    person.click("#play")
    person.fill(**{"orders.verb.0": "-", "orders.verb.2": "S"})
    assert person.options("orders.target.0") == ["GAL", "RUM", "SER", "TRI", "VIE"]
    person.fill(**{"orders.target.0": "GAL", "orders.other.2": "A BUD -"})
    assert person.options("orders.target.2") == ["GAL", "TRI"]
    return {"messages": [], "orders": ["A BUD - GAL", "F TRI H", "A VIE S A BUD - GAL"]}


def haggle(person):
    person.fill(action="accept")
    assert json.loads(person.text("#reply"))["price"] is None
    person.fill(action="offer", price="90", message="That is steep")
    return {"message": "That is steep", "bluff": None, "action": "offer", "price": 90}


def arbitrage(person):
    person.fill(item="none")
    assert person.options("action") == ["wait"]
    person.fill(item="chair")
    assert person.options("price")[-1] == "20"  # all the cash
    person.fill(price="12")
    return {"item": "chair", "action": "offer", "price": 12, "give": None}


@pytest.mark.parametrize("name", registry.TEXTS)
def test_a_person_is_offered_legal_choices_and_plays_a_turn(servers, browser, name):
    def photograph(when):
        if folder := os.environ.get("JAXRL_SCREENSHOTS"):
            browser.save_screenshot(f"{folder}/{name}-{when}.png")

    served = servers(name)
    person = Person(browser, served.url, 2)
    expected = globals()[name](person)
    assert json.loads(person.text("#reply")).items() >= expected.items()
    assert person.find("#picture").get_property("naturalWidth") > 0
    photograph("before")
    person.click("#play")
    past = [each.get_attribute("textContent") for each in person.find("#history").find_elements("tag name", "pre")]
    with served.client() as client:  # the same replies, from a client
        client.reset(seed=2)
        results = [say(client, turn.splitlines()[-1]) for turn in reversed(past)]
    assert all(result.observation["valid"] for result in results)
    assert person.text("#prompt") == results[-1].observation["prompt"]
    assert person.text("#status").startswith(f"Your move {len(results) + 1}")
    photograph("after")
    assert not person.complaints()


def test_the_page_shows_the_end_of_a_game_and_a_full_server_and_deals_again(browser):
    with serving("kuhn", "bot:bet", seat=1, clients=1) as served:
        with served.socket("/page/ws") as taken:
            ask(taken, "state")
            person = Person(browser, served.url, 2)
            assert "at capacity" in person.find("#error").text
        person.click("#deal button")
        person.fill(action="fold")
        person.click("#play")
        assert person.text("#status") == "Game over · reward -1" and person.text("#outcome") == "fold rate1"
        assert not person.find("#play").is_displayed() and not person.find("#error").is_displayed()
    assert "connection is lost" in WebDriverWait(browser, 10).until(lambda _: person.find("#error").text)
