"""A run's best checkpoint reaches the Hub, or the command fails."""

import subprocess
from dataclasses import replace

import pytest

from jaxrl_games.runtime import cli
from jaxrl_games.runtime.errors import UsageError
from tests import hub_stand_in, training
from train.export import uploads


@pytest.fixture
def exports(monkeypatch):
    """Stands in for the export command, which fails for as long as `exports.failures` lasts."""

    def export(uploader, step):
        export.tried.append(step)
        failed = len(export.tried) <= export.failures
        return subprocess.CompletedProcess([], 2 * failed, "", "error: The Hub is down.\n" * failed)

    export.tried = []
    monkeypatch.setattr(uploads.Uploader, "_export", export)
    monkeypatch.setattr(uploads, "WAITS", (0, 0.01, 0.01))
    return export


def test_a_failed_upload_is_tried_again_at_the_end(quick, tmp_path, exports, capsys):
    exports.failures = 2
    training.run([quick], tmp_path, 2, hub_id="me/model")
    assert exports.tried == [2, 2, 2] and "Uploaded step 2 to me/model." in capsys.readouterr().err


def test_a_best_checkpoint_that_never_arrives_fails_the_command_until_it_does(quick, tmp_path, exports, capsys):
    exports.failures = 4
    with pytest.raises(SystemExit) as ended:
        cli.run(lambda: training.run([quick], tmp_path, 2, hub_id="me/model"))
    assert ended.value.code == 1
    assert "error: Step 2 never reached me/model. The Hub is down." in capsys.readouterr().err
    assert training.run([quick], tmp_path, 2, hub_id="me/model") == 2 and len(exports.tried) == 5


def test_a_run_that_ends_in_an_error_still_uploads_what_it_saved(quick, tmp_path, exports):
    def failing(step, _):
        if step == 3:
            raise UsageError("The reward broke.")

    exports.failures = 1
    with pytest.raises(UsageError, match="The reward broke"):
        training.run([quick], tmp_path, 4, failing, hub_id="me/model")
    assert exports.tried == [2, 2]


@pytest.mark.parametrize(
    ("memory", "adapter", "held"), [(2**40, False, "adapter_config.json"), (1, True, "config.json")]
)
def test_a_quantised_run_uploads_its_adapter_only_if_the_merged_model_would_not_fit(
    base, tmp_path, monkeypatch, memory, adapter, held
):
    backbone = replace(base.backbone, numerics=replace(base.backbone.numerics, quantize="nf4"))
    quantised = replace(base, backbone=backbone)
    monkeypatch.setattr(uploads.hardware, "host_memory", lambda: memory)
    with hub_stand_in.in_this_process(tmp_path, monkeypatch) as hub:
        assert uploads.check("me/new", quantised) is adapter
        assert uploads.check("me/new", base) is False
        hub.files["me/old"] = {held: b"{}"}
        with pytest.raises(UsageError, match="another kind"):
            uploads.check("me/old", quantised)
        assert not hub.created
