"""The sampler and the update as a GPU runs them, here on a CPU, against the plain model in stacks."""

import json

import jax
import numpy as np
import pytest

import jaxrl_games
from jaxrl_games.games import gameplay
from jaxrl_games.generation import decode_passes, decoding, kv_cache, logprobs, prefix_tree
from jaxrl_games.policies.game_generator import GameGenerator, Views
from models.config import LoraConfig, Numerics
from tests import plain, tiny

TEMPERATURE = 0.8


def loaded(folder, config, **numerics):
    (folder / "config.json").write_text(json.dumps(config))
    tiny.tokenizer().save_pretrained(folder)
    return tiny.load(str(folder / "config.json"), LoraConfig(rank=2), Numerics(**numerics))


def sampled(game, policy, adapter, groups, size):
    """The replies, whether each is valid, and the tokens that a text may hold."""
    generator, backbone = GameGenerator(game, policy.vocabulary).bound_memory(256, 0), policy.backbone
    views = jax.tree.map(lambda *x: np.stack(x), *gameplay.random_views(game, jax.random.key(5), groups))
    views = Views(*views, np.ones(groups, bool))

    @jax.jit
    def generate(backbone, adapter):
        prompts = generator.prompts(views, jax.random.split(jax.random.key(0), (groups, size)))
        spoken = generator.generate(backbone, adapter, prompts, TEMPERATURE, keep_cache=True)
        return spoken, generator.valid(views, generator.read(spoken))

    return *generate(backbone, adapter), generator.automaton.tables.writable


@jax.jit
def afresh(backbone, adapter, tree):
    return prefix_tree.forward(backbone, adapter, tree, kv_cache.empty(backbone, tree.slots), 256)


def scored(policy, adapter, spoken, writable, store):
    def score(decoder, hidden, samples):
        return logprobs.score(decoder, hidden, samples, writable, TEMPERATURE, None, 256).logprob

    return jax.jit(score)(policy.backbone.bind(adapter), spoken.tree.predictors(store.hidden), spoken.samples)


@pytest.mark.slow(but=["gemma4"])
@pytest.mark.parametrize(
    ("family", "cheap_copy"), [("llama", 0), ("qwen3", 2**18), ("gemma3", 2**24), ("gemma4", 2**18)]
)
def test_the_sampler_the_update_and_the_plain_model_agree(game, tmp_path, monkeypatch, family, cheap_copy):
    """The sizes of copy leave a row's keys in three runs, two or one. The rows end in a narrower pass."""
    monkeypatch.setattr(decoding, "CHEAP_COPY", cheap_copy)
    monkeypatch.setattr(decode_passes, "FEWEST_SLOTS", 1)
    policy, stacked = (loaded(tmp_path, tiny.FAMILIES[family], layout=layout) for layout in ("gpu", "cpu"))
    adapter = tiny.trained(policy.adapter)
    spoken, valid, writable = sampled(game, policy, adapter, groups=2, size=8)
    logits = jax.jit(plain.reply_logits)(stacked.backbone, adapter, spoken.tree)
    expected = plain.masked_logprobs(logits, spoken.samples, writable, TEMPERATURE)
    assert valid.all() and policy.fingerprint == stacked.fingerprint
    np.testing.assert_allclose(spoken.samples.logprobs, expected, atol=3e-4)
    for store in (spoken.cache, afresh(policy.backbone, adapter, spoken.tree)):
        np.testing.assert_allclose(scored(policy, adapter, spoken, writable, store), expected, atol=3e-4)


@pytest.mark.slow
def test_in_bfloat16_the_cache_is_of_that_type_and_the_update_agrees_to_its_rounding(game, tmp_path):
    policy = loaded(tmp_path, tiny.FAMILIES["gemma4"], layout="gpu", dtype="bfloat16", quantize="nf4")
    adapter = tiny.trained(policy.adapter, scale=0.02)
    spoken, _, writable = sampled(game, policy, adapter, groups=1, size=4)
    assert policy.backbone.layout.unpacks_once
    assert {x.dtype.name for x in jax.tree.leaves((spoken.cache.kv, spoken.cache.hidden))} == {"bfloat16"}
    np.testing.assert_allclose(
        scored(policy, adapter, spoken, writable, spoken.cache), spoken.samples.logprobs, atol=1e-4
    )
    again = scored(policy, adapter, spoken, writable, afresh(policy.backbone, adapter, spoken.tree))
    assert np.abs(again - spoken.samples.logprobs)[spoken.samples.chosen].mean() < 0.03


@pytest.mark.slow
def test_under_three_tenths_of_the_slots_are_padding_for_256_replies_in_boardrooms_form(tmp_path):
    policy = loaded(tmp_path, tiny.CONFIG | {"num_hidden_layers": 1}, layout="gpu")
    samples = sampled(jaxrl_games.make("boardroom"), policy, policy.adapter, groups=8, size=32)[0].samples
    fed, slots = samples.fed.sum(0)
    print(f"padding: {1 - fed / slots:.1%}")
    assert fed == (samples.lengths - 1).sum() and 0.7 * slots < fed < slots
