import pytest

from jaxrl_games import UsageError
from tests import hub_stand_in
from train.export.repository import Repository


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with hub_stand_in.in_this_process(tmp_path / "home", monkeypatch) as server:
        yield server


def test_the_check_creates_nothing_and_knows_who_may(hub, monkeypatch):
    for name in ("me/new", "us/new"):
        Repository(name).check(True)
    with pytest.raises(UsageError, match="Cannot write to they/new"):
        Repository("they/new").check()
    monkeypatch.setenv("HF_TOKEN", "reads")
    hub.files["me/old"] = {}
    for name in ("me/new", "me/old"):
        with pytest.raises(UsageError, match=f"Cannot write to {name}"):
            Repository(name).check()
    assert not hub.created


def test_a_repository_is_public_only_if_that_was_asked_for(hub, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    Repository("me/own").upload(tmp_path, "First", tmp_path)
    Repository("me/shared", public=True).upload(tmp_path, "First", tmp_path)
    assert hub.public == {"me/shared"}
    Repository("me/own").check()
    Repository("me/shared", public=True).check()
    with pytest.raises(UsageError, match=r"is public.*\nAdd --hub-public"):
        Repository("me/shared").check()


@pytest.mark.parametrize(
    ("held", "standalone"),
    [(["adapter_config.json"], True), (["config.json", "policy.json"], False), (["config.json"], True)],
)
def test_another_kind_of_model_is_not_uploaded_over(hub, held, standalone):
    hub.files["me/old"] = dict.fromkeys(held, b"{}")
    with pytest.raises(UsageError, match="another kind"):
        Repository("me/old").check(standalone)
