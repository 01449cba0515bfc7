"""Splash runs in Pallas's interpreter. cuDNN needs a card, so XLA's version of the same call stands in for it."""

import jax
import numpy as np
import pytest
from jax.experimental.pallas.ops.tpu import splash_attention

from models import hardware, kernels, sharding, tiles
from models.attention import KeysValues
from models.layout import STACKED

MESH = sharding.mesh(sharding.Shape())


@pytest.fixture
def stand_ins(monkeypatch):
    splash, xla = splash_attention.make_splash_mha_single_device, jax.nn.dot_product_attention
    monkeypatch.setattr(splash_attention, "make_splash_mha_single_device", lambda mask: splash(mask, interpret=True))
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *a, **k: xla(*a, **k | {"implementation": "xla"}))


def by_the_book(queries, run, visible):
    keys, values = (x.repeat(2, axis=0) for x in run)
    weights = jax.nn.softmax(jax.numpy.einsum("thd,hsd->hts", queries, keys), where=visible)
    return jax.numpy.einsum("hts,hsd->thd", weights, values)


@pytest.mark.usefixtures("stand_ins")
@pytest.mark.parametrize(("kernel", "size", "error"), [("gpu", 64, 0.02), ("tpu", 128, 0.02), ("gpu", 24, 1e-5)])
def test_a_kernel_gives_the_textbooks_values_and_gradients(kernel, size, error):
    """Heads of 24 suit no kernel, and keep float32's precision."""
    rng = np.random.default_rng(0)
    queries, weights = rng.normal(0, size**-0.5, (2, 37, 4, size)).astype(np.float32)
    run, visible = KeysValues(*rng.normal(0, 1, (2, 2, 150, size)).astype(np.float32)), rng.random((37, 150)) < 0.2
    visible[-1], weights[-1] = False, 0  # padding

    def pulled(attention):
        mixed, pull = jax.vjp(lambda *inputs: attention(*inputs, visible), queries, run)
        return jax.tree.leaves((mixed[:-1], pull(weights)))

    found = jax.jit(
        lambda: pulled(lambda *inputs: kernels.attention(kernel, STACKED, MESH, inputs[2], 150)(*inputs[:2]))
    )()
    expected = jax.jit(lambda: pulled(by_the_book))()
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, expected, strict=True)]
    assert all(error / 100 * (size != 24) <= each < error for each in errors), errors


@pytest.mark.parametrize(("length", "count", "density"), [(37, 150, 0.2), (301, 700, 0.003), (301, 700, 0.5)])
def test_tiles_give_the_textbooks_values_and_gradients(length, count, density):
    """One tile; blocks that skip most keys; and blocks that need every tile. Large scores test the running maximum."""
    rng = np.random.default_rng(0)
    queries, weights = rng.normal(0, 2, (2, length, 4, 8)).astype(np.float32)
    run = KeysValues(*jax.numpy.float32(rng.normal(0, 1, (2, 2, count, 8))))
    visible = (rng.random((length, count)) < density) | np.eye(length, count, count - length, dtype=bool)
    visible[-1], weights[-1] = False, 0  # padding

    def pulled(attention):
        mixed, pull = jax.vjp(attention, queries, run)
        return jax.tree.leaves((mixed[:-1], pull(weights)))

    found = jax.jit(lambda: pulled(tiles.attention(jax.numpy.asarray(visible))))()
    expected = jax.jit(lambda: pulled(lambda *inputs: by_the_book(*inputs, visible)))()
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_only_hardware_with_bfloat16_has_a_kernel():
    assert [kernels.offered(hardware.named(name)) for name in ("t4", "h100", "v5e-4")] == ["", "gpu", "tpu"]
    assert not kernels.offered(hardware.present())
