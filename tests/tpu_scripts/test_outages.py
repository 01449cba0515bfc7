"""Calls that fail, and answers that are missing, cost no slice."""

import os
import signal

import pytest

OUT = ["--out", "gs://bucket/run"]
QUEUED = ["--type", "v5e-16"]
BILLED = "is still billed"


def times(count, word):
    return " ".join([word] * count)


def read_until(process, words):
    while words not in (line := process.stderr.readline()):
        assert line, f"it ended without saying {words!r}"


def wait_for_a_poll(world):
    listed = len(world.calls("list"))
    world.wait_for(lambda: len(world.calls("list")) > listed + 1)


def supervised(world, shape):
    """A supervisor that watches a run which goes on until the test ends it."""
    world.endings("waiting")
    supervisor = world.start("supervise", *shape, *OUT)
    world.runs(2)
    wait_for_a_poll(world)
    return supervisor


def check_finishes_on_its_first_slice(world, supervisor, runs=2):
    assert not world.calls("delete")
    world.plan("finish", "")
    assert "has finished" in world.finish(supervisor).stderr
    assert len(world.log("runs")) == runs and not world.resources()
    assert sum("pod" in call for call in world.calls("create")) == 1


@pytest.mark.slow(but=["queued-ssh-fail"])
@pytest.mark.parametrize(
    ("api", "verb", "fault"),
    [
        ("queued", "ssh", "fail"),
        ("queued", "ssh", "first"),
        ("queued", "list", "fail"),
        ("group", "ssh", "fail"),
        ("group", "list", "partial"),
        ("group", "list-instances", "empty"),
    ],
)
def test_a_slice_that_cannot_be_reached_is_kept_and_the_user_is_told_of_the_bill(world, api, verb, fault):
    world.environment["JAXRL_API"] = api
    supervisor = supervised(world, QUEUED if api == "queued" else ["--type", "ct6e-standard-4t", "--topology", "2x4"])
    world.plan(f"{verb}-outage", fault)
    read_until(supervisor, BILLED)
    world.plan(f"{verb}-outage", "")
    check_finishes_on_its_first_slice(world, supervisor)


@pytest.mark.slow
def test_a_slice_that_listings_miss_is_kept_while_its_workers_answer(world):
    supervisor = supervised(world, QUEUED)
    listed = len(world.calls("list"))
    world.plan("list-outage", "empty")
    world.wait_for(lambda: len(world.calls("list")) > listed + 12)
    world.plan("list-outage", "")
    check_finishes_on_its_first_slice(world, supervisor)


@pytest.mark.slow
def test_a_state_that_is_not_known_to_be_the_end_is_waited_out(world):
    supervisor = supervised(world, QUEUED)
    world.plan("states", times(6, "STATE_UNSPECIFIED"))
    read_until(supervisor, BILLED)
    check_finishes_on_its_first_slice(world, supervisor)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("verb", "faults"),
    [
        ("list", "pass fail"),  # the first listing of create.sh
        ("list", "pass pass empty"),  # while it waits
        ("list", "pass pass pass pass fail"),  # that of setup.sh
        ("ssh", times(7, "fail")),
        ("ssh", "pass pass fail"),  # the installation
        ("ssh", "pass pass pass pass dropped"),  # the launch, which has worked
        ("scp", "pass fail"),
    ],
)
def test_a_call_that_fails_on_the_way_to_training_is_made_again(world, verb, faults):
    world.endings("waiting")
    world.plan(f"{verb}-faults", faults)
    supervisor = world.start("supervise", *QUEUED, *OUT)
    world.runs(2)
    wait_for_a_poll(world)
    check_finishes_on_its_first_slice(world, supervisor)


@pytest.mark.slow
def test_a_slice_on_which_training_cannot_be_started_for_want_of_a_connection_is_kept(world):
    world.plan("scp-outage", "fail")
    assert "It is billed" in world.run("supervise", *QUEUED, *OUT, status=1).stderr
    assert not world.calls("delete")


@pytest.mark.slow
def test_a_worker_that_has_lost_its_peer_is_restarted_on_the_same_slice(world):
    world.endings("waiting waiting")
    supervisor = world.start("supervise", *QUEUED, *OUT)
    first, _ = world.runs(2)
    os.killpg(os.getpgid(first["pid"]), signal.SIGKILL)
    world.runs(4)
    check_finishes_on_its_first_slice(world, supervisor, runs=4)


@pytest.mark.slow
def test_a_slice_that_was_deleted_by_hand_is_not_made_again(world):
    supervisor = supervised(world, QUEUED)
    world.plan("ssh-outage", "fail")
    world.run("delete")
    assert "taken as deleted" in world.finish(supervisor, status=1).stderr
    assert len(world.calls("create")) == 1


@pytest.mark.slow
def test_the_last_deletion_is_tried_until_the_slice_has_gone(world):
    world.plan("delete-faults", "fail")
    world.plan("list-faults", times(7, "pass") + " empty empty")  # the first two of delete.sh
    assert world.run("supervise", *QUEUED, *OUT).stderr.count("There is no slice") == 2
    assert len(world.calls("delete")) == 2 and not world.resources()


@pytest.mark.slow
def test_a_group_that_one_listing_misses_keeps_its_template(world):
    group = ["--api", "group", "--type", "ct6e-standard-4t", "--topology", "2x4"]
    world.run("create", *group)
    world.plan("list-faults", "empty")
    assert "exists already" in world.run("create", *group).stderr
    assert not world.calls("delete")
