"""Evaluating on a game in plain Python."""

import json

import pytest

from eval import compare, tables
from jaxrl_games.policies.chat_generator import ChatGenerator
from tests.endpoint import HANG, HANG_UP, completion, serving
from train import api

RULES = "Say yes. " + "That is the rule. " * 70 + "Begin."
GAMES = f"""
class Agree:
    "Pays 1 for each yes, in two turns."
    def __init__(self, players=1, broken=()):
        self.players, self.broken, self.games = players, broken, 0
    def reset(self, seed):
        self.left, self.seat, self.games = 2, 0, self.games + 1
        return {RULES!r}
    def step(self, reply):
        if self.games in self.broken and self.left == 1:
            raise TimeoutError("no word")
        self.last_reply_valid = reply == "yes"
        self.left, self.seat = self.left - 1, (self.seat + 1) % self.players
        return {RULES!r} + " Again.", [self.last_reply_valid] * self.players, not self.left
"""


@pytest.fixture
def evaluate(desk):
    (desk / "games.py").write_text(GAMES)
    return lambda policy, **settings: api.evaluate(policy, game="games.py:Agree", **settings)


def test_failed_replies_are_counted_by_cause_shown_and_saved(evaluate, desk):
    replies = ["yes", "<think>no</think> yes", "", "no", "<think>yes", "<think>yes</think>"]
    answers = [*map(completion, replies), completion("", "length"), completion(None, refusal="Never.")]
    with serving(lambda _, number: answers[number]) as (name, _):
        report = evaluate(f"{name}#concurrency=1", episodes=4, save_episodes="games.jsonl")
    causes = {"empty": 1, "cut_off": 1, "refused": 1, "only_reasoning": 2, "illegal": 1}
    assert report["failed_replies"] == {"policy": {"replies": 8, "failed": 6, "causes": causes}}
    assert report["metrics"]["reward"]["mean"] == 2 / 4
    assert "6 of 8 replies failed (1 empty, 1 cut off" in tables.to_text(report)
    saved = [json.loads(line)["turns"] for line in (desk / "games.jsonl").read_text().splitlines()]
    assert [turns[0].get("failed") for turns in saved] == [None, None, "empty", "illegal"]


def test_an_opponent_that_never_replies_is_counted_apart(evaluate):
    with serving(lambda *_: completion("yes")) as (name, _), serving(lambda *_: completion("", "length")) as (mute, _):
        report = evaluate(name, opponents=mute, players=2, episodes=3)
    assert report["failed_replies"] == {
        "policy": {"replies": 3, "failed": 0, "causes": {}},
        "opponents": {"replies": 3, "failed": 3, "causes": {"cut_off": 3}},
    }


@pytest.mark.parametrize(("trouble", "cause"), [(HANG, "timed_out"), (HANG_UP, "unanswered")], ids=["hangs", "dies"])
def test_when_an_endpoint_fails_in_mid_game_only_the_games_that_ended_are_scored(evaluate, trouble, cause):
    """Sixteen games end. The next two have had one turn each."""
    server = serving(lambda _, number: completion("yes") if number < 34 else trouble)
    with server as (name, _), pytest.raises(ValueError, match=r"timed out|failed") as caught:
        evaluate(f"{name}#retries=0#timeout=1", episodes=18)
    report = caught.value.report
    assert report["lost_episodes"] == 0
    assert (report["episodes"], report["planned_episodes"], report["lowest_reward"]) == (16, 18, 2)
    assert report["failed_replies"]["policy"]["causes"] == {cause: 1} and name in report["failure"]


def test_a_broken_game_is_counted_and_is_in_no_mean_even_if_it_is_a_batch_of_its_own(evaluate):
    with serving(lambda *_: completion("yes")) as (name, _):
        report = evaluate(name, episodes=17, game_options={"concurrent": 1, "broken": [3, 17]})
    assert (report["episodes"], report["lost_episodes"], report["metrics"]["reward"]["mean"]) == (15, 2, 2)
    assert "failure" not in report


def test_an_endpoints_prompt_is_cut_only_on_request_and_that_is_reported(evaluate):
    with serving(lambda *_: completion("yes")) as (name, log):
        whole = evaluate(name, episodes=1)
        cut = evaluate(name, episodes=1, game_options={"prompt_tokens": 20})
    shown = [request["messages"][1]["content"] for request in log.requests]
    assert shown[0] == RULES and len(shown[2].split()) <= 20
    assert (whole["prompts_shortened"], cut["prompts_shortened"]) == (0, 2)
    assert "2 prompts were cut" in tables.to_text(cut) and "were cut" not in tables.to_text(whole)


@pytest.mark.slow
@pytest.mark.parametrize(("options", "cuts"), [({}, 0), ({"prompt_tokens": 64}, 2)])
def test_a_model_and_an_endpoint_read_the_same(evaluate, model_folder, monkeypatch, options, cuts):
    """In one game each has the first turn."""
    read, generate = [], ChatGenerator.answer

    def answer(self, *args):
        tree = (made := generate(self, *args)).generation.tree
        read.extend(self.vocabulary.decode(ids[:n]) for ids, n in zip(tree.prompts, tree.prompt_lengths, strict=True))
        return made

    monkeypatch.setattr(ChatGenerator, "answer", answer)
    with serving(lambda *_: completion("yes")) as (name, log):
        settings = {"players": 2, "seat": "all", "episodes": 2, "free_tokens": 2, "game_options": options}
        report = evaluate(model_folder, opponents=name, **settings)
    sent = log.requests[0]["messages"][1]["content"]
    assert f"\n{sent}<|im_end|>" in read[0] and (sent == RULES) == (not cuts)
    assert report["prompts_shortened"] == 2 * cuts
    assert report["failed_replies"]["policy"]["failed"] == 2


def test_a_long_game_that_pays_only_at_its_end_is_played_to_it(desk):
    (desk / "long.py").write_text(
        "class Long:\n"
        "    def reset(self, seed): self.left = 100; return 'Go.'\n"
        "    def step(self, reply): self.left -= 1; return 'Go.', float(not self.left), not self.left\n"
    )
    with serving(lambda *_: completion("On.")) as (name, _):
        metrics = api.evaluate(name, game="long.py:Long", episodes=1)["metrics"]
    assert (metrics["reward"]["mean"], metrics["games_cut_off"]["mean"]) == (1, 0)


def test_a_comparison_reports_cut_prompts_broken_games_and_games_cut_off(evaluate):
    """Each run plays four games of two turns, and the third breaks in its second."""
    options = {"prompt_tokens": 20, "concurrent": 1, "broken": [3]}
    with serving(lambda *_: completion("yes")) as (one, _), serving(lambda *_: completion("no")) as (other, _):
        rows = api.compare([one], [other], game="games.py:Agree", episodes=4, game_options=options)
        short = api.compare([one], [other], game="games.py:Agree", episodes=4, game_options={"most_replies": 1})
    assert {(row["prompts_shortened"], row["lost_episodes"]) for row in rows if row["policy"]} == {(8, 1)}
    assert f"{other}: 8 prompts were cut" in compare.to_text(rows) and "1 more games broke" in compare.to_text(rows)
    assert [row["mean"] for row in short if row["metric"] == "games_cut_off" and row["policy"]] == [1, 1]
