"""`make check-accelerator`, as far as a CPU can take it."""

import pytest

from tests.commands import refuse, succeed


def test_a_machine_without_an_accelerator_does_not_pass():
    refuse("train.check", "--parity-only", naming=["no accelerator"])


@pytest.mark.long
def test_its_three_parts_run():
    print(said := succeed("train.check", "--platform", "cpu", "--model", "nano").stdout)
    assert all(part in said for part in ("0.00% from the CPU", "a step of 16 replies", "turns/s", "Passed"))
