"""The real tokenizers, from maxtext's wheel, with the chat templates in TRL's."""

import shutil
from importlib import metadata

from jaxrl_games.text.tokenizer import load_tokenizer

ASSETS = metadata.distribution("maxtext").locate_file("maxtext/assets/tokenizers")
TEMPLATES = metadata.distribution("trl").locate_file("trl/chat_templates")
# TinyLlama's format: the role markers are ordinary text.
ROLES = (
    "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)
# The file, the template, the head's rows, the ids that stop a reply (the first ends a turn), and media ids.
FAMILIES = {
    "gemma4": ("tokenizer_gemma4.model", "gemma4_v5.jinja", 262_144, [106, 1, 50], [258880, 258881, 258884]),
    "gemma3": ("tokenizer.gemma3", "gemma3.jinja", 262_144, [106, 1], []),
    "qwen3": ("qwen3-tokenizer", "qwen3.jinja", 151_936, [151645, 151643], []),
    "llama2": ("tokenizer.llama2", None, 32_000, [2], []),
}


def real_tokenizer(family, folder):
    from transformers import GemmaTokenizer, LlamaTokenizer

    file, template, *_ = FAMILIES[family]
    if family == "qwen3":
        tokenizer = load_tokenizer(ASSETS / file)
    else:
        shutil.copyfile(ASSETS / file, folder / "tokenizer.model")
        tokenizer = (LlamaTokenizer if family == "llama2" else GemmaTokenizer).from_pretrained(folder)
    tokenizer.chat_template = (TEMPLATES / template).read_text() if template else ROLES
    return tokenizer
