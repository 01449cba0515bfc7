import json
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxrl_games.games import gameplay
from jaxrl_games.games.boardroom import COMPANIES
from jaxrl_games.generation import kv_cache, logprobs, prefix_tree, sampler
from jaxrl_games.policies.game_generator import GameGenerator, Views
from jaxrl_games.runtime.trees import unstack
from tests import plain, tiny

GROUPS, SIZE = 3, 8
KEYS = jax.random.split(jax.random.key(0), (GROUPS, SIZE))


class Stage:
    def __init__(self, game, base, decoding):
        self.generator = GameGenerator(game, base.vocabulary, decoding, free_tokens=200).bound_memory(64, 0)
        self.backbone, self.adapter = base.backbone, tiny.trained(base.adapter)
        self.writable = self.generator.automaton.tables.writable
        self.views = jax.tree.map(lambda *x: np.stack(x), *gameplay.random_views(game, jax.random.key(5), GROUPS))
        self._speak = jax.jit(self._generate)
        self.read = jax.jit(self.read)
        self.logits = jax.jit(partial(plain.reply_logits, self.backbone, self.adapter))

    def speak(self, temperature=1.0, keys=KEYS, active=(True,) * GROUPS, system=None):
        return self._speak(np.array(active), keys, temperature, system or self.generator.empty_system(self.backbone))

    def read(self, spoken):
        """The replies, and whether each is valid."""
        replies = self.generator.read(spoken)
        return replies, self.generator.valid(Views(*self.views, np.ones(GROUPS, bool)), replies)

    def _generate(self, active, keys, temperature, system):
        prompts = self.generator.prompts(Views(*self.views, active), keys)
        return self.generator.generate(self.backbone, self.adapter, prompts, temperature, system, keep_cache=True)

    def score(self, spoken, temperature):
        hidden, taught = spoken.tree.predictors(spoken.cache.hidden), np.arange(GROUPS * SIZE) % 2 == 0
        score = partial(logprobs.score, writable=self.writable, temperature=temperature, taught=taught)
        return jax.jit(score)(self.backbone.bind(self.adapter), hidden, spoken.samples)


@pytest.fixture(scope="module")
def form(game, base):
    return Stage(game, base, "form")


@pytest.fixture(scope="module")
def free(game, base):
    return Stage(game, base, "free")


@pytest.mark.slow(but=["form"])
@pytest.mark.parametrize("temperature", [0.6, 1.3])
@pytest.mark.parametrize("decoding", ["form", "free"])
def test_sampler_loss_and_plain_model_agree_on_log_probabilities(request, decoding, temperature):
    """Pitfall 5."""
    stage = request.getfixturevalue(decoding)
    spoken = stage.speak(temperature)
    expected = plain.masked_logprobs(stage.logits(spoken.tree), spoken.samples, stage.writable, temperature)
    np.testing.assert_allclose(spoken.samples.logprobs, expected, atol=2e-4)
    np.testing.assert_allclose(stage.score(spoken, temperature).logprob, expected, atol=2e-4)


def test_entropy_exploration_and_form_scores_match_the_plain_model(form):
    spoken = form.speak(0.8)
    samples, scores, logits = (
        spoken.samples,
        form.score(spoken, 0.8),
        np.asarray(form.logits(spoken.tree), np.float64),
    )
    allowed, live = np.asarray(plain.allowed(samples, form.writable)), np.asarray(samples.live)
    odds = np.exp(logits / 0.8) * allowed
    np.testing.assert_allclose(scores.entropy, stats.entropy(odds, axis=-1) * live, atol=2e-4)
    spread = np.asarray(plain.explored(samples, form.writable))
    np.testing.assert_allclose(scores.from_uniform, np.nan_to_num(stats.entropy(spread, odds, axis=-1)), atol=2e-4)
    vocabulary, hinted = form.generator.vocabulary, np.argwhere((samples.options.hints >= 0).any(-1))
    assert len(hinted) > 3
    for row, place in hinted:
        assert vocabulary.decode(samples.tokens[row, :place]).endswith('"claim": "')
        assert set(np.flatnonzero(spread[row, place])) == {vocabulary.encode(name)[0] for name in COMPANIES}
    legal = np.log((np.exp(logits) * allowed).sum(-1) / np.exp(logits).sum(-1)) * live
    np.testing.assert_allclose(scores.legal[::2], legal[::2], atol=2e-4)
    assert not scores.legal[1::2].any()


def test_two_options_share_all_the_probability_and_one_option_has_it_all(form):
    """Pitfall 6."""
    samples = jax.device_get(form.speak().samples)
    counts = (samples.options.tokens >= 0).sum(-1)
    first = np.argmax(counts[0] == 2)  # emails or none: every row of a group comes here the same way
    by_token = dict(zip(samples.tokens[:, first][:SIZE], np.exp(samples.logprobs[:SIZE, first]), strict=True))
    assert len(by_token) == 2 and sum(by_token.values()) == pytest.approx(1, abs=1e-5)
    forced = (counts == 1) & ~samples.options.open
    assert forced.sum() > 500 and not samples.logprobs[forced].any()


def test_the_ids_trained_on_are_the_ids_sampled(form):
    """Pitfall 7. A random model splits its words in ways that the tokenizer would not."""
    spoken = jax.device_get(form.speak())
    afresh = jax.jit(partial(prefix_tree.forward, micro_batch=64))(
        form.backbone, form.adapter, spoken.tree, kv_cache.empty(form.backbone, spoken.tree.slots)
    )
    np.testing.assert_allclose(
        form.score(spoken._replace(cache=afresh), 1.0).logprob, spoken.samples.logprobs, atol=2e-4
    )
    rows = [row[: length - 1].tolist() for row, length in zip(*spoken.samples[:2], strict=True)]
    vocabulary = form.generator.vocabulary
    assert any(vocabulary.encode(vocabulary.decode(row)) != row for row in rows)
    assert all(json.loads(vocabulary.decode(row)) for row in rows) and form.read(spoken)[1].all()


@pytest.mark.slow
def test_any_stop_id_ends_a_free_reply_and_is_trained_though_it_is_also_padding(free):
    """Pitfalls 8 and 9: this model stops on 0 and on 2, and pads with 2."""
    endings = []
    for seed in range(4):
        spoken = free.speak(2.0, jax.random.split(jax.random.key(seed), (GROUPS, SIZE)))
        samples, scores = jax.device_get((spoken.samples, free.score(spoken, 2.0).logprob))
        for tokens, length, score in zip(samples.tokens, samples.lengths, scores, strict=True):
            assert not {0, 2} & set(tokens[: length - 1].tolist())
            assert tokens[length - 1] in (0, 2) or length == 200
            assert score[length - 1] < 0 and not score[length:].any()
            endings.append(tokens[length - 1])
        assert not free.read(spoken)[1].any()
    assert free.generator.vocabulary.tokenizer.pad_token_id == 2 and {0, 2} < set(endings)


def test_the_samplers_cache_is_what_a_forward_pass_gives(form):
    spoken = form.speak()
    blank = jax.tree.map(lambda x: jnp.full_like(x, 1e4), spoken.cache)
    fresh = jax.jit(partial(prefix_tree.forward, micro_batch=64))(form.backbone, form.adapter, spoken.tree, blank)
    live = np.asarray(fresh.hidden[:, 0] != 1e4)
    assert live.sum() == len(spoken.tree.system) + spoken.tree.prompt_lengths.sum() + (spoken.samples.lengths - 1).sum()
    chex.assert_trees_all_close(*unstack((spoken.cache, fresh), live), atol=2e-4)


def test_a_reply_depends_on_its_own_key_alone_and_the_system_prompt_can_be_reused(form):
    whole = form.speak()
    part = form.speak(active=(False, True, False), system=whole.system)
    np.testing.assert_array_equal(part.tree.replies[1], whole.tree.replies[1])
    assert not part.tree.reply_lengths[::2].any()
    assert len(np.unique(whole.samples.tokens, axis=0)) > GROUPS * SIZE // 2


@pytest.mark.slow
def test_temperature_zero_is_greedy(free):
    spoken = free.speak(0.0)
    logits = jnp.where(plain.allowed(spoken.samples, free.writable), free.logits(spoken.tree), -1e9)
    taken = jnp.take_along_axis(logits, spoken.samples.tokens[..., None], -1)[..., 0]
    assert ((logits.max(-1) - taken) * spoken.samples.live).max() < 2e-3


def test_draws_follow_the_masked_distribution(base):
    decoder, count, writable = base.backbone.bind(base.adapter), 40_000, np.arange(900) % 50 == 7
    hidden, listed = jax.random.normal(jax.random.key(0), (32,)), np.array([3, -1, 500])
    options = sampler.Options(np.tile(listed, (count, 1)), np.ones(count, bool), None, np.zeros(count, int))
    keys = jax.random.split(jax.random.key(1), count)
    tokens, _ = jax.jit(partial(sampler._sample_token, decoder))(
        jnp.tile(hidden, (count, 1)), options, writable[None], keys, 1.3
    )
    allowed = writable | np.isin(np.arange(900), listed)
    odds, seen = np.exp(np.float64(decoder.logits(hidden)) / 1.3)[allowed], np.bincount(tokens, minlength=900)
    assert stats.chisquare(seen[allowed], odds / odds.sum() * count).pvalue > 1e-3
