"""Wherever a prompt is cut, the device gives the ids that the tokenizer gives the whole chat."""

from itertools import product

import numpy as np
import pytest

from jaxrl_games import UsageError
from jaxrl_games.text import grammar, templates
from jaxrl_games.text.forms import Choice, Message, Record
from jaxrl_games.text.templates import DIGITS, OneOf, Quoted, Rows, When, number
from tests import merging
from tests.merging import BRACKETS, CHATML, SPLITS, TRIMMING, check_ids_are_the_tokenizers

CARDS = ("K", "Q", "J")
TEMPLATES = {"plain": CHATML, "trimming": TRIMMING, "brackets": BRACKETS}


def every_state(*sizes):
    return np.array(list(product(*map(range, sizes))), np.int32)


def test_the_tokenizers_of_these_tests_do_join_across_the_cuts():
    vocabulary = merging.vocabulary("like qwen")
    assert [len(vocabulary.encode(text)) for text in (":\n", "\n\n", " K")] == [1, 1, 1]


@pytest.mark.slow(but=["like qwen-plain", "like qwen-trimming"])
@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("split", SPLITS)
def test_a_prompt_may_start_with_a_newline_and_be_cut_after_a_space_or_a_colon(split, template):
    def prompt(state):
        card, first, second = (When(state[at] > 0, [OneOf(CARDS, state[at] - 1)]) for at in range(3))
        return ["\n", "Your card: ", card, "\nRound 1:", first, "\nRound 2:", " ", second, When(state[3], ["\n"])]

    check_ids_are_the_tokenizers(prompt, every_state(4, 4, 4, 2), merging.vocabulary(split, TEMPLATES[template]))


@pytest.mark.slow(but=["0-like smollm", "1-across spaces"])
@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("seed", range(6))
def test_prompts_that_are_cut_at_random_have_the_tokenizers_ids(seed, split):
    template = list(TEMPLATES.values())[seed % len(TEMPLATES)]
    merging.check_a_random_prompt(seed + 10 * list(SPLITS).index(split), merging.vocabulary(split, template))


@pytest.mark.slow(but=["like nano"])
@pytest.mark.parametrize("split", ["like nano", "like llama 3"])
def test_digits_that_are_joined_three_parts_away_from_their_letter_have_the_tokenizers_ids(split):
    def prompt(state):
        return ["Z", *(OneOf(DIGITS[1:5], which) for which in state), " <", OneOf(("b", "i"), state[0] % 2), ">"]

    check_ids_are_the_tokenizers(prompt, every_state(4, 4, 4), merging.vocabulary(split))


@pytest.mark.slow
def test_every_number_has_the_ids_of_a_tokenizer_that_takes_digits_in_threes():
    vocabulary = merging.vocabulary("like llama 3", TRIMMING)
    check_ids_are_the_tokenizers(lambda value: number(value, 4), np.arange(0, 10_000, 19), vocabulary)


@pytest.mark.slow
def test_text_is_carried_from_row_to_row():
    def prompt(state):
        columns = [OneOf(("", "K", " "), state[:2]), OneOf(("", ":", "\n"), state[2:])]
        return ["Round", Rows(columns, [2, 2]), "Q"]

    check_ids_are_the_tokenizers(prompt, every_state(3, 3, 3, 3), merging.vocabulary("like qwen"))


def test_a_message_keeps_its_ids_and_the_text_around_an_empty_one_meets():
    vocabulary = merging.vocabulary("like qwen")
    letters = np.array([*vocabulary.encode("X"), *vocabulary.encode("O")], np.int32)  # it would join them

    def prompt(length):
        return ["Round:", Message(letters, length, length > 0, None), "\nK", Quoted(Message(letters, 2, True, None))]

    empty, written = merging.device_ids(prompt, np.array([0, 2]), vocabulary)
    before, after = vocabulary.render(merging.chat("HERE")).split("HERE")
    encode = vocabulary.encode
    rest = [*encode(' "'), *letters, *encode('"'), *encode(after)]
    assert empty == [*encode(before + "Round:\nK"), *rest]
    assert written == [*encode(before + "Round:"), *letters, *encode("\nK"), *rest]


def test_parts_that_the_tokenizer_keeps_apart_need_no_loop_on_the_device():
    vocabulary = merging.vocabulary("like qwen")
    assert not merging.assembled(["Your card:", OneOf((" K", " Q"), 0), "\n", "Round"], vocabulary).carries
    assert merging.assembled(["Your card: ", OneOf(CARDS, 0)], vocabulary).carries


def test_a_long_run_of_parts_with_no_space_is_refused_by_name_and_spaces_cure_it(monkeypatch):
    monkeypatch.setattr("jaxrl_games.text.seams.MOST_WAYS", 500)
    vocabulary, cell = merging.vocabulary("like qwen"), OneOf(("X", "O"), 0)
    with pytest.raises(UsageError, match=r"(?s)OneOf\('X', 'O'\) runs into its neighbours.*Put spaces"):
        merging.assembled(["Board", *[cell] * 20], vocabulary)
    assert merging.assembled(["Board", *[" ", cell] * 20], vocabulary).capacity >= 20


def test_a_long_number_is_refused_where_digits_are_joined_and_a_short_one_is_not(monkeypatch):
    monkeypatch.setattr("jaxrl_games.text.seams.MOST_WAYS", 500)
    vocabulary = merging.vocabulary("like llama 3")
    digits = [OneOf(DIGITS, 0)] * 30
    with pytest.raises(UsageError, match="fewer digits"):
        merging.assembled(["Pot ", *digits], vocabulary)
    assert merging.assembled(["Pot ", *digits[:2]], vocabulary).carries


def test_a_form_whose_pieces_the_tokenizer_joins_is_refused_by_name():
    form = Record({"move": Choice(CARDS), "then": Choice(CARDS)})
    with pytest.raises(UsageError, match=r"""(?s)'\{"move":' and ' "[KQJ]",'.*--decoding free"""):
        grammar.form_tables(form, merging.vocabulary("across spaces"))


@pytest.mark.parametrize(
    ("value", "digits", "decimals", "text"),
    [(np.int32(123_456_789), 9, 0, " 123456789"), (np.float32(-999_999.75), 6, 2, " -999999.75")],
)
def test_a_number_that_float32_cannot_scale_keeps_every_digit(value, digits, decimals, text):
    assert templates.to_text(number(value, digits, decimals), str) == text
