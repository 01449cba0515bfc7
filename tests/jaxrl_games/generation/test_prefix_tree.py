from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_games.generation import kv_cache, prefix_tree
from jaxrl_games.generation.micro_batches import Tree
from models import kernels
from models.backbone import Backbone, weights
from models.layout import STACKED, Layout, arranged
from tests import plain, tiny


def random_tree(seed):
    rng = np.random.default_rng(seed)
    rules, prompts, replies = (rng.integers(0, 900, shape) for shape in [11, (3, 9), (3, 4, 7)])
    return Tree(rules, prompts, rng.integers(1, 10, 3), replies, rng.integers(0, 8, (3, 4)))


def unlike_layers(base, layout):
    """Layers of three shapes: sliding, global, and two that read the first one's keys and values."""
    layer = base.backbone.config.layers[0]
    sliding = replace(layer, window=5)
    layers = (
        sliding,
        sliding,
        replace(layer, head_size=4, kv_heads=1, frequencies=(1.0, 0.1)),
        *[replace(sliding, kv_source=1, mlp_width=20)] * 2,
    )
    config, rng = replace(base.backbone.config, layers=layers), np.random.default_rng(0)
    frozen = {each.path: jnp.float32(rng.normal(0, 0.3, each.shape)) for each in weights(config)}
    return Backbone(arranged(config, layout, frozen), config, base.backbone.lora, base.backbone.mesh, layout=layout)


@pytest.mark.slow(but=["None"])
@pytest.mark.parametrize(
    ("micro_batch", "unlike"), [(1, None), (8, None), (256, None), (8, STACKED), (48, Layout("gpu", joined=True))]
)
def test_shared_prefixes_give_the_plain_states_and_gradients(base, micro_batch, unlike, monkeypatch):
    monkeypatch.setattr(kernels, "QUERY_BLOCK", 8)  # so that a micro-batch has several
    backbone, stacked = (unlike_layers(base, layout) if unlike else base.backbone for layout in (unlike, STACKED))
    adapter = tiny.trained(backbone.new_adapter(jax.random.key(0)))

    def loss(hidden, tree):
        live = jnp.arange(7) < tree.reply_lengths.reshape(-1, 1)
        return (jnp.sin(hidden + jnp.arange(32)) * live[..., None]).sum()

    @jax.jit
    def shared(tree):
        empty = kv_cache.empty(backbone, tree.slots)
        store = prefix_tree.forward(backbone, adapter, tree, empty, micro_batch)
        value, to_hidden = jax.value_and_grad(lambda hidden: loss(tree.predictors(hidden), tree))(store.hidden)
        to_kv = kv_cache.no_cotangents(backbone, tree.slots)
        return value, prefix_tree.backward(backbone, adapter, tree, store, to_hidden, to_kv, micro_batch)[0]

    unshared = jax.jit(jax.value_and_grad(lambda adapter, tree: loss(plain.reply_hidden(stacked, adapter, tree), tree)))
    for tree in map(random_tree, range(10)):
        expected = unshared(adapter, tree)
        assert all(np.abs(factor).max() > 1e-3 for factor in expected[1].values())
        chex.assert_trees_all_close(shared(tree), expected, rtol=1e-3, atol=1e-3)


def test_padding_changes_nothing(base):
    """Pitfall 10: 0 or 17 padding positions."""
    adapter, tight = tiny.trained(base.adapter), random_tree(0)
    tight = replace(tight, prompt_lengths=np.full(3, 9), reply_lengths=np.full((3, 4), 7))
    prompts, replies = (np.pad(tight.prompts, [(0, 0), (0, 17)]), np.pad(tight.replies, [(0, 0), (0, 0), (0, 17)]))

    @jax.jit
    def states(tree):
        empty = kv_cache.empty(base.backbone, tree.slots)
        return tree.predictors(prefix_tree.forward(base.backbone, adapter, tree, empty, 16).hidden)[:, :7]

    np.testing.assert_allclose(states(replace(tight, prompts=prompts, replies=replies)), states(tight), atol=1e-5)
