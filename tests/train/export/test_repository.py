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


def test_a_new_repository_is_private_and_a_public_one_can_be_written_to(hub, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    hub.files["me/shared"] = {}
    hub.public.add("me/shared")
    for name in ("me/own", "me/shared"):
        Repository(name).check(True)
        Repository(name).upload(tmp_path, "First", tmp_path)
        assert "config.json" in hub.files[name]
    assert hub.public == {"me/shared"}


@pytest.mark.parametrize(
    ("held", "standalone"),
    [(["adapter_config.json"], True), (["config.json", "policy.json"], False), (["config.json"], True)],
)
def test_another_kind_of_model_is_not_uploaded_over(hub, held, standalone):
    hub.files["me/old"] = dict.fromkeys(held, b"{}")
    with pytest.raises(UsageError, match="another kind"):
        Repository("me/old").check(standalone)
