import os
import subprocess
import sys

import pytest

from jaxrl_games import UsageError
from train.export import staging

HALFWAY = """
import os, pathlib, sys
from train.export import staging

def wait(*args):
    print(flush=True)
    sys.stdin.readline()

with staging.scratch(pathlib.Path(sys.argv[1])) as staged:
    (staged / "adapter").mkdir()
    (staged / "config.json").write_text("first")
    rename = pathlib.Path.rename
    if sys.argv[2] == "moving":
        pathlib.Path.rename = lambda path, to: (rename(path, to), wait())
    else:
        wait()
    staging.publish(staged, ["config.json"])
"""


def halfway(out, when):
    command = [sys.executable, "-c", HALFWAY, out, when]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"\n"
    return process


def export(out):
    with staging.scratch(out) as staged:
        (staged / "config.json").write_text("second")
        staging.publish(staged, [])


@pytest.mark.parametrize("when", ["writing", "moving"])
def test_a_killed_export_can_be_run_again(tmp_path, when):
    with halfway(tmp_path, when) as process:
        process.kill()
    assert os.listdir(tmp_path) and not (tmp_path / "config.json").exists()
    export(tmp_path)
    assert os.listdir(tmp_path) == ["config.json"]


def test_a_live_export_is_left_alone(tmp_path):
    with halfway(tmp_path, "writing") as process, pytest.raises(UsageError, match="Another export is writing"):
        export(tmp_path)
    assert process.returncode == 0 and sorted(os.listdir(tmp_path)) == ["adapter", "config.json"]
    with pytest.raises(UsageError, match="already exists"):
        export(tmp_path)
    assert (tmp_path / "config.json").read_text() == "first"


def test_leftovers_are_cleared_only_from_a_folder_with_nothing_else(tmp_path):
    (tmp_path / ".partial-a1b2_c3d").mkdir()
    (tmp_path / ".partial-notes").touch()
    with pytest.raises(UsageError, match="already exists"):
        export(tmp_path)
    assert len(os.listdir(tmp_path)) == 2
    (tmp_path / ".partial-notes").unlink()
    export(tmp_path)
    assert os.listdir(tmp_path) == ["config.json"]


def test_a_failed_export_leaves_no_folder(tmp_path):
    with pytest.raises(KeyboardInterrupt), staging.scratch(tmp_path / "out") as staged:
        (staged / "config.json").touch()
        raise KeyboardInterrupt
    assert not os.listdir(tmp_path)
