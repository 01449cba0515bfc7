"""`nano`: a Gemma 4 small enough to train in full on a laptop, with a tokenizer learnt from the games' own text."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

import jax

from jaxrl_games.games import gameplay, registry
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.text import forms, templates

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

NAME = "nano"
VOCABULARY = 2048
SPECIAL = ["<pad>", "<eos>", "<bos>", "<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>"]
CONFIG = {
    "model_type": "gemma4_text",
    "architectures": ["Gemma4ForCausalLM"],
    "vocab_size": VOCABULARY,
    "vocab_size_per_layer_input": VOCABULARY,
    "hidden_size": 192,
    "hidden_size_per_layer_input": 32,
    "intermediate_size": 512,
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention", "full_attention", "full_attention"],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "global_head_dim": 64,
    "sliding_window": 128,
    "max_position_embeddings": 8192,
    "final_logit_softcapping": 30.0,
    "eos_token_id": [SPECIAL.index("<turn|>"), SPECIAL.index("<eos>")],
}
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|turn>{{ message.role | replace('assistant', 'model') }}\n"
    "{{ '<|think|>\n' if enable_thinking and loop.first }}{{ message.content | trim }}<turn|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn>model\n{% endif %}"
)
# A number's digits stand alone, but a code such as R1 or #12 is a word.
WORD = r" ?[\p{L}#][\p{L}\p{N}]*|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
STATES = 32  # per game, whose prompts the tokenizer learns from


@cache
def tokenizer(played: frozenset[str] = frozenset()) -> "PreTrainedTokenizerFast":
    """Byte-level BPE, for any model with made-up weights and no tokenizer of its own.

    It is learnt from the games to be `played` alone, so that a result does not depend on which other games exist.
    """
    specs = map(registry.find, sorted(played or registry.TEXTS))
    # A game that is not in JAX has no text to show until it is played, so bytes must do.
    in_jax = [spec for spec in specs if isinstance(spec, registry.JaxSpec)]
    return learnt_from(
        [spec.configure(options, None) for spec in in_jax for options in ({}, *spec.text.other_wordings)]
    )


def learnt_from(games: Sequence[TextGame]) -> "PreTrainedTokenizerFast":
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer(models.BPE())
    splits = [
        pre_tokenizers.Split(Regex(WORD), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
    core.pre_tokenizer = pre_tokenizers.Sequence(splits)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(list(_corpus(games)), trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", bos_token="<bos>", eos_token="<turn|>", chat_template=TEMPLATE
    )


def _corpus(games: Sequence[TextGame]) -> Iterator[str]:
    yield "system\nuser\nmodel\nthought"
    for game in games:
        yield game.system_prompt
        choices = forms.choices(game.form)
        yield from dict.fromkeys(key for path in choices for key in path.split("."))
        for options in dict.fromkeys(choice.options for choice in choices.values()):
            yield from (f" {json.dumps(option)} {option}" for option in options)
        for view in gameplay.random_views(game, jax.random.key(0), STATES):
            yield templates.to_text(game.prompt(*view, False), str)
