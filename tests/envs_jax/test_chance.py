"""The quick draws and sets, against `jax.random` and Python's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from envs_jax import bitsets, chance, thrift
from envs_jax.hanabi.cards import DECK

KEYS = jax.random.split(jax.random.key(3), 200)


def over_keys(function):
    return jax.device_get(jax.jit(jax.vmap(function))(KEYS))


def test_draws_equal_those_of_jax():
    def ours(key):
        keys = jax.random.key_data(jnp.stack([*chance.split(key, 3), chance.fold_in(key, 77)]))
        return keys, chance.uniform(key, np.arange(35)), chance.uniform(key, 9), chance.shuffled(key, DECK, 9)

    def theirs(key):
        keys = jax.random.key_data(jnp.stack([*jax.random.split(key, 3), jax.random.fold_in(key, 77)]))
        table = jax.random.uniform(key, (5, 7))
        return keys, table.ravel(), table[1, 2], jax.random.permutation(key, DECK)[:9]

    jax.tree.map(np.testing.assert_array_equal, over_keys(ours), over_keys(theirs))


@pytest.mark.parametrize(
    ("draws", "order"), [([5, 2, 5, 2], [1, 3, 0, 2]), ([2**32 - 1, 2**32 - 1, 0, 0], [2, 3, 0, 1])]
)
def test_cards_that_draw_alike_keep_their_order(monkeypatch, draws, order):
    monkeypatch.setattr(chance, "bits", lambda key, at: np.uint32(draws))
    assert chance.shuffled(KEYS[0], np.arange(4, dtype=np.int8), 4).tolist() == order


def test_wide_sets_count_hold_and_list_their_members():
    members, sets = np.random.default_rng(0).random((75, 30)) < np.linspace(0, 1, 30), bitsets.Wide(75)
    packed, each = jnp.asarray(sets.of(members)), jnp.arange(75)[:, None]
    np.testing.assert_array_equal(bitsets.count(packed), members.sum(0))
    np.testing.assert_array_equal(jax.jit(sets.holds)(packed[:, None], each), members)
    for listed, column in zip(np.asarray(jax.jit(sets.nth)(packed, each)).T, members.T, strict=True):
        np.testing.assert_array_equal(listed[: column.sum()], np.flatnonzero(column))


@pytest.mark.parametrize("size", [1, 7, 31, 40])
def test_a_quantile_picks_each_allowed_place_in_turn(size):
    allowed, luck = np.random.default_rng(size).random((50, size)) < 0.4, np.linspace(0.001, 0.999, 50, dtype="f")
    places = [np.flatnonzero(row) for row in allowed]
    expected = [own[int(at * len(own))] if len(own) else size for own, at in zip(places, luck, strict=True)]
    assert jax.jit(jax.vmap(bitsets.at_quantile))(allowed, luck).tolist() == expected


@pytest.mark.parametrize("key", [jax.random.PRNGKey(3), jax.random.key(3, impl="rbg")], ids=["raw", "rbg"])
def test_another_kind_of_key_keeps_its_kind(key):
    folded, expected = chance.fold_in(key, 5), jax.random.fold_in(key, 5)
    assert (folded.dtype, folded.shape) == (key.dtype, key.shape) and (folded == expected).all()
    assert chance.fold_in(key, np.arange(6)).shape == (6, *key.shape)


def test_storing_and_skipping_change_no_value():
    values = np.array([True, False]), np.int8([-128, 7]), np.float32([-0.0, np.nan])
    assert [x.tobytes() for x in jax.device_get(thrift.once(values))] == [x.tobytes() for x in values]
    doubled = jax.vmap(lambda x: thrift.when(x > 1, lambda x: 2 * x, (x,), jnp.int32(-1)))
    assert doubled(jnp.arange(4)).tolist() == [-1, -1, 4, 6]
