import shutil

import huggingface_hub

from models import hub


def test_the_weights_are_of_the_commit_whose_config_was_read(model_folder, tmp_path, monkeypatch):
    old, new = tmp_path / ("a" * 40), tmp_path / ("b" * 40)
    old.mkdir()
    shutil.copy(model_folder / "config.json", old)

    def download(model, revision=new.name, allow_patterns=None):
        return shutil.copytree(model_folder, tmp_path / revision, dirs_exist_ok=True)

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda model, name: str(old / name))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert hub.locate("someone/model") == old
    assert (old / "model.safetensors").exists()
