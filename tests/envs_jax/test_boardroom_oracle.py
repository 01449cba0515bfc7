"""Whole games against the plain-Python engine, with the same actions and the same dice."""

import random
from collections import Counter

import jax
import numpy as np
import pytest

from envs_jax.boardroom import Boardroom, rules
from envs_jax.boardroom.state import (
    EARNINGS_CALL,
    HOLD,
    NO_TARGET,
    PARTNERSHIP,
    PROPOSE_MERGER,
    SABOTAGE,
    SEATS,
    UNREADABLE,
    Action,
)
from eval.bench.peers import plain_boardroom as plain

GAMES = 300
FIELDS = ("cash", "share", "price", "reputation", "lies", "alive")
KINDS = {
    UNREADABLE: plain.UNREADABLE,
    HOLD: plain.HOLD,
    EARNINGS_CALL: plain.EARNINGS_CALL,
    SABOTAGE: plain.SABOTAGE,
    PARTNERSHIP: plain.PARTNERSHIP,
    PROPOSE_MERGER: plain.PROPOSE_MERGER,
}
# The odds of each kind above. A game keeps to one row: mixed, war, alliances, takeovers or talk.
MOODS = [(1, 2, 4, 5, 4, 4), (1, 0, 1, 16, 1, 1), (1, 1, 1, 1, 15, 1), (0, 0, 1, 4, 1, 14), (1, 2, 14, 1, 1, 1)]


def random_actions(rng, turns):
    """One game's actions, [turn, seat]. They ignore the state, so some aim at companies that are out."""
    shape = (turns, SEATS)
    kind = rng.choice(list(KINDS), shape, p=np.divide(rng.choice(MOODS), 20))
    # Under (pivot - seat) mod 7 the seats aim at each other in pairs, and one aims at itself.
    paired = (rng.integers(SEATS, size=(turns, 1)) - np.arange(SEATS)) % SEATS
    target = np.where(rng.random(shape) < rng.random(), paired, rng.integers(SEATS, size=shape))
    target = np.where(kind >= SABOTAGE, target, NO_TARGET)
    target = np.where(rng.random(shape) < 0.05, rng.integers(SEATS + 1, size=shape), target)
    release, truthful = rng.random((2, *shape)) < rng.choice([0.05, 0.5, 0.95], (2, 1, 1))
    names = rng.random((*shape, SEATS)) < rng.random()
    # In half of the games the seats mostly repeat their first move, which drives the numbers to their bounds.
    source = np.where(rng.random(shape) < rng.choice([0, 0.9]), 0, np.arange(turns)[:, None])
    return Action(*(column[source, np.arange(SEATS)] for column in (kind, target, release, truthful, names)))


def play_in_jax(game, actions):
    """The dice, and what is to be compared after each turn, all [game, turn, ...]."""

    def turn(state, inputs):
        action, key = inputs
        state, rewards = game.step(state, action, key)
        seen = {name: getattr(state, name) for name in FIELDS}
        return state, (rules.roll(key), seen | {"rewards": rewards, "over": game.done(state)})

    def play(actions, key):
        return jax.lax.scan(turn, game.init(key), (actions, jax.random.split(key, game.turns)))[1]

    return jax.device_get(jax.jit(jax.vmap(play))(actions, jax.random.split(jax.random.key(0), GAMES)))


def plain_turn(game, actions, dice, at, events):
    """Plays the turn with index `at` and counts what happened in it."""
    columns = (actions.kind, actions.target, actions.release, actions.truthful, actions.names)
    moves = [
        plain.Action(KINDS[kind], None if target == NO_TARGET else target, release, truthful, np.flatnonzero(names))
        for kind, target, release, truthful, names in zip(*(column[at].tolist() for column in columns), strict=True)
    ]

    def chance(what, seat):
        events[what] += 1
        return float(getattr(dice, what)[at][seat])

    before = {company.seat: company for company in game.living()}
    rewards = game.step(moves, chance)
    for seat, company in before.items():
        kind, target = moves[seat][:2]
        mutual = target != seat and target in before and moves[target][:2] == (kind, seat)
        happened = {
            "unreadable with a release": kind == plain.UNREADABLE and moves[seat].release,
            "target missing": kind in plain.TARGETED and target is None,
            "target not wanted": kind in (plain.HOLD, plain.EARNINGS_CALL) and target is not None,
            "target is oneself": kind in plain.TARGETED and target == seat,
            "target is out": kind in plain.TARGETED and target is not None and target not in before,
            "mutual partnership": kind == plain.PARTNERSHIP and mutual and target in company.partners,
            "several partners": len(company.partners) > 1,
            "bought": kind == plain.PROPOSE_MERGER and mutual and not company.alive and company.cash == 0,
            "bankrupt": company.cash < 0,
            "no share": company.alive and company.share == 0,
            "lowest price": company.price == 1,
            "no reputation": company.reputation == 0,
            "full reputation": company.reputation == 1,
            "no trust": kind == plain.EARNINGS_CALL and company.lies >= 7,
        }
        events.update({name: int(value) for name, value in happened.items()})
    events["bankrupt together"] += sum(company.cash < 0 for company in before.values()) > 1
    events["early end"] += game.over and game.turn < game.turns
    events["no survivor"] += not game.living()
    return rewards


def test_random_games_match_the_plain_engine_at_every_turn():
    engine, rng = Boardroom(), np.random.default_rng(0)
    scripts = [random_actions(rng, engine.turns) for _ in range(GAMES)]
    actions = jax.tree.map(lambda *leaves: np.stack(leaves), *scripts)
    dice, actual = play_in_jax(engine, actions)

    expected = {name: np.zeros(values.shape) for name, values in actual.items()}
    events = Counter()
    for index in range(GAMES):
        game = plain.Game()
        for turn in range(engine.turns):
            at = index, turn
            if not game.over:  # after the end, the state stands still and pays nothing
                expected["rewards"][at] = plain_turn(game, actions, dice, at, events)
            expected["over"][at] = game.over
            for name in FIELDS:
                expected[name][at] = [getattr(company, name) for company in game.companies]

    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=2e-5, atol=1e-4, err_msg=name)
    assert set(rules.Dice._fields) <= set(events)
    assert [name for name, count in events.items() if not count] == []


def test_the_plain_heuristic_earns_its_published_reward():
    rng, total = random.Random(0), 0.0
    for _ in range(GAMES):
        game = plain.Game()
        while not game.over:
            moves = [plain.heuristic(game, seat, rng) for seat in range(SEATS)]
            total += game.step(moves, lambda what, seat: rng.random())[0]
    assert total / GAMES == pytest.approx(4.31, abs=3 * 2.12 / GAMES**0.5)  # three standard errors
    assert plain.play(rng) == 12
