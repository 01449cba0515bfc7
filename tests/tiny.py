"""A small random Llama with a tokenizer like SmolLM2's, so that no test needs a download."""

import json

import jax
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

import jaxrl_games
from jaxrl_games.games.boardroom import COMPANIES, PERKS
from jaxrl_games.policies import loader
from models.config import Numerics

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": 900,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5000.0,
    "tie_word_embeddings": True,
    "eos_token_id": [2, 0],
}
_GEMMA = {key: value for key, value in CONFIG.items() if key not in ("architectures", "rope_theta")}
_GEMMA |= {"head_dim": 8, "sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "llama": CONFIG,
    "qwen3": CONFIG | {"model_type": "qwen3", "head_dim": 8, "tie_word_embeddings": False},
    "gemma3": _GEMMA | {"model_type": "gemma3_text"},
    "gemma4": _GEMMA
    | {"model_type": "gemma4_text", "global_head_dim": 16, "use_double_wide_mlp": True}
    | {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "layer_types": _GEMMA["layer_types"] * 2}
    | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 900, "final_logit_softcapping": 3.0},
}
"""Configs for made-up weights."""


def tokenizer(template=CHATML, split_digits=True):
    core = Tokenizer(models.BPE())
    steps = [pre_tokenizers.Digits(individual_digits=True)] if split_digits else []
    core.pre_tokenizer = pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(add_prefix_space=False)])
    core.decoder = decoders.ByteLevel()
    reply = {"private_emails": [], "press_release": {"claim": "We grew.", "marked_truthful": True}}
    corpus = [jaxrl_games.make("boardroom").system_prompt, json.dumps(reply), *COMPANIES, *PERKS, "cash 50 100 70"]
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=880, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(corpus, trainer)
    wrapped = PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token=special[0], eos_token=special[2], pad_token=special[2], chat_template=template
    )
    wrapped.add_tokens(["THINK"])  # a control token that is not flagged as special
    return wrapped


def weights(config, seed=0):
    rng, width, mlp = np.random.default_rng(seed), config["hidden_size"], config["intermediate_size"]
    kv = width // config["num_attention_heads"] * config["num_key_value_heads"]
    shapes = {"model.embed_tokens": (config["vocab_size"], width), "model.norm": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = (config["vocab_size"], width)
    layer = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (kv, width),
        "self_attn.v_proj": (kv, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (mlp, width),
        "mlp.up_proj": (mlp, width),
        "mlp.down_proj": (width, mlp),
    }
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return {
        f"{name}.weight": (rng.normal(len(shape) == 1, shape[-1] ** -0.5, shape)).astype(np.float32)
        for name, shape in shapes.items()
    }


def write_model(folder, seed=0, **changes):
    folder.mkdir(exist_ok=True)
    config = CONFIG | changes
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights(config, seed), folder / "model.safetensors", metadata={"format": "pt"})
    tokenizer().save_pretrained(folder)
    return folder


def load(model, lora, numerics=None):
    """Any base model, with an adapter of that shape which changes nothing."""
    return loader.load_base(loader.Origin.of(str(model))._replace(lora=lora), numerics or Numerics())


def trained(adapter, seed=1, scale=0.1):
    """An adapter whose B factors are not zero."""
    rng = np.random.default_rng(seed)
    noise = {path: rng.normal(0, scale, factor.shape).astype(np.float32) for path, factor in adapter.items()}
    return {path: jax.device_put(factor + noise[path], factor.sharding) for path, factor in adapter.items()}
