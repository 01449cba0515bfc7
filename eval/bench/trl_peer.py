"""Time TRL's GRPOTrainer on a job file. A script: it runs in the peer's environment, without this package."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROWS_PER_PASS = 4  # the whole batch at once needs more memory than a small machine has


def main(job_file: str, result_file: str) -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL reports each trainer that is made
    import trl
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback

    job = json.loads(Path(job_file).read_text())
    rows = job["groups"] * job["group_size"]
    steps: list[dict[str, float]] = []

    class Stopwatch(TrainerCallback):
        def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
            self.started = time.perf_counter()
            steps.append({"decisions": rows})

        def on_step_end(self, *args: Any, **kwargs: Any) -> None:
            steps[-1]["seconds"] = time.perf_counter() - self.started

    def brevity(completion_ids: list[list[int]], **_: Any) -> list[float]:
        """A stand-in reward that costs nothing, so that TRL is not charged for playing the game."""
        steps[-1]["completion_length"] = sum(map(len, completion_ids)) / len(completion_ids)
        return [-float(len(ids)) for ids in completion_ids]

    with tempfile.TemporaryDirectory() as scratch:
        config = trl.GRPOConfig(
            output_dir=scratch,
            max_steps=job["steps"],
            per_device_train_batch_size=ROWS_PER_PASS,
            gradient_accumulation_steps=rows // ROWS_PER_PASS,
            num_generations=job["group_size"],
            max_completion_length=job["free_tokens"],
            temperature=job["temperature"],
            beta=job["beta"],
            learning_rate=job["learning_rate"],
            model_init_kwargs={"dtype": "float32"},
            use_cpu=job["platform"] == "cpu",
            bf16=False,
            gradient_checkpointing=False,
            save_strategy="no",
            report_to="none",
        )
        trl.GRPOTrainer(
            model=job["model"],
            args=config,
            reward_funcs=brevity,
            train_dataset=Dataset.from_dict({"prompt": job["chats"]}),
            peft_config=LoraConfig(r=job["lora_rank"], lora_alpha=job["lora_alpha"], target_modules="all-linear"),
            callbacks=[Stopwatch()],
        ).train()
    Path(result_file).write_text(json.dumps({"name": f"TRL {trl.__version__}", "steps": steps}))


if __name__ == "__main__":
    main(*sys.argv[1:])
