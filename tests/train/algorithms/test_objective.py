"""The whole shared, packed, wave-by-wave gradient against the same loss written the obvious way."""

from dataclasses import replace
from functools import cache, partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_games.runtime.trees import unstack
from tests import plain, tiny, training
from train.algorithms.objective import Objective
from train.recipe import Stage
from train.stages import prepare

STAGE = Stage(
    game_options={"message_tokens": 4, "turns": 3}, group_size=3, playouts=4, temperature=0.9, beta=0.3, form_rows=2
)
EXPLORATION = 0.2
TERMS = {"game": 1.0, "length": 0.0, "format": 0.0}


@pytest.fixture(scope="module", params=["fork", "episode"])
def collected(request, base):
    prepared = prepare.prepare(replace(STAGE, grouping=request.param, rewards=TERMS), base, seed=0)
    adapter, progress = tiny.trained(prepared.start, scale=0.05), training.begun(prepared)[1].progress
    batch, _, sampled = prepared.trainer.collector.collect(adapter, progress)
    return prepared.trainer, adapter, batch, sampled, jax.random.normal(jax.random.key(0), batch.live.shape)


@cache
def compiled(trainer, **changes):
    objective = Objective(replace(trainer.stage, exploration=EXPLORATION, **changes), trainer.collector.generator)
    return jax.jit(partial(training.gradient, objective, trainer.backbone, trainer.reference))


def ours(trainer, adapter, batch, advantages, sampled=None, **changes):
    gradient, metrics = compiled(trainer, **changes)(adapter, batch, advantages, sampled)
    return metrics["loss"], gradient


@cache
def obvious(trainer):
    writable, taught = trainer.objective.writable, (np.arange(6) % 3 < 2)[:, None]

    def wave(adapter, tree, samples, advantages):
        logits = plain.reply_logits(trainer.backbone, adapter, tree)
        new = plain.masked_logprobs(logits, samples, writable, 0.9)
        reference = plain.masked_logprobs(
            plain.reply_logits(trainer.backbone, trainer.reference.adapter, tree), samples, writable, 0.9
        )
        ratio, gap, gain = jnp.exp(new - samples.logprobs), reference - new, advantages.reshape(-1, 1)
        policy = -jnp.minimum(ratio * gain, jnp.clip(ratio, 0.8, 1.2) * gain) + 0.3 * ratio * (jnp.exp(gap) - gap - 1)
        allowed = plain.allowed(samples, writable)
        count, cooled = allowed.sum(-1), jax.nn.log_softmax(jnp.where(allowed, logits / 0.9, -1e9))
        spread = plain.explored(samples, writable)
        even = spread / jnp.maximum(spread.sum(-1, keepdims=True), 1)
        uniform = (jax.scipy.special.xlogy(even, even) - even * cooled).sum(-1)
        form = -jnp.log((jax.nn.softmax(logits) * allowed).sum(-1)) * taught * samples.live
        return ((policy + EXPLORATION * uniform) * (count > 1) * samples.live).sum(), form.sum()

    def loss(adapter, batch, advantages):
        main, form = jax.vmap(wave, (None, 0, 0, 0))(adapter, batch.trees, batch.samples, advantages)
        return main.sum() / batch.live.sum() + STAGE.form_weight * form.sum() / batch.live[..., :2].sum()

    return jax.jit(jax.value_and_grad(loss))


def same(one, other):
    assert all(np.abs(factor).max() > 1e-2 for factor in other[1].values())
    chex.assert_trees_all_close(one, other, rtol=2e-3, atol=5e-4)


@pytest.mark.slow(but=["fork"])
def test_the_gradient_is_the_plain_one_before_and_after_the_adapter_has_moved(collected):
    trainer, adapter, batch, sampled, advantages = collected
    same(ours(trainer, adapter, batch, advantages, sampled), obvious(trainer)(adapter, batch, advantages))
    moved = tiny.trained(adapter, seed=2, scale=0.03)
    same(ours(trainer, moved, batch, advantages), obvious(trainer)(moved, batch, advantages))


@pytest.mark.slow
def test_micro_batches_and_masked_rows_do_not_change_the_gradient(collected):
    """Pitfall 4."""
    trainer, adapter, batch, _, advantages = collected
    expected = ours(trainer, adapter, batch, advantages)
    same(ours(trainer, adapter, batch, advantages, micro_batch_tokens=24), expected)

    trees = replace(
        batch.trees, prompt_lengths=0 * batch.trees.prompt_lengths, reply_lengths=0 * batch.trees.reply_lengths
    )
    masked = batch._replace(
        trees=trees, samples=batch.samples._replace(lengths=0 * batch.samples.lengths), live=batch.live & False
    )
    masked, garbage = unstack((masked, advantages), slice(1))
    longer = jax.tree.map(lambda *parts: jnp.concatenate(parts), (batch, advantages), (masked, garbage))
    same(ours(trainer, adapter, *longer), expected)
    loss, gradient = ours(trainer, adapter, masked, garbage)
    assert loss == 0 and not any(factor.any() for factor in gradient.values())


@pytest.mark.slow(but=["fork"])
def test_rewards_are_those_of_the_replies(collected, base):
    trainer, _, batch, _, _ = collected
    lengths = np.asarray(batch.samples.lengths).reshape(batch.live.shape)
    np.testing.assert_array_equal(batch.terms["length"], -np.cumsum(lengths[::-1], axis=0)[::-1])
    assert batch.valid.all() and not batch.terms["format"].any()
    if trainer.stage.grouping == "episode":  # a group starts from one state, and then its games part ways
        prompts = np.asarray(batch.trees.prompts).reshape(3, 2, 3, -1)
        assert (prompts[0] == prompts[0, :, :1]).all() and (prompts[2] != prompts[2, :, :1]).any()
