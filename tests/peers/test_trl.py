"""Our loss, its gradient and our advantages against TRL's own trainer, on the same tiny model and replies."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import torch
from datasets import Dataset
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from jaxrl_games.generation.micro_batches import Tree
from jaxrl_games.generation.sampler import Samples
from jaxrl_games.rollouts.batch import Batch
from jaxrl_games.text.automaton import Options
from models import peft
from tests import tiny, training
from train.algorithms.advantages import advantages
from train.algorithms.objective import Objective
from train.recipe import Stage

GROUPS, SIZE, LENGTH = 2, 4, 10
REWARDS = np.float32([[1.0, 0.3, -2.0, 0.3], [5.0, 5.5, 4.0, 9.0]])
STAGE = Stage(
    decoding="free", group_size=SIZE, temperature=0.8, beta=0.1, clip_low=0.2, clip_high=0.28, micro_batch_tokens=16
)


def trl_trainer(base, model_folder, adapter, folder, loss, scale):
    peft.write(folder, base.backbone, adapter, str(model_folder))
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(model_folder), folder, is_trainable=True)
    config = GRPOConfig(
        output_dir=str(folder / "out"), per_device_train_batch_size=GROUPS * SIZE, num_generations=SIZE,
        max_completion_length=LENGTH, temperature=0.8, beta=0.1, epsilon=0.2, epsilon_high=0.28, loss_type=loss,
        scale_rewards=scale, use_cpu=True, bf16=False, gradient_checkpointing=False, report_to="none",
    )  # fmt: skip
    trainer = GRPOTrainer(
        model=model,
        args=config,
        reward_funcs=lambda completions, **_: REWARDS.ravel().tolist(),
        train_dataset=Dataset.from_dict({"prompt": ["unused"] * 8}),
        processing_class=AutoTokenizer.from_pretrained(model_folder),
    )
    trainer.current_gradient_accumulation_steps = 1
    return trainer


@pytest.mark.parametrize(
    ("loss", "scale", "method"),
    [("grpo", "group", "group"), ("dapo", "group", "group"), ("dr_grpo", "none", "unscaled")],
)
def test_loss_and_gradient_match_trl(base, model_folder, tmp_path, loss, scale, method):
    adapter, rng = tiny.trained(base.adapter), np.random.default_rng(0)
    trainer = trl_trainer(base, model_folder, adapter, tmp_path, loss, scale)
    trainer.model.train()
    prompts = [
        {"prompt": text} for text in ("You run one of seven", "You run the companies with cash") for _ in range(SIZE)
    ]
    inputs = trainer._generate_and_score_completions(prompts)
    tokens, lengths = (
        inputs["completion_ids"].numpy(),
        np.minimum(inputs["completion_mask"].sum(1).numpy(), [10, 3, 7, 1] * 2),
    )
    inputs["completion_mask"] = torch.tensor(np.arange(LENGTH) < lengths[:, None]).long()
    inputs["num_items_in_batch"] = torch.tensor(lengths.sum())
    # TRL's reference is a copy of the adapter that it starts from, so the policy moves away from it here.
    moved = tiny.trained(adapter, seed=2, scale=0.05)
    peft.write(tmp_path, base.backbone, moved, str(model_folder))
    trainer.model.load_adapter(tmp_path, "default", is_trainable=True)
    old = inputs["ref_per_token_logps"].numpy() + rng.normal(0, 0.2, tokens.shape).astype(np.float32)
    theirs = trainer._compute_loss(trainer.model, inputs | {"old_per_token_logps": torch.tensor(old)})
    theirs.backward()

    ids = [
        row[mask > 0].numpy()
        for row, mask in zip(inputs["prompt_ids"][::SIZE], inputs["prompt_mask"][::SIZE], strict=True)
    ]
    tails = np.array([np.pad(row[2:], (0, 20 - len(row))) for row in ids])
    tree = Tree(
        ids[0][:2],
        tails,
        np.array([len(row) - 2 for row in ids]),
        tokens.reshape(GROUPS, SIZE, -1),
        lengths.reshape(GROUPS, SIZE),
    )
    samples = Samples(
        tokens,
        lengths,
        Options(
            np.full((*tokens.shape, 1), -1), np.ones(tokens.shape, bool), np.full((*tokens.shape, 1), -1), 0 * tokens
        ),
        old,
    )
    live, first = np.ones((GROUPS, SIZE), bool), np.zeros((GROUPS, SIZE), np.int32)
    batch = jax.tree.map(lambda x: jax.numpy.asarray(x)[None], Batch(tree, samples, {}, live, live, first, first))
    compared = advantages(REWARDS, live, method)
    np.testing.assert_allclose(compared.ravel(), inputs["advantages"], atol=1e-5)
    tables = SimpleNamespace(writable=np.ones((1, 900), bool))
    room = tree.prompts.shape[-1]
    generator = SimpleNamespace(system_ids=tree.system, room=room, automaton=SimpleNamespace(tables=tables))
    objective = Objective(replace(STAGE, loss=loss), generator)
    reference = objective.reference(base.backbone, adapter)
    gradient, metrics = jax.jit(partial(training.gradient, objective))(base.backbone, reference, moved, batch, compared)

    assert 0.05 < metrics["clip_ratio"] < 0.95 and metrics["kl"] > 0.01
    np.testing.assert_allclose(metrics["loss"], theirs.item(), rtol=1e-4)
    parameters = dict(trainer.model.named_parameters())
    for path, ours in gradient.items():
        names = [
            f"base_model.model.model.layers.{layer}.{path.removeprefix('stacks.0.')}.default.weight" for layer in (0, 1)
        ]
        expected = np.stack([parameters[name].grad.numpy() for name in names])
        assert np.abs(ours - expected).max() < 1e-4 * np.abs(expected).max()
