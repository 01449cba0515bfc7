import json
import sys
from pathlib import Path

import pytest

from train import recipe as recipes

NOTEBOOK = json.loads((Path(__file__).parents[1] / "notebooks" / "colab.ipynb").read_text())
CELLS = {cell["id"]: "".join(cell["source"]) for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"}
TINY = [
    *("--model", "nano", "--steps", "1", "--groups", "2", "--group-size", "2", "--warmup-steps", "0"),
    *("--form-weight", "0", "--eval-episodes", "0", "--eval-positions", "0"),
]


def prepared(**settings):
    names = {}
    exec(CELLS["settings"], names)
    assert settings.keys() <= names.keys()
    names |= settings
    exec(CELLS["prepare"], names)
    return names


def test_the_notebook_starts_with_its_settings_and_stores_no_output():
    assert list(CELLS) == ["settings", "prepare", "install", "check", "train", "evaluate", "export"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in NOTEBOOK["cells"])
    assert prepared()["RECIPE"] in recipes.built_in()


def test_a_failed_command_shows_its_output_and_ends_the_cell(capsys):
    with pytest.raises(RuntimeError, match="status 1"):
        prepared()["call"](sys.executable, "-c", "raise SystemExit('no room')")
    assert "no room" in capsys.readouterr().out


def test_the_package_is_installed_only_if_it_is_missing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls = []
    names = prepared() | {"call": lambda *command, cwd=None: calls.append(command)}
    exec(CELLS["install"], names)
    assert not calls

    names["find_spec"] = lambda name: None
    with pytest.raises(ValueError, match="Set REPO"):
        exec(CELLS["install"], names)
    exec(CELLS["install"], names | {"REPO": "a repository"})
    clone, install = calls
    assert "a repository" in clone and install[-4:] == ("-c", "constraints.txt", "-e", ".[gpu]")


@pytest.mark.long
def test_the_cells_train_evaluate_and_export_nano(tmp_path, capsys):
    folder = tmp_path / "my drive"
    names = prepared(
        RECIPE="kuhn", NAME="kuhn", TRAIN_FLAGS=TINY, PLATFORM="cpu", FOLDER=str(folder), EPISODES=2, CARD_EPISODES=0
    )
    shown = {}
    for cell in list(CELLS)[2:]:
        exec(CELLS[cell], names)
        shown[cell] = capsys.readouterr().out
    assert 'game = "kuhn"' in shown["check"] and "reward" in shown["evaluate"].lower()
    assert '"step": 1' in (folder / "runs" / "kuhn" / "metrics.jsonl").read_text()
    assert list((folder / "exports" / "kuhn-1").glob("*.safetensors"))
