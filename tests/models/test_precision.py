"""What an accelerator is asked for. A CPU multiplies float32 in full whatever it is told."""

import re
from dataclasses import replace

import jax
import numpy as np
import pytest

from models import loading
from models.config import Numerics
from models.layout import Layout
from train.export.verification import last_logits


@pytest.mark.slow(but=["float32-gpu"])
@pytest.mark.parametrize("platform", ["gpu", "tpu"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_only_float32_is_multiplied_at_the_highest_precision_forwards_and_backwards(base, dtype, platform):
    config = replace(base.backbone.config, layers=base.backbone.config.layers[:1])
    backbone = loading.outline(config, base.backbone.lora, Numerics(dtype), base.backbone.mesh, Layout(platform))
    adapter = {each.path: jax.ShapeDtypeStruct(each.shape, np.float32) for each in backbone.trainable}
    both = jax.jit(jax.value_and_grad(lambda adapter, backbone: last_logits(backbone, adapter, np.arange(5)).sum()))
    target = "cuda" if platform == "gpu" else platform
    text = both.trace(adapter, backbone).lower(lowering_platforms=(target,)).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert len(products) > 20
    assert {"precision = [HIGHEST, HIGHEST]" in product for product in products} == {dtype == "float32"}
