import pytest

from tests.platforms.processes import RECIPE


@pytest.fixture(scope="module")
def flags(model_folder, tmp_path_factory):
    (recipe := tmp_path_factory.mktemp("recipe") / "quick.toml").write_text(RECIPE)
    return "--recipe", recipe, "--model", model_folder
