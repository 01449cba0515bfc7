"""Pitfall 22. It needs 5 GB of memory, so it is not among the offline tests."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_games.policies import nano
from models import loading
from models.config import LoraConfig, Numerics
from models.sources import Seeded

ROWS, COLUMNS = 262_144, 8_960  # as in Gemma 4 E2B


class Marked(Seeded):
    """The large table is zero, but for each row's number at its end."""

    def rows(self, name, start, stop):
        if "embed_tokens_per_layer" not in name:
            return super().rows(name, start, stop)
        rows = np.zeros((stop - start, COLUMNS), jnp.bfloat16)
        rows[:, -3:] = np.arange(start, stop)[:, None] >> np.array([12, 6, 0]) & 63
        return rows


@pytest.mark.slow
def test_the_last_rows_of_a_table_with_over_two_billion_elements_are_the_right_ones():
    sizes = {"vocab_size": ROWS, "vocab_size_per_layer_input": ROWS, "hidden_size": 8}
    source = Marked("large", nano.CONFIG | sizes | {"hidden_size_per_layer_input": COLUMNS // 4})
    backbone, _ = loading.load(source, LoraConfig(1), Numerics("bfloat16"))
    assert backbone.frozen["embed_tokens_per_layer.weight"].codes.size > 2**31
    tokens = np.array([1, 2**31 // COLUMNS, 2**31 // COLUMNS + 1, ROWS - 1])
    look_up = jax.jit(lambda backbone, adapter, tokens: backbone.bind(adapter).embed_tokens_per_layer.rows(tokens))
    rows = np.asarray(look_up(backbone, backbone.new_adapter(jax.random.key(0)), tokens))
    assert (rows[:, -3:] @ [4096, 64, 1]).tolist() == tokens.tolist()
