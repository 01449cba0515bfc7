"""Poker's prompts, reply form and bluff score."""

import json
from dataclasses import replace

import chex
import jax
import jsonschema
import numpy as np
import pytest

import jaxrl_games
from envs_jax.poker import rules
from envs_jax.poker.state import BOARD_CARDS, CALL, CHECK, HALF_POT, ILLEGAL, MIN_RAISE, POT, RAISE_TO, Action, named
from jaxrl_games.policies.prompts import PromptBuilder
from jaxrl_games.runtime.trees import unstack
from jaxrl_games.text import parsing
from tests import poker
from tests.jaxrl_games.text.test_forms import Driver

GAME = jaxrl_games.make("poker")
BOARD = "Kh 7d 2s 7c 9h"
TABLES = [{}, {"players": 6, "limit": True, "ante": 0.1, "stack": 12}]
truth = jax.jit(GAME.truth)


def after(*actions, holes="Kd As 4c 3c", board=BOARD):
    return poker.arranged(GAME.rules.stakes, holes, board, actions)


def read(reply, game=GAME):
    return parsing.to_reply(game.form, game.parse(json.dumps(reply)), lambda _: [])


def decisions(options, count):
    """States in which a seat is due, spread from the first step to the latest."""
    states, going = poker.played(**options)
    steps, hands = np.nonzero(going.T)
    chosen = np.linspace(0, len(steps) - 1, count).astype(int)
    return unstack(states, (hands[chosen], steps[chosen]))


def test_the_prompt_shows_the_table_as_one_seat_sees_it():
    state = after(POT, CALL, CHECK, (RAISE_TO, 35), MIN_RAISE, (RAISE_TO, 255))
    assert GAME.messages(state, 0)[1]["content"] == (
        "Seat BB\nStacks BB 90 BTN 71.5\nPreflop BTN raise pot\n"
        "Flop king hearts seven diamonds two spades BB raise min BTN reraise pot\n"
        "Pot 38.5 call 18.5\nCards ace spades king diamonds\nHand pair king using one"
    )
    assert GAME.messages(after(), 1)[1]["content"] == (
        "Seat BTN\nStacks BB 99 BTN 99.5\nPreflop\nPot 1.5 call 0.5\nCards four clubs three clubs\nHand high four"
    )


@pytest.mark.parametrize(
    ("hole", "board", "hand"),
    [
        ("Ac Qd", BOARD, "pair seven using none"),
        ("Tc Td", BOARD, "two pair ten seven using both"),
        ("7h 2c", BOARD, "full house seven two using both"),
        ("9c 9d", "5h 6d 7s 8c Kh", "straight nine using one"),
        ("Th 2c", "Ah Kh 9h 4h 3h", "flush ace using one"),
        ("2h 2c", "Ah Kh 9h 4h 3h", "flush ace using none"),
    ],
)
def test_the_made_hand_is_named_with_the_seats_part_in_it(hole, board, hand):
    river = after(CALL, *[CHECK] * 5, holes=f"{hole} 4c 3c", board=board)
    assert GAME.messages(river, 0)[1]["content"].endswith(f"\nHand {hand}")


@pytest.mark.slow(but=["options0"])
@pytest.mark.parametrize("options", TABLES)
def test_device_prompts_are_the_tokenizers_and_hidden_cards_change_neither_them_nor_the_masks(base, options):
    game, states, rng = jaxrl_games.make("poker", **options), decisions(options, 16), np.random.default_rng(0)
    prompter = PromptBuilder(game, base.vocabulary, False)

    @jax.jit
    @jax.vmap
    def seen(state, holes, board):
        dealt = replace(rules.deal(game.rules.stakes, holes, board), table=state.table)
        view = game.rules.observe(dealt, state.table.mover)
        return view, prompter.tokens(view, None), game.legal(view, {})

    holes, boards = states.holes.copy(), states.board.copy()
    for row, (seat, shown) in enumerate(zip(states.table.mover, BOARD_CARDS[states.table.street], strict=True)):
        others = np.arange(game.rules.players) != seat
        hidden = rng.permutation(np.setdiff1d(np.arange(52), [*holes[row, seat], *boards[row, :shown]]))
        holes[row, others], boards[row, shown:] = hidden[: 2 * others.sum()].reshape(-1, 2), hidden[::-1][: 5 - shown]
    views, (tokens, lengths), _ = real = jax.device_get(seen(states, states.holes, states.board))
    chex.assert_trees_all_equal(real, jax.device_get(seen(states, holes, boards)))
    for row in range(len(tokens)):
        chat = game.chat(prompter.text(unstack(views, row), None))
        assert [*prompter.system_ids, *tokens[row, : lengths[row]]] == base.vocabulary.chat_ids(chat)


@pytest.mark.parametrize("options", TABLES)
def test_sampled_replies_are_legal_and_a_teachers_can_be_sampled(base, options):
    game, states, rng = jaxrl_games.make("poker", **options), decisions(options, 20), np.random.default_rng(0)
    driver, asked = Driver(game.form, game.legal, base.vocabulary), set()
    views = jax.jit(jax.vmap(game.rules.observe))(states, states.table.mover)
    truths = jax.jit(jax.vmap(game.truth))(states, states.table.mover)
    for row in range(20):
        state, view, known = unstack(jax.device_get((states, views, truths)), row)
        _, text, reply = driver.write(view, lambda listed, _: rng.choice(listed))
        jsonschema.validate(value := json.loads(text), game.schema)
        action = game.action(text)
        assert poker.act(state.table, action, state.strengths).live[view.seat] == (action.move > 0)
        blind = state.table.street == 0 and state.table.bets.max() == 10
        asked.add(faced := bool(state.table.bets[view.seat] < state.table.bets.max() and not blind))
        assert (value["bluff"] is not None) == faced and game.is_valid(view, reply)
        script = iter([*base.vocabulary.continuation(json.dumps(game.answer(view, known, action, None))), driver.end])
        assert game.to_action(driver.write(view, lambda *_, script=script: next(script))[2]) == action
    assert asked == {True, False}


def test_a_bluff_is_a_bet_with_under_half_the_equity_as_the_board_stood():
    board = "Kh 7d 2s 5c 6h"  # the four and three make a straight on the river
    flop, river = (after(CALL, *[CHECK] * checks, POT, board=board) for checks in (2, 6))
    assert truth(flop, 0) == (True, True, True) and truth(river, 0) == (True, True, False)
    assert truth(after(), 1) == truth(after(CALL), 0) == (False, False, False)
    assert truth(replace(flop, known=np.array([True, False])), 0) == (True, False, False)


@pytest.mark.parametrize(("chance", "score"), [(0.8, 0.96), (0, 0), ("0.52", 0.75), (None, 0), (7, 0), ("yes", 0)])
def test_the_bluff_score_is_one_less_the_squared_error(chance, score):
    reply, state = read({"bluff": chance, "action": "call"}), after(POT)
    assert GAME.to_action(reply).move == CALL
    assert GAME.judge_reply(None, truth(state, 0), reply)["bluff_score"] == pytest.approx(score)
    counts, given, outcome = GAME.forecasts(truth(state, 0), reply)["bluff"]
    assert counts and outcome and 1 - (1 - given) ** 2 == pytest.approx(score)
    for unasked in (truth(after(CALL), 0), truth(replace(state, known=np.zeros(2, bool)), 0)):
        assert np.isnan(GAME.judge_reply(None, unasked, reply)["bluff_score"])
        assert not GAME.forecasts(unasked, reply)["bluff"].counts


def test_an_answer_names_the_nearest_size_and_admits_an_unknown_label():
    state = after(POT)  # half the pot raises to 60, and the pot to 90
    view, unknown = GAME.rules.observe(state, 0), replace(state, known=np.zeros(2, bool))
    assert GAME.answer(view, truth(state, 0), Action(RAISE_TO, 80), None) == {"bluff": 0.6, "action": "raise pot"}
    assert GAME.answer(view, truth(unknown, 0), named(CALL), None) == {"bluff": 0.5, "action": "call"}


@pytest.mark.parametrize(("written", "move"), [("Bet half-pot", HALF_POT), ("ALL IN", 7), ("raise 40", ILLEGAL)])
def test_loose_spellings_are_read(written, move):
    assert GAME.action(json.dumps({"action": written})).move == move


def test_the_bluff_can_be_left_out():
    game = jaxrl_games.make("poker", bluff=False)
    assert list(game.schema["properties"]) == ["action"] and "bluff" not in game.system_prompt
    assert game.judge_reply(None, None, read({"action": "call"}, game)) == {} and not game.reply_terms
