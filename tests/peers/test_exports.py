"""Exports, with transformers and PEFT as the judges."""

import re

import jax
import numpy as np
import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.numpy import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import jaxrl_games
from models import merged
from tests import plain, runs
from tests.peers import families
from tests.peers.families import relative_error, their_logits
from train.export import exporter

IDS = np.random.default_rng(0).integers(3, 890, 20)


def ours(policy, ids=IDS):
    return np.asarray(jax.jit(plain.logits)(policy.backbone, policy.adapter, np.array(ids)))


def tensors(folder):
    return {name: value for file in folder.glob("model*.safetensors") for name, value in load_file(file).items()}


def use_as_the_card_says(folder, capsys):
    (snippet,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    exec(snippet, names := {})
    decode, start = names["tokenizer"].decode, names["inputs"]["input_ids"].shape[1]
    prompt, reply = names["output"][0, :start], names["output"][0, start:]
    assert (folder / "system_prompt.txt").read_text() in decode(prompt) and "Turn 1" in decode(prompt)
    assert len(reply) and capsys.readouterr().out == decode(reply, skip_special_tokens=True) + "\n"
    return names["model"]


@pytest.mark.parametrize("family", ["llama", "gemma3-multimodal", "gemma4-multimodal"])
def test_a_merged_export_gives_our_logits_in_transformers(tmp_path, monkeypatch, capsys, family):
    """Pitfall 15: B is not zero, alpha is not the rank, and the base is in several shards."""
    monkeypatch.setattr(merged, "SHARD_BYTES", 200_000)
    base, out = families.write(tmp_path / "base", family), tmp_path / "export"
    assert len(list(base.glob("*.safetensors"))) > 1
    expected = ours(runs.fake(tmp_path / "run", base))
    exporter.export(str(tmp_path / "run"), out, True, None, 0, None)
    assert relative_error(their_logits(use_as_the_card_says(out, capsys), IDS), expected) < 1e-4
    assert relative_error(their_logits(AutoModelForCausalLM.from_pretrained(base), IDS), expected) > 0.05
    before, after = tensors(base), tensors(out)
    assert before.keys() == after.keys()
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert changed and all(name.endswith("_proj.weight") and "tower" not in name for name in changed)


def test_the_adapter_of_a_third_stage_applies_to_the_stock_base(tmp_path, capsys):
    """Pitfall 14: through a merged export, and a change of rank."""
    base = families.write(tmp_path / "base", "qwen3")
    runs.fake(tmp_path / "one", base)
    exporter.export(str(tmp_path / "one"), tmp_path / "merged", True, None, 0, None)
    runs.fake(tmp_path / "two", tmp_path / "merged", lora_rank=6, lora_alpha=20.0)
    third = runs.fake(tmp_path / "three", tmp_path / "two")
    card = str(exporter.export(str(tmp_path / "three"), tmp_path / "export", False, None, 0, None))
    model = use_as_the_card_says(tmp_path / "export", capsys)
    assert model.peft_config["default"].base_model_name_or_path == str(base)
    assert relative_error(their_logits(model, IDS), ours(third)) < 1e-4
    assert card.count("earlier: ") == 2 and "KL reference: the last earlier model" in card


def test_nano_exports_like_any_other_model(tmp_path, capsys):
    policy = runs.fake(tmp_path / "run", "nano", scale=0.003)
    exporter.export(str(tmp_path / "run"), tmp_path / "export", False, None, 0, None)
    assert relative_error(their_logits(use_as_the_card_says(tmp_path / "export", capsys), IDS), ours(policy)) < 1e-4
    chat = jaxrl_games.make("boardroom").chat("Turn 12, cash 50")
    theirs = AutoTokenizer.from_pretrained(tmp_path / "export").apply_chat_template(chat, add_generation_prompt=True)
    assert theirs["input_ids"] == policy.vocabulary.chat_ids(chat)


@pytest.mark.parametrize(
    ("keys", "merge", "cause"),
    [({"scale": 2e-4}, True, "rounded to bfloat16"), ({"scale": 0.01, "quantize": "nf4"}, False, "trained on nf4")],
)
def test_the_drift_that_is_reported_is_the_drift_in_transformers(tmp_path, keys, merge, cause):
    """Pitfall 17."""
    base, out = families.write(tmp_path / "base", "llama", torch.bfloat16), tmp_path / "export"
    policy = runs.fake(tmp_path / "run", base, **keys)
    done = exporter.export(str(tmp_path / "run"), out, merge, None, 0, None)
    ids = policy.vocabulary.chat_ids(jaxrl_games.make("boardroom", done.card.setting.system_prompt).chat(done.example))
    model = (AutoModelForCausalLM if merge else AutoPeftModelForCausalLM).from_pretrained(out, dtype=torch.float32)
    drift = np.abs(their_logits(model, ids) - ours(policy, ids))[-16:].max()
    assert done.drift.size == pytest.approx(drift, rel=0.01) and done.drift.notable
    assert cause in (out / "README.md").read_text()
    if merge:
        exact = exporter.export(str(tmp_path / "run"), tmp_path / "exact", True, "float32", 0, None).drift
        assert exact.size < drift / 20 and not exact.notable
