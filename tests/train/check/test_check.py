"""`make check-accelerator`, as far as a CPU can take it."""

import json
import sys

import pytest

from jaxrl_games import UsageError
from tests.commands import refuse, succeed
from train.check import __main__ as check


def test_a_machine_without_an_accelerator_does_not_pass():
    refuse("train.check", "--parity-only", naming=["no accelerator"])


def test_a_part_that_fails_is_written_down_and_fails_the_check(tmp_path, monkeypatch):
    def broken(*_):
        raise UsageError("No memory.")

    monkeypatch.setattr(check, "_module", lambda *_: '{"device": "card", "distance": 0.5, "sampler_gap": 0.0}')
    monkeypatch.setattr(check, "_default_recipe", broken)
    monkeypatch.setattr(check, "_games", lambda *_: {"measurements": []})
    monkeypatch.setattr(check, "_same_step", lambda *_: {"step_seconds": 1.0})
    monkeypatch.setattr(sys, "argv", ["check", "--out", str(tmp_path / "check.json")])
    with pytest.raises(SystemExit, match=r"(?s)parity: .*default_recipe: No memory"):
        check.main()
    found = json.loads((tmp_path / "check.json").read_text())
    assert (found["passed"], found["parity"]["distance"], found["same_step"]) == (False, 0.5, {"step_seconds": 1.0})


@pytest.mark.long
def test_its_parts_run_and_are_written_down(tmp_path):
    flags = "--platform", "cpu", "--layout", "gpu", "--model", "nano", "--out", tmp_path / "check.json"
    print(said := succeed("train.check", *flags).stdout)
    assert all(part in said for part in ("0.00% from the CPU", "a step of 16 replies", "turns/s", "Passed"))
    found = json.loads((tmp_path / "check.json").read_text())
    assert found["passed"] and 0 < found["parity"]["distance"] < 1e-4 and str(tmp_path) not in json.dumps(found)
    assert all(found["same_step"][key] > 0 for key in ("step_seconds", "share_of_arithmetic", "share_of_bandwidth"))
