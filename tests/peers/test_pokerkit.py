"""Hold'em against pokerkit, and hand ranks against phevaluator."""

import random
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np
import pokerkit
import pytest
from phevaluator import evaluate_cards

from envs_jax.poker import betting, cards, rules
from envs_jax.poker.state import CALL, CHECK, FOLD, NO_CAP, RAISE_TO, Action, Stakes
from eval.replay import replay

HANDS, WRITTEN, RANKED = 20_000, 500, 200_000
SEATS = 12
AUTOMATIC = tuple(pokerkit.Automation)
NAMES = [rank + suit for rank in "23456789TJQKA" for suit in "cdhs"]


class Played(NamedTuple):
    stakes: Stakes
    holes: np.ndarray
    board: list[int]
    choices: list[tuple]  # before each action: the seat, whether it may fold, its call, and its least and most raise
    actions: list[tuple]
    stacks: list[int]


def padded(values, size=SEATS, fill=0):
    return [*values, *[fill] * (size - len(values))]


def new_hand(rng):
    players, limit, big = rng.randint(2, SEATS), rng.random() < 0.5, rng.choice([2, 4, 10])
    stacks = [rng.randint(1, big * rng.choice([3, 8, 8, 30, 100])) for _ in range(players)]
    blinds = padded([big // 2, big, 2 * big][: 3 if players > 2 and rng.random() < 0.1 else 2], players)
    antes = rng.choice([[0] * players, [0] * players, [rng.randint(1, big)] * players, padded([0, big], players)])
    trimmed = len(set(antes)) == 1 and rng.random() < 0.5
    variant = pokerkit.FixedLimitTexasHoldem if limit else pokerkit.NoLimitTexasHoldem
    game = variant(AUTOMATIC, trimmed, antes, blinds, *[big, 2 * big][: 1 + limit])
    order = -1 if players == 2 else 1
    return (
        game,
        game(stacks, players),
        Stakes.of(
            stacks=padded(stacks),
            blinds=padded(blinds[::order]),
            antes=padded(antes[::order]),
            dead_antes=not trimmed,
            bet_sizes=[big, big, big << limit, big << limit],
            limit=limit,
            cap=4 if limit else NO_CAP,
        ),
    )


def play(rng, state, stakes):
    """Random actions, by pokerkit alone."""
    choices, actions = [], []
    folding, raising = rng.choice([0.3, 0.5, 0.7]), rng.choice([0.15, 0.3, 0.6])
    while state.status:
        may_fold, least = state.can_fold(), state.min_completion_betting_or_raising_to_amount or 0
        most = least and state.max_completion_betting_or_raising_to_amount
        choices.append((state.actor_index, may_fold, state.checking_or_calling_amount, least, most))
        if least and rng.random() < raising:
            amount = rng.choice(
                [least, least, min(most, least + rng.randint(0, least)), rng.randint(least, most), most]
            )
            actions.append((RAISE_TO, state.complete_bet_or_raise_to(amount).amount))
        elif may_fold and rng.random() < folding:
            state.fold()
            actions.append((FOLD, 0))
        else:
            actions.append((CALL if state.check_or_call().amount else CHECK, 0))
    holes, board = [[] for _ in range(SEATS)], []
    for done in state.operations:
        if isinstance(done, pokerkit.HoleDealing | pokerkit.BoardDealing):
            place = board if isinstance(done, pokerkit.BoardDealing) else holes[done.player_index]
            place += [NAMES.index(repr(card)) for card in done.cards]
    holes = np.array([padded(hole, 2, cards.NO_CARD) for hole in holes])
    return Played(stakes, holes, padded(board, 5, cards.NO_CARD), choices, actions, padded(state.stacks))


def ours(stakes, holes, board, actions):
    state = rules.deal(stakes, holes, board)

    def turn(table, action):
        seat, offered = table.mover, betting.offered(table, table.mover)
        bounds = (bound * betting.may_raise(table, seat) for bound in betting.raise_bounds(table, seat))
        choice = jax.numpy.stack([seat, offered[FOLD], betting.to_call(table, seat), *bounds])
        chips = table.stacks.sum() + table.pot * ~table.over
        return rules.act(table, Action(*action), state.strengths), (choice, table.over, chips)

    table, seen = jax.lax.scan(turn, state.table, actions)
    return table.stacks, *seen


@pytest.mark.slow
def test_random_hands_agree_with_pokerkit_in_legal_actions_and_stacks(monkeypatch):
    # pokerkit evaluates the same cards many times in a showdown, which would be half of this test's time.
    evaluate = lru_cache(pokerkit.StandardHighHand.from_game)
    monkeypatch.setattr(pokerkit.StandardHighHand, "from_game", lambda *held: evaluate(*map(tuple, held)))
    random.seed(0)  # pokerkit shuffles with it
    rng = random.Random(1)
    hands = [play(rng, *new_hand(rng)[1:]) for _ in range(HANDS)]
    steps = 1 + max(len(hand.actions) for hand in hands)
    rows = [(hand.stakes, hand.holes, np.array(hand.board), np.array(padded(hand.actions, steps, (FOLD, 0))))
            for hand in hands]  # fmt: skip
    results = jax.device_get(jax.jit(jax.vmap(ours))(*jax.tree.map(lambda *values: np.stack(values), *rows)))
    for hand, stacks, choices, over, chips in zip(hands, *results, strict=True):
        count = len(hand.actions)
        assert list(map(tuple, choices[:count].tolist())) == hand.choices, hand
        assert over.tolist() == [False] * count + [True] * (steps - count), hand
        assert stacks.tolist() == hand.stacks, hand
        assert (chips == hand.stakes.stacks.sum()).all(), hand


def test_hands_that_pokerkit_writes_replay_to_its_stacks(tmp_path):
    random.seed(0)
    rng, histories, stacks = random.Random(2), [], []
    for game, state, stakes in (new_hand(rng) for _ in range(WRITTEN)):
        play(rng, state, stakes)
        trimmed = game.ante_trimming_status  # which pokerkit does not write unless it is told to
        histories.append(pokerkit.HandHistory.from_game_state(game, state, ante_trimming_status=trimmed))
        stacks.append(("ok", {"stacks": state.stacks}))
    (tmp_path / "hands.phhs").write_text(pokerkit.HandHistory.dumps_all(histories))
    assert [(row["status"], row["final"]) for row in replay([tmp_path])] == stacks


def test_after_three_short_all_ins_we_reopen_the_betting_and_pokerkit_does_not():
    """The one known difference. A seat that has bet 100 and now owes 130 faces more than a full raise."""
    stacks, amounts = [1000, 160, 210, 240, 1000], [100, 150, 200, 230]
    state = pokerkit.NoLimitTexasHoldem.create_state(AUTOMATIC, True, 0, (5, 10), 10, stacks, 5)
    actions = [(CALL, 0)] * 4 + [(CHECK, 0)] + [(RAISE_TO, amount) for amount in amounts] + [(CALL, 0)]
    for move, amount in actions:
        state.complete_bet_or_raise_to(amount) if move == RAISE_TO else state.check_or_call()
    assert state.actor_index == 0 and not state.can_complete_bet_or_raise_to()
    stakes = Stakes.of(
        stacks=stacks,
        blinds=padded([5, 10], 5),
        antes=[0] * 5,
        dead_antes=False,
        bet_sizes=[10] * 4,
        limit=False,
        cap=9,
    )
    choices = jax.jit(ours)(stakes, np.arange(10).reshape(5, 2), np.arange(10, 15), np.array([*actions, (FOLD, 0)]))[1]
    assert choices[-1].tolist() == [0, 1, 130, 330, 990]


def test_hand_ranks_agree_with_phevaluator():
    """Half of the hands come from cut-down decks, where the rare categories are common."""
    rng, deck = np.random.default_rng(0), np.arange(cards.DECK)
    decks = [deck] * 4 + [deck[deck % 4 < 2], deck[32:], np.roll(deck, 4)[:24], deck[deck // 4 % 3 == 0]]
    hands = np.concatenate([rng.permuted(np.tile(part, (RANKED // len(decks), 1)), axis=1)[:, :7] for part in decks])
    found = jax.jit(lambda hands: cards.best_hand(cards.as_set(hands.T)))(hands)
    theirs = np.array([evaluate_cards(*(NAMES[card] for card in hand)) for hand in hands.tolist()])  # 1 is the best
    assert len(hands) == RANKED and len(np.unique(found.category)) == 9
    np.testing.assert_array_equal(*(np.unique(order, return_inverse=True)[1] for order in (found.strength, -theirs)))
