"""Small tokenizers that join what a prompt's author would not expect, and prompts that are cut at random."""

from functools import cache

import jax
import numpy as np
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from jaxrl_games.policies import nano
from jaxrl_games.text import templates
from jaxrl_games.text.assembly import Assembly
from jaxrl_games.text.seams import Seams
from jaxrl_games.text.templates import OneOf, When, number
from jaxrl_games.text.tokenizer import Vocabulary
from tests.tiny import CHATML

TRIMMING = CHATML.replace("m.content", "m.content | trim")
BRACKETS = "[INST] {{ messages[0].content }}\n\n{{ messages[1].content }} [/INST]"
_WORDS = r"'(?:s|ll)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SPLITS = {
    "like qwen": _WORDS.replace("DIGITS", r"\p{N}"),
    "like llama 3": _WORDS.replace("DIGITS", r"\p{N}{1,3}"),
    "like smollm": r"'(?:s|ll)| ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "like nano": nano.WORD,
    "across spaces": r"\p{N}",
}
CORPUS = [
    "Your card: K\n\nRound 1:\nRound 2:\n\n\nYour card: Q.\nI'll pass, it's KQ  \n  J!\n\n",
    'R12 #123 and 45, 23 é🂡🂡 (K) -1.5 "K"\n{"move": "K", "then": "Q"}',
    *["\n\n", "  ", ":\n", " K", "XO", "OX.", ".\n"],
]
FRAGMENTS = ["Your", " card", ":", " ", "K", "Q", "\n", "\n\n", "Round", " 1", "2", "3", ".", "I", "'", "ll", "s", "R"]
FRAGMENTS += ["#", "é", "🂡", '"', "-", "<b", ">", ",", "  "]
CHOICES = 32  # the most values that a random prompt goes by


@cache
def vocabulary(split, template=CHATML):
    core = Tokenizer(models.BPE())
    steps = [pre_tokenizers.Split(Regex(SPLITS[split]), "isolated")]
    core.pre_tokenizer = pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(False, use_regex=False)])
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator(CORPUS, trainer)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|im_end|>", chat_template=template)
    tokenizer.add_tokens(["<b>"])
    return Vocabulary(tokenizer, len(tokenizer))


def chat(text):
    return [{"role": "system", "content": "Play."}, {"role": "user", "content": text}]


def assembled(parts, vocabulary):
    return Assembly(parts, Seams(vocabulary, vocabulary.frame(chat, False)))


def device_ids(prompt, states, vocabulary):
    """The whole chat's ids in each state."""
    opening = []

    def build(state):
        assembly = assembled(prompt(state), vocabulary)
        opening[:] = assembly.opening.ids
        return assembly.tokens()

    tokens, lengths = jax.device_get(jax.jit(jax.vmap(build))(states))
    return [[*opening, *row[:length].tolist()] for row, length in zip(tokens, lengths, strict=True)]


def check_ids_are_the_tokenizers(prompt, states, vocabulary):
    for state, ids in zip(states, device_ids(prompt, states, vocabulary), strict=True):
        text = templates.to_text(prompt(state), str)
        expected = vocabulary.tokenizer.apply_chat_template(
            chat(text), add_generation_prompt=True, enable_thinking=False
        )
        assert ids == expected["input_ids"], repr(text)


def random_prompt(seed):
    """A function from a state, which is `CHOICES` integers, to parts that are cut with no regard for words."""

    def prompt(state):
        rng = np.random.default_rng(seed)

        def text():
            whole = "".join(rng.choice(FRAGMENTS, rng.integers(4)))
            return whole[rng.integers(2) :]

        def part(depth):
            value = state[rng.integers(CHOICES)]
            match rng.choice(["text", "one of", "number", "when"], p=[0.3, 0.4, 0.05, 0.25]):
                case "one of":
                    return OneOf([text() for _ in range(3)], value % 3)
                case "number":
                    return number(value % 30 - 5, 2)
                case "when" if depth < 2:
                    return When(value % 2, parts(rng.integers(3), depth + 1), parts(rng.integers(2), depth + 1))
            return text()

        def parts(count, depth):
            return [part(depth) for _ in range(count)]

        return [parts(4, 0), " and", parts(4, 0)]

    return prompt


def check_a_random_prompt(seed, vocabulary, count=60):
    states = np.random.default_rng(seed).integers(0, 300, (count, CHOICES), np.int32)
    check_ids_are_the_tokenizers(random_prompt(seed), states, vocabulary)
