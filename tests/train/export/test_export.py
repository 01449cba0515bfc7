import json
import re
from dataclasses import replace

import pytest
from safetensors.numpy import load_file, save_file

from jaxrl_games import UsageError
from models import merged, peft
from tests import hub_stand_in, runs
from tests.commands import refuse, succeed
from train.export import exporter


@pytest.fixture(scope="module")
def run(model_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    runs.fake(out, model_folder, stages=(replace(runs.STAGE, system_prompt="Play.\n```\n<script>"),))
    return out


@pytest.fixture
def hub(tmp_path_factory):
    with hub_stand_in.serve(tmp_path_factory.mktemp("home")) as server:
        yield server


@pytest.mark.slow
def test_the_card_gives_lineage_results_with_and_without_masks_and_the_recipe(run, model_folder, tmp_path):
    exporter.export(str(run), tmp_path, False, None, 2, None)
    card = (tmp_path / "README.md").read_text()
    assert f"base: {model_folder}, fingerprint" in card and "step 3, LoRA of rank 4" in card
    assert re.findall(r"Valid replies ([\d.]+)%.* with (\w+) decoding", card) == [("100.0", "form"), ("0.0", "free")]
    assert card.count("bot:promoter ") == 2
    assert f"vllm serve {model_folder} --enable-lora --max-lora-rank 8 --lora-modules boardroom={tmp_path}" in card
    assert "<script>" in card.split("````toml")[1].split("\n````")[0]
    assert "action_type" in json.loads((tmp_path / "reply_schema.json").read_text())["properties"]


@pytest.mark.parametrize("dtype", [None, "float32", "bfloat16"], ids=["adapter", "merged", "merged and rounded"])
def test_files_that_give_other_logits_are_not_exported(run, tmp_path, monkeypatch, dtype):
    merge = dtype is not None
    module = merged if merge else peft
    write = module.write

    def spoil(folder, *args):
        write(folder, *args)
        (file,) = folder.glob("*.safetensors")
        save_file(
            {name: -x if "1.mlp.up_proj" in name and "_A" not in name else x for name, x in load_file(file).items()},
            file,
        )

    monkeypatch.setattr(module, "write", spoil)
    with pytest.raises(UsageError, match="nothing was exported"):
        exporter.export(str(run), tmp_path, merge, dtype, 0, None)
    assert not list(tmp_path.iterdir())


def test_a_wrong_merge_is_not_exported(run, tmp_path, monkeypatch):
    monkeypatch.setattr(merged, "update", lambda *args: 0)
    with pytest.raises(UsageError, match="give logits"):
        exporter.export(str(run), tmp_path, True, None, 0, None)


def test_a_wrong_request_is_refused(run, model_folder, tmp_path):
    with pytest.raises(UsageError, match="not a run folder"):
        exporter.export(str(model_folder), tmp_path, False, None, 0, None)
    with pytest.raises(UsageError, match="Add --merged"):
        exporter.export(str(run), tmp_path, False, "bfloat16", 0, None)


@pytest.mark.slow
def test_an_export_goes_up_whole_to_a_private_repository(run, hub, tmp_path):
    flags = [run, "--episodes", 0, "--hub-model-id", "me/player", "--out"]
    refuse(
        "train.export", *flags, tmp_path / "no", env=hub.env | {"HF_TOKEN": "reads"}, naming=["me/player", "hf auth"]
    )
    assert not list(tmp_path.iterdir())
    succeed("train.export", *flags, tmp_path / "yes", env=hub.env)
    assert hub.files["me/player"] == {file.name: file.read_bytes() for file in (tmp_path / "yes").iterdir()}
    created = hub.created["me/player"]
    assert created.get("private") or created["visibility"] == "private"
    refuse("train.export", "--merged", *flags, tmp_path / "no", env=hub.env, naming=["another kind"])


@pytest.mark.slow
def test_a_gated_model_says_how_to_get_it(hub, tmp_path):
    refuse("train", "--model", "gated/model", cwd=tmp_path, env=hub.env, naming=["Gated", "hf auth login", "folder"])
    refuse(
        "train", "--hub-model-id", "me/x", cwd=tmp_path, env=hub.env | {"HF_TOKEN": "reads"}, naming=["write to me/x"]
    )
