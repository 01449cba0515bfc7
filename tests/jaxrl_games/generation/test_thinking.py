import json

import jax
import numpy as np
import pytest

from jaxrl_games import UsageError
from jaxrl_games.games import gameplay
from jaxrl_games.generation import logprobs
from jaxrl_games.policies.game_generator import GameGenerator, Views
from jaxrl_games.runtime.trees import unstack
from jaxrl_games.text.tokenizer import Vocabulary
from tests import plain, tiny

BUDGET, ROWS = 150, 48


def vocabulary(template=tiny.CHATML):
    tokenizer = tiny.tokenizer(template)
    tokenizer.add_tokens(["<think>", "</think>"])
    return Vocabulary(tokenizer, 900)


@pytest.mark.slow
@pytest.mark.parametrize("decoding", ["form", "free"])
def test_thinking_is_closed_by_the_model_or_its_budget_and_is_trained_but_not_relayed(game, base, decoding):
    words = vocabulary()
    generator = GameGenerator(game, words, decoding, free_tokens=5, thinking_tokens=BUDGET)
    views = jax.tree.map(lambda x: x[None], gameplay.random_views(game, jax.random.key(5), 1)[0])
    keys, writable = jax.random.split(jax.random.key(0), (1, ROWS)), generator.automaton.tables.writable

    @jax.jit
    def play(backbone, adapter):
        seen = Views(*views, np.ones(1, bool))
        spoken = generator.generate(backbone, adapter, generator.prompts(seen, keys), 1.5, keep_cache=True)
        replies = generator.read(spoken)
        hidden, samples = spoken.tree.predictors(spoken.cache.hidden), spoken.samples
        scored = logprobs.score(backbone.bind(adapter), hidden, samples, writable, 1.5, np.zeros(ROWS, bool))
        expected = plain.masked_logprobs(plain.reply_logits(backbone, adapter, spoken.tree), samples, writable, 1.5)
        return spoken, replies, generator.valid(seen, replies), samples.cut_off, scored.logprob, expected

    spoken, replies, valid, cut_off, scored, expected = jax.device_get(play(base.backbone, base.adapter))
    np.testing.assert_allclose(spoken.samples.logprobs, expected, atol=2e-4)
    np.testing.assert_allclose(scored, expected, atol=2e-4)
    thoughts, closer = [], words.tokenizer.convert_tokens_to_ids("</think>")
    for row, (tokens, length) in enumerate(zip(*spoken.samples[:2], strict=True)):
        close = tokens.tolist().index(closer)
        assert words.decode(tokens[:2]) == "<think>\n" and (scored[row, 2:close] < 0).all()
        assert close - 2 <= BUDGET and cut_off[row] == (close - 2 == BUDGET) == (scored[row, close] == 0)
        thoughts.append(words.decode(tokens[2:close]))
        if decoding == "form":
            release = json.loads(generator.text(tokens[close + 1 :], length - close - 1))["press_release"]
            claim = unstack(replies.texts["press_release.claim"], row)
            assert words.decode(claim.tokens[: claim.length]) == (release["claim"] if release else "")
    assert 0 < cut_off.sum() < ROWS and {'"', "\n"} < set("".join(thoughts))
    assert valid.all() == (decoding == "form")


def test_a_block_that_the_template_opens_is_not_opened_again():
    words = vocabulary(tiny.CHATML + "{% if add_generation_prompt and enable_thinking %}{{ '<think>\n' }}{% endif %}")
    assert [words.decode(mark) for mark in words.thought_marks] == ["", "</think>\n\n"]


def test_a_model_without_a_thinking_mode_is_refused(game, base):
    with pytest.raises(UsageError, match="no thinking mode"):
        GameGenerator(game, base.vocabulary, thinking_tokens=4)
