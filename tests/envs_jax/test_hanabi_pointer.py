"""Pointer, the playability marks, and a move's value in points."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from envs_jax.hanabi import cards, marks, rating, rules
from envs_jax.hanabi.marks import Mark
from envs_jax.hanabi.pointer import pointer
from envs_jax.hanabi.state import movers_view
from jaxrl_games.runtime.trees import unstack
from tests.hanabi import after, card, played

TOP = "R2 R4 Y1 G5 B3  R3 W1 W2 B1 R3"
PLAY, RED, WHITE, ONE, TWO, FIVE = 5, 10, 13, 15, 16, 19
move_of = jax.jit(lambda state: pointer(movers_view(state)))


@jax.jit
def advantages(state):
    return rating.advantages(movers_view(state), state.hands[0], jax.random.key(0), 32)


def on_last_life(state):
    return replace(state, table=replace(state.table, lives=np.int8(1)))


def positions(players, bot, count):
    """Every position of so many games."""
    states, _, live = played(players, bot, count)
    return unstack(states, live)


@pytest.mark.slow(but=["2-"])
@pytest.mark.parametrize(("players", "least"), [(2, 22), (3, 20), (4, 19), (5, 18)])
def test_pointer_scores_well_with_legal_moves_and_fails_only_once_the_deck_is_empty(players, least):
    states, moves, live = played(players, "pointer", 300)
    table = states.table
    assert table.fireworks[:, -1].sum(-1).mean() > least
    assert (table.lives > 0).all() and (table.lives[table.undrawn > 0] == 3).all()
    allowed = jax.jit(jax.vmap(lambda state: rules.legal(movers_view(state))))(unstack(states, live))
    assert np.asarray(allowed)[np.arange(live.sum()), moves[live]].all()


def test_a_colour_hint_points_at_its_newest_card_except_on_the_last_life():
    told = after(TOP, WHITE)
    assert move_of(told) == PLAY + 2
    assert move_of(on_last_life(told)) not in range(PLAY, RED)


def test_a_rank_hint_points_at_nothing():
    assert move_of(after(TOP, TWO)) not in range(PLAY, RED)


def test_it_plays_a_sure_card_unless_a_lone_two_is_next_to_go():
    assert move_of(after(TOP.replace("R2", "R3").replace("B1 R3", "B1 B4"), ONE)) == PLAY + 1
    assert move_of(after(TOP, ONE)) >= RED


def test_it_saves_a_five_that_is_next_to_go():
    assert move_of(after("R2 R4 Y1 G5 B3  R5 W3 W4 B4 R3")) == FIVE


def test_another_pointer_never_misplays_on_its_hint_even_in_positions_of_random_play():
    def failed(state):
        move = pointer(movers_view(state))
        told = rules.make(state, move)
        return move >= RED, rules.make(told, pointer(movers_view(told))).table.lives < told.table.lives

    states = positions(2, "survivor", 40)
    hinted, lost_a_life = jax.jit(jax.vmap(failed))(unstack(states, states.table.undrawn > 0))
    assert hinted.sum() > 500 and not (hinted & lost_a_life).any()


def test_it_acts_on_nothing_that_the_mycroft_and_marked_prompts_leave_out():
    def moves(state):
        view = movers_view(state)
        table = replace(view.table, told=0 * view.table.told, turn=0 * view.table.turn)
        return pointer(view), pointer(replace(view, table=table, seat=0 * view.seat, recalled=0 * view.recalled))

    np.testing.assert_array_equal(*jax.jit(jax.vmap(moves))(positions(2, "survivor", 40)))


def test_a_belief_is_hinted_when_it_leaves_one_colour_or_one_rank():
    subsets = [[bit for bit in range(5) if mask >> bit & 1] for mask in range(1, 32)]
    pairs = [(colours, ranks) for colours in subsets for ranks in subsets]
    beliefs = [sum(1 << 5 * colour + rank for colour in colours for rank in ranks) for colours, ranks in pairs]
    wanted = [len(colours) == 1 or len(ranks) == 1 for colours, ranks in pairs]
    assert cards.is_hinted(jnp.array([0, *beliefs])).tolist() == [False, *wanted]


def mark_by_the_rule_book(table, belief, seen):
    allowed = [kind for kind in range(25) if belief >> kind & 1]
    left = [[3, 2, 2, 2, 1][kind % 5] - table.discards[kind] for kind in range(25)]

    def playable(kind):
        return table.fireworks[kind // 5] == kind % 5

    def useless(kind):
        return table.fireworks[kind // 5] > kind % 5 or 0 in left[kind - kind % 5 : kind + 1]

    possible = allowed if seen == cards.NO_CARD else [seen]
    if not allowed:
        return Mark.EMPTY
    if all(map(playable, allowed)):
        return Mark.SURE
    if any(map(playable, possible)):
        return Mark.MAYBE if seen == cards.NO_CARD else Mark.PLAYABLE
    if all(map(useless, possible)):
        return Mark.USELESS
    return Mark.CRITICAL if all(left[kind] == 1 and not useless(kind) for kind in possible) else Mark.LATER


@pytest.mark.parametrize("bot", ["survivor", "pointer"])
def test_marks_follow_the_rule_book(bot):
    states = unstack(positions(2, bot, 40 if bot == "survivor" else 300), slice(0, 2000, 3))
    views = jax.device_get(jax.vmap(movers_view)(states))
    found = np.asarray(jax.jit(jax.vmap(marks.of))(views))
    for index, marked in enumerate(found):
        view = unstack(views, index)
        slots = zip(view.table.beliefs.ravel().tolist(), view.hands.ravel().tolist(), strict=True)
        assert marked.ravel().tolist() == [mark_by_the_rule_book(view.table, *slot) for slot in slots]
    assert len(np.unique(found)) == 7


def test_a_blunder_costs_the_whole_score_and_a_slip_a_little():
    """Seat 1 knows its two 1s, and that slot 0 is no 1. Pointer gets about 19 points from a start with one life."""
    worth = advantages(on_last_life(after(TOP, ONE)))
    assert abs(worth[PLAY + 1]) < 1
    assert worth[PLAY] == worth[WHITE] == worth[-1] < -15  # seat 0 holds no white, so that hint is illegal
    assert -3 < worth[0] < 1


def test_a_hint_is_trusted_only_if_it_is_true():
    """With two lives, a misplay leaves the team on its last, from which Pointer scores about 4 points less."""
    true, false = (after(top, WHITE) for top in (TOP.replace("W1 W2", "W2 W1"), TOP))
    lead = [advantages(replace(each, table=replace(each.table, lives=np.int8(2)))) for each in (true, false)]
    assert lead[0][0] < 0.5 and lead[1][0] > 1.5  # of a discard, over playing the card that was pointed at


def test_a_redraw_keeps_within_the_given_cards_where_it_can():
    view = movers_view(after(TOP, WHITE))
    redraw = jax.jit(jax.vmap(rating.redraw, (None, 0, None)))
    keys = jax.random.split(jax.random.key(0), 50)
    within = np.full(5, cards.ANY)
    within[2] = 1 << card("W1")
    assert (redraw(view, keys, within).hands[:, 0, 2] == card("W1")).all()
    for impossible in ([cards.ANY, cards.ANY, 1 << card("R1")], [cards.ANY, 1 << card("W5"), 1 << card("W5")]):
        hands = redraw(view, keys, np.array([*impossible, cards.ANY, cards.ANY])).hands[:, 0]
        assert (hands[:, 1:3] // 5 == 3).all() and not (hands[:, 1:3] == card("W5")).all(1).any()


@pytest.mark.slow
def test_a_moves_value_is_what_it_costs_in_the_real_game():
    """A random move is made in positions of Pointer's games, half of them on the last life, and the game goes on."""

    def finished(state):
        end = jax.lax.while_loop(lambda s: ~rules.is_over(s.table), lambda s: rules.make(s, move_of(s)), state)
        return rules.score(end.table)

    def compared(each):
        state, key = each
        view = movers_view(state)
        move = jax.random.categorical(jax.random.fold_in(key, 1), jnp.log(rules.legal(view)))
        return rating.advantages(view, state.hands[0], key, 4)[move], finished(rules.make(state, move)) - finished(
            state
        )

    states = unstack(positions(2, "pointer", 300), slice(0, 16000, 40))
    states = replace(states, table=replace(states.table, lives=np.int8([1, 3] * 200)))
    valued, real = jax.device_get(jax.lax.map(compared, (states, jax.random.split(jax.random.key(0), 400))))
    assert np.corrcoef(valued, real)[0, 1] > 0.7
    assert valued.mean() == pytest.approx(real.mean(), abs=0.6) and real.mean() < -2
