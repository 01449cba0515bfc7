"""`make check-accelerator`, as far as a CPU can take it."""

import json

import pytest

from tests.commands import refuse, succeed


def test_a_machine_without_an_accelerator_does_not_pass():
    refuse("train.check", "--parity-only", naming=["no accelerator"])


@pytest.mark.long
def test_its_parts_run_and_are_written_down(tmp_path):
    flags = "--platform", "cpu", "--layout", "gpu", "--model", "nano", "--out", tmp_path / "check.json"
    print(said := succeed("train.check", *flags).stdout)
    assert all(part in said for part in ("0.00% from the CPU", "a step of 16 replies", "turns/s", "Passed"))
    found = json.loads((tmp_path / "check.json").read_text())
    assert found["passed"] and 0 < found["parity"]["distance"] < 1e-4 and str(tmp_path) not in json.dumps(found)
    assert all(found["same_step"][key] > 0 for key in ("step_seconds", "share_of_arithmetic", "share_of_bandwidth"))
