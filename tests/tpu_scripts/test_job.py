"""A job's disk ends with it, so a job that does not finish must first put its run somewhere else."""

import pytest

JOB = ["--repo", "https://git.invalid/games.git", "--hub-model-id", "me/model"]


@pytest.fixture
def job(world):
    world.program("git", "mkdir -p jaxrl-games")

    def run(ending, *flags, timeout="3h", status):
        world.plan("job-endings", ending)
        return world.run("hf_job", *JOB, "--timeout", timeout, "--", *flags, status=status).stderr

    return run


def rescued(world):
    weights = world.folder / "bucket" / "checkpoints" / "10" / "weights"
    return weights.is_file() and weights.read_text() == "trained"


def test_a_job_that_fails_keeps_its_status_and_copies_its_run_to_a_private_bucket(world, job):
    world.plan("bucket-faults", "fail")
    said = job("saves-1", status=1)
    *_, create, sync = world.log("hf")
    assert create == ["buckets", "create", "me/model-jaxrl-runs", "--private", "--exist-ok"]
    assert sync[-1].startswith("hf://buckets/me/model-jaxrl-runs/") and sync[-1] in said
    assert rescued(world)


@pytest.mark.slow
def test_a_job_stops_training_before_its_time_is_up_and_copies_the_folder_that_was_named(world, job):
    assert "asked to save and stop" in job("saves-waiting", "--out=my run", timeout="3s", status=143)
    assert rescued(world)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "status", "said"), [("saves-0", 0, ""), ("2", 2, "nothing is saved"), ("saves-1", 1, "not be copied to")]
)
def test_a_job_that_copies_nothing_has_finished_or_says_so_and_fails(world, job, ending, status, said):
    world.plan("bucket-faults", " ".join(["fail"] * 10))
    stderr = job(ending, status=status)
    assert said in stderr and bool(said) == ("error" in stderr) and not rescued(world)
