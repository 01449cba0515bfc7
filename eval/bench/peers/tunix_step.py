"""Tunix's GRPOLearner, on our step's model, prompts and batch. The model must be a Llama, as SmolLM2 is."""

import os
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

# A CPU's usual schedule redoes every layer at once, which undoes the saving of remat.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_enable_concurrency_optimized_scheduler=false")

import jax
import numpy as np
import optax
import qwix
from flax import nnx
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoTokenizer
from tunix.models.llama3 import model as llama
from tunix.models.llama3 import params
from tunix.rl import rl_cluster
from tunix.rl.grpo import grpo_learner
from tunix.rl.rollout.base_rollout import RolloutConfig

NO_TOKEN = -1


def run(job: dict[str, Any], report: Callable[[dict[str, object]], None]) -> None:
    if job["platform"] == "cpu":
        jax.config.update("jax_platforms", "cpu")
    folder = job["model"]
    if not Path(folder).is_dir():
        folder = snapshot_download(folder, allow_patterns=["config.json", "tokenizer*", "model*.safetensors"])
    tokenizer, groups = AutoTokenizer.from_pretrained(folder), job["groups"]
    prompts = [tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True) for chat in job["chats"]]
    longest = max(len(tokenizer.encode(prompt)) for prompt in prompts) + 1  # it adds a BOS
    mesh = jax.sharding.Mesh(np.array(jax.devices())[:, None], ("fsdp", "tp"))
    reference, actor = _models(folder, mesh, job)
    training = rl_cluster.RLTrainingConfig(
        actor_optimizer=optax.adamw(job["learning_rate"]),
        max_steps=len(prompts) // groups + 1,
        eval_every_n_steps=len(prompts),
        mini_batch_size=groups,
        train_micro_batch_size=1,  # its unit is a group
        rollout_micro_batch_size=groups,
    )
    sampling = RolloutConfig(
        max_tokens_to_generate=job["free_tokens"],
        max_prompt_length=longest,
        kv_cache_size=longest + job["free_tokens"] + 1,
        temperature=job["temperature"],
        eos_tokens=[NO_TOKEN] if job["exact"] else None,
    )
    meshes = dict.fromkeys([rl_cluster.Role.ACTOR, rl_cluster.Role.REFERENCE, rl_cluster.Role.ROLLOUT], mesh)
    layout = rl_cluster.ClusterConfig(role_to_mesh=meshes, training_config=training, rollout_config=sampling)
    cluster = rl_cluster.RLCluster(actor=actor, reference=reference, tokenizer=tokenizer, cluster_config=layout)
    step: dict[str, object] = {"name": f"Tunix {version('google-tunix')}", "count": groups * job["group_size"]}

    def cheap(completions: list[str], **_: object) -> list[float]:
        """A stand-in reward that costs nothing, so that Tunix is not charged for playing the game."""
        step["reply_tokens"] = np.mean([len(tokenizer.encode(text)) for text in completions])
        return [float(len(text) % 7) for text in completions]

    def batches() -> Iterator[dict[str, np.ndarray]]:
        """A step lasts from one call for prompts to the next."""
        for first in range(0, len(prompts), groups):
            started = time.perf_counter()
            yield {"prompts": np.array(prompts[first : first + groups])}
            jax.block_until_ready(nnx.state(cluster.actor_trainer.model))
            report(step | {"seconds": time.perf_counter() - started})

    algorithm = grpo_learner.GRPOConfig(num_generations=job["group_size"], beta=job["beta"])
    with mesh:
        grpo_learner.GRPOLearner(cluster, algorithm, cheap).train(batches())


def _models(folder: str, mesh: jax.sharding.Mesh, job: dict[str, Any]) -> tuple[nnx.Module, nnx.Module]:
    """The frozen model, and one that adds an adapter to the same weights."""
    stored = AutoConfig.from_pretrained(folder)
    config = llama.ModelConfig(
        num_layers=stored.num_hidden_layers,
        vocab_size=stored.vocab_size,
        embed_dim=stored.hidden_size,
        hidden_dim=stored.intermediate_size,
        num_heads=stored.num_attention_heads,
        head_dim=stored.head_dim,
        num_kv_heads=stored.num_key_value_heads,
        rope_theta=stored.rope_parameters["rope_theta"],
        norm_eps=stored.rms_norm_eps,
        weight_tying=stored.tie_word_embeddings,
        remat_config=llama.RematConfig.DECODER,  # a whole group's activations do not fit in 24 GB
    )
    with_remat = llama.DecoderLayer.__call__

    def layer(self: nnx.Module, x: jax.Array, positions: jax.Array, cache: object, mask: jax.Array) -> object:
        """Its remat raises an error inside its sampler's loop, which has no use for it."""
        return (with_remat if cache is None else llama.DecoderLayer.block)(self, x, positions, cache, mask)

    llama.DecoderLayer.__call__ = layer
    frozen = params.create_model_from_safe_tensors(folder, config, mesh, dtype=job["dtype"])
    lora = qwix.LoraProvider(module_path=".*_proj", rank=job["lora_rank"], alpha=job["lora_alpha"])
    with mesh:
        return frozen, qwix.apply_lora_to_model(frozen, lora, rngs=nnx.Rngs(0), **frozen.get_model_input())
