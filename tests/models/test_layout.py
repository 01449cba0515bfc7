"""A GPU's layout holds the same model as the stacks do."""

from dataclasses import replace

import chex
import jax
import numpy as np
import pytest

from models import adapters, hardware, loading, presets, sources
from models.config import LoraConfig, Numerics
from models.families import from_hugging_face
from models.sharding import Shape
from tests import plain, tiny

SOURCE = sources.Seeded("tiny", tiny.FAMILIES["gemma4"])
LORA = LoraConfig(rank=2)
logits = jax.jit(lambda backbone, adapter: plain.logits(backbone, adapter, np.arange(3, 14)))


def test_a_layers_projections_are_joined_in_the_order_of_their_names(base, monkeypatch):
    monkeypatch.setattr(sources, "SLICE", 700)
    backbone, fingerprint = loading.load(base.source, LORA, Numerics("bfloat16", layout="gpu"))
    stored = tiny.weights(tiny.CONFIG)
    expected = np.concatenate([stored[f"model.layers.1.self_attn.{name}_proj.weight"] for name in "qkv"])
    np.testing.assert_array_equal(backbone.frozen["stacks.1.self_attn.qkv_proj.weight"][0], expected.astype("bfloat16"))
    assert fingerprint == base.fingerprint


@pytest.mark.slow(but=["int8"])
@pytest.mark.parametrize("quantize", ["int8", "nf4"])
def test_quantised_weights_give_the_logits_of_the_stacks(quantize):
    stacked, unrolled = (
        loading.load(SOURCE, LORA, Numerics("float32", quantize, layout=at))[0] for at in ("cpu", "gpu")
    )
    adapter = tiny.trained(stacked.new_adapter(jax.random.key(0)))
    for backbone in (unrolled, unrolled.for_sampling()):
        np.testing.assert_allclose(logits(backbone, adapter), logits(stacked, adapter), atol=1e-4)


def test_weights_that_are_trained_in_full_are_stacks_in_any_layout():
    numerics = (Numerics("float32", masters=True, layout=at) for at in ("cpu", "gpu"))
    backbones = [loading.load(SOURCE, LORA, each)[0] for each in numerics]
    adapter = tiny.trained(backbones[0].new_adapter(jax.random.key(0)))
    stacked, unrolled = (adapters.thaw(backbone, adapter) for backbone in backbones)
    chex.assert_trees_all_equal(unrolled[1], stacked[1])
    np.testing.assert_allclose(logits(*unrolled), logits(backbones[0], adapter), atol=1e-4)


def test_a_card_joins_projections_and_unpacks_nf4_only_where_that_suits_it():
    gemma, numerics = from_hugging_face(presets.CONFIGS[presets.GEMMA]), Numerics("bfloat16", "nf4")
    h100, t4 = (loading.layout_for(gemma, numerics, Shape(), hardware.named(name)) for name in ("h100", "t4"))
    assert h100.unrolled and h100.joined and h100.unpacks_once
    assert t4 == replace(h100, bfloat16=False, unpacks_once=False)
    assert not loading.layout_for(gemma, numerics, Shape(tensor=2), hardware.named("h100x2")).joined
    assert not loading.layout_for(gemma, numerics, Shape(), hardware.named("v6e-1")).unrolled
