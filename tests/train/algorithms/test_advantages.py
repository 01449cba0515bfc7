import jax
import numpy as np
import pytest

from jaxrl_games.rollouts.batch import Batch
from train.algorithms.advantages import advantages, by_seat, flat_groups

METHODS = ["stakes", "group", "unscaled"]
compare_by_seat = jax.jit(by_seat, static_argnums=(2, 3))


@pytest.fixture(params=[False, True], ids=["eager", "jit"])
def compare(request):
    function = jax.jit(advantages, static_argnums=2) if request.param else advantages

    def call(rewards, method, live=None):
        rewards = np.array(rewards, np.float32)
        return np.asarray(
            function(rewards, np.ones(rewards.shape, bool) if live is None else np.array(live, bool), method)
        )

    return call


def test_hand_computed_values(compare):
    rewards = [[3, -1], [0.5, 0.1]]
    np.testing.assert_allclose(compare(rewards, "unscaled"), [[2, -2], [0.2, -0.2]], rtol=1e-6)
    group = np.array([[2 / (8**0.5 + 1e-4)], [0.2 / (0.08**0.5 + 1e-4)]]) * [1, -1]
    np.testing.assert_allclose(compare(rewards, "group"), group, rtol=1e-6)
    # The large stake stays ten times the small one.
    np.testing.assert_allclose(
        compare(rewards, "stakes"), np.array([[4, -4], [0.4, -0.4]]) / (8.08**0.5 + 1e-4), rtol=1e-6
    )


def test_the_manuals_worked_example(compare):
    np.testing.assert_allclose(compare([[9, 6, 5, 4]], "stakes"), [[1.60, 0, -0.53, -1.07]], atol=0.005)


@pytest.mark.parametrize("method", METHODS)
def test_equal_rewards_give_exactly_zero(compare, method):
    """Pitfalls 2 and 3."""
    residue = [0.35, np.nextafter(np.float32(0.35), np.float32(1))] * 4
    rewards = [[0.35] * 8, residue, [0] * 8, [1234.5] * 8, [0.35] * 7 + [0]]
    result = compare(rewards, method)
    assert not result[:4].any()
    assert 0 < np.abs(result[4]).max() <= 40**0.5  # no value exceeds the root of the count
    assert flat_groups(np.float32(rewards), np.ones((5, 8), bool)).tolist() == [True] * 4 + [False]


@pytest.mark.parametrize("method", METHODS)
def test_masked_replies_and_lone_ones_take_no_part(compare, method):
    result = compare([[3, -1, 99], [5, 6, 7], [1, 2, 3]], method, [[1, 1, 0], [0, 0, 0], [0, 0, 0]])
    np.testing.assert_allclose(result, np.pad(compare([[3, -1]], method), [(0, 2), (0, 1)]), rtol=1e-6)
    assert not compare([[3, -1]], method, [[1, 0]]).any()


@pytest.mark.parametrize("method", METHODS)
def test_a_groups_level_does_not_matter(compare, method):
    rng = np.random.default_rng(0)
    rewards = rng.normal(size=(6, 5))
    np.testing.assert_allclose(compare(rewards + rng.normal(0, 9, (6, 1)), method), compare(rewards, method), atol=1e-4)


def by_game(rewards, lengths, method):
    """The advantages of one group of games for one player, each of whose turns has its game's reward."""
    waves = np.arange(3)[:, None, None]
    live = waves < np.array(lengths)
    batch = Batch(None, None, {}, live, live, np.zeros(live.shape, int), waves * live)
    return np.asarray(compare_by_seat(batch, live * np.float32(rewards), 1, method)[0])[:, 0]


def test_a_broken_game_is_no_baseline_for_a_turn_that_one_game_alone_reached():
    np.testing.assert_allclose(by_game([5, 3, 0], [2, 1, 0], "unscaled"), [[1, -1, 0], [1, 0, 0], [0, 0, 0]])
    assert not by_game([5, 0, 0], [3, 0, 0], "unscaled").any()


def test_a_broken_game_changes_no_advantage():
    rng = np.random.default_rng(0)
    for _ in range(50):
        rewards, lengths = rng.normal(4, 1, 2), rng.integers(1, 4, 2)
        beside_it = by_game([*rewards, 0], [*lengths, 0], "stakes")
        np.testing.assert_allclose(beside_it[:, :2], by_game(rewards, lengths, "stakes"), atol=1e-5)
