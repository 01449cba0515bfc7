"""TRL's GRPOTrainer, on our step's model, prompts and batch."""

import math
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL reports each trainer that is made

import torch
import trl
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, TrainerCallback

PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def run(job: dict[str, Any], report: Callable[[dict[str, object]], None]) -> None:
    rows = job["groups"] * job["group_size"]
    chats = job["chats"][job["groups"] :]  # those of our timed steps
    per_pass = max(count for count in range(1, job["peer_rows"] + 1) if rows % count == 0)
    step: dict[str, object] = {"name": f"TRL {trl.__version__} in micro-batches of {per_pass}", "count": rows}

    class Stopwatch(TrainerCallback):
        def on_step_begin(self, *args: object, **kwargs: object) -> None:
            self.started = time.perf_counter()

        def on_step_end(self, *args: object, **kwargs: object) -> None:
            if job["platform"] == "gpu":
                torch.cuda.synchronize()
            report(step | {"seconds": time.perf_counter() - self.started})

    def cheap(completion_ids: list[list[int]], **_: object) -> list[float]:
        """A stand-in reward that costs nothing, so that TRL is not charged for playing the game."""
        step["reply_tokens"] = sum(map(len, completion_ids)) / len(completion_ids)
        return [float(sum(ids) % 7) for ids in completion_ids]

    report(step | {"seconds": math.inf})  # the round for compiling, of which it does none
    with tempfile.TemporaryDirectory() as scratch:
        config = trl.GRPOConfig(
            output_dir=scratch,
            max_steps=len(chats) // job["groups"],
            per_device_train_batch_size=per_pass,
            gradient_accumulation_steps=rows // per_pass,
            num_generations=job["group_size"],
            max_completion_length=job["free_tokens"],
            generation_kwargs={"min_new_tokens": job["free_tokens"]} if job["exact"] else None,
            temperature=job["temperature"],
            beta=job["beta"],
            learning_rate=job["learning_rate"],
            model_init_kwargs=None if job["config"] else {"dtype": job["dtype"]},
            use_cpu=job["platform"] == "cpu",
            bf16=job["dtype"] == "bfloat16",
            gradient_checkpointing=False,
            shuffle_dataset=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trl.GRPOTrainer(
            model=_random_model(job) if job["config"] else job["model"],
            processing_class=AutoTokenizer.from_pretrained(job["tokenizer"]),
            args=config,
            reward_funcs=cheap,
            train_dataset=Dataset.from_dict({"prompt": chats}),
            peft_config=LoraConfig(r=job["lora_rank"], lora_alpha=job["lora_alpha"], target_modules=PROJECTIONS),
            callbacks=[Stopwatch()],
        ).train()


def _random_model(job: dict[str, Any]) -> object:
    with torch.device("cpu" if job["platform"] == "cpu" else "cuda"):
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(**job["config"]), dtype=job["dtype"])
