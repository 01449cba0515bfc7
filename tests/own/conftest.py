import shutil
from pathlib import Path

import pytest

from jaxrl_games import own

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """A working folder outside the checkout, with the examples in it, and none of them named yet."""
    folder = Path(shutil.copytree(EXAMPLES, tmp_path / "my desk"))
    monkeypatch.chdir(folder)
    monkeypatch.setattr(own, "_named", {})
    return folder
