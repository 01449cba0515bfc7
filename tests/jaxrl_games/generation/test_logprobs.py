"""A large vocabulary is scored in tiles, which must give what the whole softmax does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_games.generation import logprobs
from jaxrl_games.generation.sampler import Samples
from jaxrl_games.policies import nano
from jaxrl_games.text.automaton import Options
from jaxrl_games.text.grammar import NONE
from models.backbone import Backbone, weights
from models.families import from_hugging_face
from models.layout import STACKED
from models.sharding import Shape, mesh

ROWS, LENGTH, TEMPERATURE = 3, 100, 0.7


@pytest.mark.slow(but=["9216"])
@pytest.mark.parametrize(("size", "tiles"), [(9216, 9), (9010, 10), (9001, 1)])
def test_scores_and_gradients_are_those_of_the_whole_softmax(size, tiles):
    assert logprobs.tile(STACKED, size, ROWS * LENGTH, 512)[1] == tiles
    config = from_hugging_face(nano.CONFIG | {"vocab_size": size, "vocab_size_per_layer_input": size})
    random, backbone = np.random.default_rng(0), Backbone({}, config, None, mesh(Shape()))
    adapter = {each.path: 0.2 * random.standard_normal(each.shape, np.float32) for each in weights(config)}
    hidden = random.standard_normal((ROWS, LENGTH, config.width), np.float32)
    writable = random.random((2, size)) < 0.5
    writable[1, :3000] = False  # whole tiles without a writable token
    masks, lengths = random.integers(0, 2, (ROWS, LENGTH), np.int32), np.array([100, 97, 80])
    tokens = random.choice(np.flatnonzero(writable.all(0)), (ROWS, LENGTH)).astype(np.int32)
    none, live = np.full((ROWS, LENGTH, 1), NONE), np.arange(LENGTH) < lengths[:, None]
    samples = Samples(tokens, lengths, Options(none, live, none, masks), np.zeros(tokens.shape))

    def ours(hidden, adapter):
        decoder = backbone.bind(adapter)
        scores = logprobs.score(decoder, hidden, samples, writable, TEMPERATURE, np.ones(ROWS, bool))
        plain, _ = logprobs.likelihoods(decoder, hidden, tokens, live)
        _, likeliest = logprobs.likelihoods(decoder, hidden, np.where(masks, best, tokens), live)
        return (scores.logprob + scores.legal + plain).sum(), (scores.logprob, scores.legal, scores.entropy, likeliest)

    def whole(hidden, adapter):
        logits, allowed = backbone.bind(adapter).logits(hidden), writable[masks]
        masked, unmasked = (
            jax.nn.log_softmax(jnp.where(allowed, logits / TEMPERATURE, -1e9)),
            jax.nn.log_softmax(logits),
        )
        logprob, plain = (jnp.take_along_axis(x, tokens[..., None], -1)[..., 0] * live for x in (masked, unmasked))
        legal, entropy = jnp.log((jnp.exp(unmasked) * allowed).sum(-1)) * live, -(jnp.exp(masked) * masked).sum(-1)
        likeliest = (np.where(masks, best, tokens) == best) & live
        return (logprob + legal + plain).sum(), (logprob, legal, entropy * live, likeliest)

    best = np.asarray(backbone.bind(adapter).logits(hidden).argmax(-1))
    found, expected = (jax.jit(jax.grad(each, (0, 1), has_aux=True))(hidden, adapter) for each in (ours, whole))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=2e-4), found, expected)
