"""A fork with a reply for every move, with the mirror, the magnet and a teacher's soft targets, on the tiny model."""

from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from eval.exploitability import GameTree
from jaxrl_games.rollouts.batch import Batch
from tests import training
from train.algorithms import advantages
from train.algorithms.objective import Reference
from train.recipe import Stage
from train.stages import prepare

STAGE = Stage(game="kuhn", system_prompt="Play.", opponents="self", seat="all", moves="all", groups=6, group_size=4,
              playouts=4, redraws=8, slips=0.5, magnet_every=2, exploration=0, form_weight=0, steps=5, save_every=5,
              learning_rate=1e-2, validation_batches=1, validation_games=0, advantage="unscaled")  # fmt: skip


@pytest.fixture(scope="module")
def prepared(base):
    return prepare.prepare(STAGE, base, seed=0)


def test_a_moves_advantage_is_its_value_less_the_policys():
    rewards, chances = jnp.array([[1.0, 5, 99]]), jnp.array([[0.75, 0.25, 0]])
    live = jnp.array([[True, True, False]])
    np.testing.assert_allclose(advantages.of_every_move(rewards, chances, live, "unscaled"), [[-1, 3, 0]])
    scaled = advantages.of_every_move(rewards, chances, live, "stakes")
    np.testing.assert_allclose(scaled, np.array([[-1, 3, 0]]) / 5**0.5, rtol=1e-3)


def test_each_position_counts_the_same_however_many_moves_it_has():
    live = jnp.array([[[True, True, True], [True, False, False]]])
    batch = Batch(*[None] * 4, live, None, None, chances=jnp.array([[[0.5, 0.25, 0.25], [1, 0, 0]]]))
    np.testing.assert_allclose(batch.shares, [[[1, 0.5, 0.5], [2, 0, 0]]])


@pytest.mark.slow
def test_a_group_has_each_legal_move_once_with_the_chance_that_sampling_gives_it(prepared):
    games = training.begun(prepared)[1].progress.games
    batch = training.first_batch(prepared)
    tree = GameTree(prepared.validator.game.rules)
    strategy = tree.strategy(prepared.validator.game, prepared.validator.player)
    text = prepared.trainer.collector.generator.text
    for group in range(STAGE.groups):
        rows = 4 * group + np.flatnonzero(batch.live[0, group])
        words = [text(batch.samples.tokens[0, row], batch.samples.lengths[0, row]).split('"')[3] for row in rows]
        moves = games.match.state.moves[group]
        assert sorted(words) == (["call", "fold"] if (moves == 1).any() else ["bet", "check"])
        card = games.match.state.cards[group, games.seat[group]]
        (decision,) = np.flatnonzero((tree.observations.moves == moves).all(1) & (tree.observations.card == card))
        assert batch.chances[0, group, words.index(min(words))] == pytest.approx(strategy[decision], abs=1e-5)


@pytest.mark.slow
def test_the_gradient_is_that_of_the_policys_expected_reward(prepared):
    """By finite differences, along the gradient itself."""
    trainer = prepared.trainer
    adapter, state = training.begun(prepared)
    collected = trainer.collector.collect(adapter, state.progress)
    batch = collected.batch
    gradient = jax.jit(lambda: trainer.compare(trainer.backbone, trainer.reference, collected)[0](adapter, True)[0])()

    @jax.jit
    def expected(step):
        moved = jax.tree.map(lambda weights, slope: weights + step * slope, adapter, gradient)
        logprobs = trainer.objective.logprobs(trainer.backbone, Reference(moved, None), batch).sum(-1)
        return (jnp.exp(logprobs.reshape(batch.live.shape)) * batch.live * batch.terms["game"]).sum() / STAGE.groups

    squared = sum(float((slope**2).sum()) for slope in gradient.values())
    step = 1e-2 / squared**0.5
    assert (expected(step) - expected(-step)) / (2 * step) == pytest.approx(-squared, rel=0.03)


@pytest.mark.slow
def test_the_magnet_moves_on_time_and_a_resumed_run_is_bit_identical(prepared, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    training.run([prepared], whole, 5)
    training.run([prepared], broken, 3)
    training.run([prepared], broken, 5)
    chex.assert_trees_all_equal(training.saved(prepared, broken, 5), training.saved(prepared, whole, 5))
    assert [row["kl"] > 1e-7 for row in training.metrics(whole)] == [False, True, False, True, False]


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [{"kind": "sft", "data": "teacher"}, {"teacher_weight": 1.0, "rewards": {"format": 1}}]
)
def test_a_model_learns_its_teachers_move_with_no_reward_to_go_by(base, keys):
    """Against a bot that always bets, the teacher calls with a king and folds a jack."""
    keys = {"opponents": "bot:bet", "seat": 1, "teacher_steps": 30, "moves": "sampled", "magnet_every": 0} | keys
    prepared = prepare.prepare(replace(STAGE, beta=0, groups=16, steps=150, **keys), base, seed=0)
    adapter, state = training.begun(prepared)
    for _ in range(150):
        adapter, state, _, _ = prepared.trainer.step(adapter, state)
    tree, player = GameTree(prepared.validator.game.rules), prepared.validator.player
    player.use(adapter)
    facing = (tree.seats == 1) & (tree.observations.moves[:, 0] == 1)
    calls = tree.strategy(player.game, player)[facing][np.argsort(tree.observations.card[facing])]
    assert calls[0] < 0.25 and calls[2] > 0.75
