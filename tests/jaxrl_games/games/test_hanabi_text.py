"""Hanabi's prompts, reply form and rewards."""

import json
from dataclasses import replace

import chex
import jax
import jsonschema
import numpy as np
import pytest

import jaxrl_games
from envs_jax.hanabi.state import ILLEGAL, movers_view
from jaxrl_games.games import gameplay
from jaxrl_games.games.hanabi.beliefs import Belief, deduction_score
from jaxrl_games.policies import nano
from jaxrl_games.policies.prompts import PromptBuilder
from jaxrl_games.runtime.trees import unstack
from jaxrl_games.text import forms, parsing
from tests.hanabi import after, played
from tests.jaxrl_games.policies.test_prompts import device_ids
from tests.jaxrl_games.text.test_forms import Driver

TOP = "R1 R2 Y1 G5 B3  R1 W1 W2 B1 R3  G1 G2"
MOVES = 10, 15, 5, 6  # seat 0 hints red and seat 1 hints ones; seat 0 plays R1 and seat 1 plays W1
TABLE = "Lives 3, hints 6, deck 38\nDiscards\nFireworks R1 Y0 G0 W1 B0\nCards n0 R1 n1 W2 n2 B1 n3 R3 n4 G2\n"
BEFORE = (
    "m0 any #1 m1 any #2345 m2 any #1 m3 any #2345 m4 any #2345 "
    "n0 R #any n1 YGWB #any n2 YGWB #any n3 YGWB #any n4 R #any"
)
NOW = (
    "m0 any #2345 m1 any #1 m2 any #2345 m3 any #2345 m4 any #any "
    "n0 R #any n1 YGWB #any n2 YGWB #any n3 R #any n4 any #any"
)
MARKED = (
    "m0 any #2345 unseen maybe m1 any #1 unseen maybe m2 any #2345 unseen maybe m3 any #2345 unseen maybe "
    "m4 any #any unseen maybe "
    "n0 R #any R1 useless n1 YGWB #any W2 playable n2 YGWB #any B1 playable n3 R #any R3 later n4 any #any G2 later"
)
MARKING = jaxrl_games.make("hanabi", marks=True, move_ratings=False, reason_tokens=0)
HINTS = "Hints m1 #1 n0 R n3 R"
GAME = jaxrl_games.make("hanabi", reason_tokens=4)


def read(game, reply):
    return parsing.to_reply(game.form, game.parse(json.dumps(reply)), lambda _: [])


def check_prompts(game, vocabulary, count):
    prompter = PromptBuilder(game, vocabulary, False)
    states, _, live = played(game.rules.players, "survivor", 40)
    turns = np.arange(count) * (live.sum(1)[:count] - 1) // (count - 1)
    for state in (unstack(states, at) for at in enumerate(turns)):
        seat = int(state.table.turn) % game.rules.players
        view = jax.jit(seen_by, static_argnums=0)(game, state, seat)
        assert device_ids(prompter, *view) == vocabulary.chat_ids(game.chat(prompter.text(*view)))


def seen_by(game, state, seat):
    return game.rules.observe(state, seat), gameplay.joined(game, state, seat).said


def check_replies(game, vocabulary, count, end=None):
    """Random replies are legal, and a teacher's are ones that the sampler can write."""
    driver, rng = Driver(game.form, game.legal, vocabulary, end), np.random.default_rng(0)
    states, moves, live = played(game.rules.players, "survivor", 40)
    for n in range(count):
        at = n, live[n].sum() - 1 if n % 2 else n
        view = movers_view(jax.device_put(unstack(states, at)))
        allowed = game.rules.legal(view)
        _, text, reply = driver.write(view, lambda listed, _: rng.choice(listed))
        jsonschema.validate(value := json.loads(text), game.schema)
        assert [item["move"] for item in value["move_ratings"]] == [game.moves[i] for i in np.flatnonzero(allowed)]
        assert allowed[game.action(text)] and game.is_valid(view, reply)
        chex.assert_trees_all_equal(reply.picks, read(game, value).picks)

        answer = game.answer(
            jax.device_get(view), None, moves[at], np.where(allowed, rng.uniform(-1, 1, len(allowed)), np.nan)
        )
        script = iter([*vocabulary.continuation(json.dumps(answer | {"reason": "a"})), driver.end])
        _, _, reply = driver.write(view, lambda *_, script=script: next(script))
        assert game.to_action(reply) == moves[at] and game.judge_reply(view, None, reply)["deduction_score"] == 1


@pytest.mark.parametrize(
    ("scaffold", "rest"),
    [
        ("watson", HINTS),
        ("sherlock", f"{HINTS}\nBelief {NOW}"),
        ("mycroft", f"m play m0 R1\nn play n1 W1\nLast belief {BEFORE}"),
    ],
)
def test_each_scaffold_shows_what_it_should(scaffold, rest):
    game = jaxrl_games.make("hanabi", scaffold=scaffold)
    assert game.messages(after(TOP, *MOVES), 0)[1]["content"] == TABLE + rest


def test_the_marked_scaffold_shows_each_slots_belief_card_and_mark():
    text = jaxrl_games.make("hanabi", scaffold="marked").messages(after(TOP, *MOVES), 0)[1]["content"]
    assert text == f"{TABLE.split('Cards')[0]}m play m0 R1\nn play n1 W1\nMarked belief {MARKED}"


def test_marks_in_the_reply_add_nothing_to_the_position_that_mycroft_shows():
    state = after(TOP, *MOVES)
    assert MARKING.messages(state, 0)[1] == GAME.messages(state, 0)[1]
    last_reply = json.dumps({"deduction": MARKED, "action": "play m0"})
    assert MARKING.messages(state, 0, [last_reply, None])[1]["content"].endswith(f"Last belief {NOW}")


def test_the_form_gives_away_no_mark_and_no_visible_card():
    masks = MARKING.legal(MARKING.rules.observe(after(TOP, *MOVES), 0), forms.silence(MARKING.form).picks)
    assert not [path for path in masks if path.endswith(".mark")]
    assert masks["deduction.n1.card"].sum() == 25 and masks["deduction.m1.card"].sum() == 1


@pytest.mark.parametrize(
    ("written", "beliefs", "marks"),
    [(MARKED, 1, 1), (MARKED.replace("playable", "later"), 1, 0.8), (MARKED.replace("m1 any", "m1 R"), 5.4 / 6.4, 1)],
)
def test_marks_are_scored_apart_from_beliefs(written, beliefs, marks):
    view = MARKING.rules.observe(after(TOP, *MOVES), 0)
    judged = MARKING.judge_reply(view, None, read(MARKING, {"deduction": written, "action": "play m0"}))
    assert judged == pytest.approx({"deduction_score": beliefs, "marks_score": marks})


def test_the_reply_to_imitate_is_the_same_on_the_host_and_on_the_device():
    view = MARKING.rules.observe(after(TOP, *MOVES), 0)
    reply = {"deduction": MARKED, "action": "hint n W"}
    assert MARKING.answer(jax.device_get(view), None, 13, None) == reply
    picks = MARKING.judgement_picks(view, None) | MARKING.move_picks(view, np.int32(13))
    chex.assert_trees_all_equal(picks, read(MARKING, reply).picks)
    assert GAME.move_picks(view, 13) is None  # its reason is text


def test_a_garbled_mark_is_wrong_and_leaves_its_belief_alone():
    view = MARKING.rules.observe(after(TOP, *MOVES), 0)
    reply = read(MARKING, {"deduction": MARKED.replace("unseen maybe", "hidden unknown"), "action": "play m0"})
    assert MARKING.judge_reply(view, None, reply) == {"deduction_score": 1, "marks_score": 0.5}


def test_idle_replies_mark_own_cards_maybe_and_the_rest_later():
    view = MARKING.rules.observe(after(TOP, *MOVES), 0)
    assert MARKING.judge_reply(view, None, MARKING.idle_replies(view)["echo"])["marks_score"] == pytest.approx(0.7)


def test_nano_reads_each_word_of_a_marked_belief_as_one_token():
    words = f" {MARKED} sure critical empty"
    assert len(nano.tokenizer(frozenset(["hanabi"])).tokenize(words)) == len(words.split())


def test_mycroft_shows_hints_and_failed_plays_from_the_readers_side():
    game = jaxrl_games.make("hanabi", players=3)
    state = after("R1 R2 Y1 G5 B3  R1 W1 W2 B1 R3  G1 G2 B2 Y2 Y3", 10, 7, 20, players=3)
    assert "\nm hint n R n0 n4\nn play n2 W2 fails\no hint m #1 m0 m2\n" in game.messages(state, 0)[1]["content"]


def test_a_seat_is_shown_its_own_last_belief_mistakes_and_all_and_never_a_teammates():
    wrong = BEFORE.replace("m0 any #1", "m0 GB #45")
    own, other = (json.dumps({"deduction": belief, "reason": "secret", "action": "play m0"}) for belief in (wrong, NOW))
    text = GAME.messages(after(TOP, *MOVES), 0, [own, other])[1]["content"]
    assert text.endswith(f"Last belief {wrong}") and "secret" not in text
    assert GAME.messages(after(TOP, *MOVES), 0, ["garbled", other])[1]["content"].count("any #any") == 10


@pytest.mark.slow(but=["sherlock"])
@pytest.mark.parametrize(("players", "scaffold"), [(2, "sherlock"), (4, "mycroft"), (3, "marked")])
def test_device_prompts_equal_the_tokenizers(base, players, scaffold):
    check_prompts(jaxrl_games.make("hanabi", players=players, scaffold=scaffold), base.vocabulary, 12)


@pytest.mark.slow
def test_replies_are_legal_and_a_teachers_can_be_sampled(base):
    check_replies(GAME, base.vocabulary, 6)


@pytest.mark.parametrize("scaffold", ["watson", "sherlock", "mycroft", "marked"])
def test_hidden_cards_change_neither_prompt_nor_mask(scaffold):
    """Pitfall 29. The other deal has other cards for seat 0, which the same hints fit, and another deck."""
    game, other = jaxrl_games.make("hanabi", scaffold=scaffold, marks=True), "R1 B5 G1 Y4 W4  R1 W1 W2 B1 R3  Y2 G2 B4"
    states = [after(top, *MOVES) for top in (TOP, other)]
    assert game.messages(states[0], 0) == game.messages(states[1], 0)
    assert game.messages(states[0], 1) != game.messages(states[1], 1)
    picks = forms.silence(game.form).picks
    chex.assert_trees_all_equal(*(game.legal(game.rules.observe(state, 0), picks) for state in states))


@pytest.mark.parametrize(
    ("written", "score"),
    [(NOW, 1), (BEFORE, 0.4 / 6.4), (NOW.replace("m1 any", "m1 R"), 5.4 / 6.4),
     (NOW.replace("n0 R", "n0 Y"), 6.3 / 6.4), (NOW.split(" n0")[0], 4.1 / 6.4), ("", 0)],
)  # fmt: skip
def test_deduction_weighs_the_six_slots_that_changed_ten_times_as_much(written, score):
    view = GAME.rules.observe(after(TOP, *MOVES), 0)
    judged = GAME.judge_reply(view, None, read(GAME, {"deduction": written, "action": "play m0"}))
    assert judged["deduction_score"] == pytest.approx(score)


def test_echoing_the_old_belief_scores_as_published():
    states, _, live = played(2, "piers", 2000)

    def scores(state):
        true, old = Belief.of(state.table.beliefs), Belief.of(state.recalled[0])
        return deduction_score(old, true, old, unchanged_weight=1.0), deduction_score(old, true, old)

    early = jax.jit(jax.vmap(jax.vmap(scores)))(unstack(states, (slice(None), slice(30))))
    np.testing.assert_allclose([each[live[:, :30]].mean() for each in early], [0.58, 0.17], atol=0.03)


def test_the_move_reward_is_the_chosen_rating_clipped_and_nothing_for_an_illegal_move():
    ratings = np.float32([np.nan, -0.5, 0.4, 1.0])
    rewards = [GAME.judge_move(ratings, move)["move_reward"] for move in (ILLEGAL, 0, 1, 2, 3)]
    np.testing.assert_allclose(rewards, [0, 0, 0, 0.4, 1])
    assert GAME.move_baselines(ratings)["random move"]["move_reward"] == pytest.approx(1.4 / 3)


def test_the_move_value_is_not_clipped_and_no_move_at_all_has_the_last():
    values = np.float32([0.5, -13, 0, -2])
    assert [GAME.judge_value(values, move)["move_value"] for move in (0, 1, 2, ILLEGAL)] == [0.5, -13, 0, -2]


@pytest.mark.parametrize(
    ("written", "move"),
    [("play m4", 9), ("Hint n red", 10), ("hint n 3", 17), ("HINT N #1", 15), ("play m5", ILLEGAL),
     ("hint m R", ILLEGAL), (7, ILLEGAL), (None, ILLEGAL)],
)  # fmt: skip
def test_a_freely_written_move_is_read(written, move):
    assert GAME.action(json.dumps({"action": written})) == move


def test_a_freely_written_belief_may_list_members_in_any_order():
    view = GAME.rules.observe(after(TOP, *MOVES), 0)
    loose = NOW.replace("YGWB", "bwgy").replace("#any", "#54321").replace("#2345", "2345").replace("n0 R", "n0 red")
    reply = read(GAME, {"deduction": loose, "action": "play m0"})
    assert GAME.judge_reply(view, None, reply)["deduction_score"] == 1 and GAME.is_valid(view, reply)
    assert not GAME.is_valid(
        replace(view, table=replace(view.table, tokens=np.int8(0))), read(GAME, {"action": "hint n R"})
    )
