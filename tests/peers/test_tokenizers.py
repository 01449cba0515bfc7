"""Prompts and forms with the real tokenizers and chat templates."""

import json

import numpy as np
import pytest

import jaxrl_games
from envs_jax.boardroom.state import opening
from jaxrl_games.text import grammar
from jaxrl_games.text.tokenizer import Vocabulary
from tests.jaxrl_games.games import test_diplomacy_text, test_hanabi_text
from tests.jaxrl_games.policies.test_prompts import check_prompts_equal_the_tokenizers
from tests.jaxrl_games.text.test_forms import Driver, check_random_replies, check_replies_are_canonical
from tests.peers.vocabularies import FAMILIES, real_tokenizer

GAME = jaxrl_games.make("boardroom")


@pytest.fixture(scope="module", params=FAMILIES)
def real(request, tmp_path_factory):
    tokenizer = real_tokenizer(request.param, tmp_path_factory.mktemp("tokenizer"))
    return request.param, Vocabulary(tokenizer, *FAMILIES[request.param][2:])


@pytest.mark.slow(but=["gemma4"])
def test_prompts_and_forms_are_spelt_as_the_tokenizer_spells_them(real):
    family, vocabulary = real
    check_prompts_equal_the_tokenizers(GAME, vocabulary, states=100)
    driver = Driver(GAME.form, GAME.legal, vocabulary, end=FAMILIES[family][3][0])
    assert len(check_replies_are_canonical(driver, GAME.rules.observe(opening(), 3), 60)) > 30
    check_random_replies(GAME, driver, 150)


@pytest.mark.long
def test_hanabi_is_spelt_as_the_tokenizer_spells_it(real):
    family, vocabulary = real
    for scaffold in ("sherlock", "mycroft"):
        test_hanabi_text.check_prompts(jaxrl_games.make("hanabi", scaffold=scaffold), vocabulary, 12)
    test_hanabi_text.check_replies(test_hanabi_text.GAME, vocabulary, 4, end=FAMILIES[family][3][0])


views, legal_orders = test_diplomacy_text.views, test_diplomacy_text.legal_orders


@pytest.mark.long
def test_diplomacy_is_spelt_as_the_tokenizer_spells_it(real, views, legal_orders):
    test_diplomacy_text.check_the_fullest_prompts_are_whole(real[1], views)
    test_diplomacy_text.check_any_reply_gives_one_legal_order_for_each_unit(real[1], views, legal_orders, 4)


def test_control_and_media_tokens_and_spare_rows_are_never_written(real):
    family, vocabulary = real
    *_, stops, media = FAMILIES[family]
    spare = range(len(vocabulary.tokenizer), vocabulary.size)
    assert not grammar.free_tables(vocabulary, 8).writable[0, [*media, *spare, *stops]].any()
    words = vocabulary.tokenizer.convert_ids_to_tokens(np.flatnonzero(vocabulary.in_messages))
    assert len(words) > 0.7 * vocabulary.size
    assert not [word for word in words if "<" in word and not word.startswith("<0x")]


def test_thinking_is_written_as_the_chat_template_writes_it(real):
    family, vocabulary = real
    if family in ("gemma3", "llama2"):
        with pytest.raises(jaxrl_games.UsageError, match="no thinking mode"):
            grammar.form_tables(GAME.form, vocabulary, thinking=9)
        return
    check_prompts_equal_the_tokenizers(GAME, vocabulary, states=100, thinking=True)
    thought, driver = 'They "hold" <so far>.', Driver(GAME.form, GAME.legal, vocabulary, FAMILIES[family][3][0], 30)
    waiting = vocabulary.encode(thought) + vocabulary.encode("\n")
    tokens, text, _ = driver.write(
        GAME.rules.observe(opening(), 3), lambda listed, in_text: waiting.pop(0) if in_text and waiting else min(listed)
    )
    chat = GAME.chat("Go")
    turn = {"role": "assistant", "content": json.dumps(GAME.parse(text)), "reasoning_content": thought}
    expected = vocabulary.render([*chat, turn], reply_follows=False, thinking=True)
    assert vocabulary.render(chat, thinking=True) + vocabulary.decode(tokens) == expected.rstrip("\n")
