"""What each script asks for, prints and refuses."""

import shlex
import shutil
import subprocess

import pytest

from tests.tpu_scripts.conftest import AWKWARD, SCRIPTS, TOKENS

OUT = ["--out", "gs://bucket/run"]
JOB = ["--repo", "https://git.invalid/games.git", "--hub-model-id", "me/model", "--timeout", "3h"]
NEEDS = {
    "create": ["--type", "v6e-64"],
    "launch": OUT,
    "supervise": ["--type", "v6e-64", *OUT],
    "hf_job": JOB,
    **{script: [] for script in ("setup", "logs", "stop", "delete")},
}


def test_shellcheck_finds_nothing():
    if not shutil.which("shellcheck"):
        pytest.skip("shellcheck is not on PATH")
    command = ["shellcheck", "--external-sources", *SCRIPTS.glob("*.sh")]
    result = subprocess.run(command, cwd=SCRIPTS.parent, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


def test_every_script_has_help_and_prints_without_running_anything(world):
    assert {path.stem for path in SCRIPTS.glob("*.sh")} == {*NEEDS, "cloud", "worker", "job"}
    world.environment |= TOKENS
    for script, words in NEEDS.items():
        shown = world.run(script, "--help").stdout
        assert shown.startswith(f"usage: {script}.sh") and "--print" in shown
        printed = world.run(script, "--print", *words)
        assert {"gcloud", "hf"} & {line.split()[0] for line in printed.stdout.splitlines()}
        assert "secret'" not in printed.stdout and "wandb secret" not in printed.stdout and not printed.stderr
    world.environment["JAXRL_API"] = "group"
    assert "INSTANCE" in world.run("supervise", "--print", "--type", "ct6e-standard-4t", *OUT).stdout
    assert not world.log("gcloud") and not world.log("hf") and not any((world.folder / "tmp dir").iterdir())


def test_a_printed_launch_keeps_its_arguments_through_both_shells(world):
    printed = world.run("launch", "--print", *OUT, "--", *AWKWARD).stdout
    command = shlex.split(printed[printed.rindex("\ngcloud") :])[-1]
    assert shlex.split(command.removeprefix("--command="))[-len(AWKWARD) :] == AWKWARD


def test_a_queued_resource_is_requested_once_and_awaited(world):
    world.plan("states", "WAITING_FOR_RESOURCES PROVISIONING")
    world.run("create", "--type", "v5e-16", "--spot")
    assert len(world.calls("list")) == 4
    assert "exists already" in world.run("create", "--type=v5e-16").stderr
    assert [" ".join(call) for call in world.calls("create")] == [
        "tpus queued-resources create pod --node-id=pod --zone=us-east5-b --accelerator-type=v5litepod-16 "
        "--runtime-version=v2-alpha-tpuv5-lite --spot"
    ]
    assert all("--project=games" in call for call in world.log("gcloud"))


def test_a_slice_is_on_demand_unless_spot_is_asked_for(world, shape):
    assert "spot" not in world.run("create", "--print", *shape).stdout.lower()
    assert "spot" in world.run("create", "--print", "--spot", *shape).stdout.lower()


def test_a_group_has_a_host_for_every_four_chips_and_one_host_needs_no_policy(world):
    group = ["create", "--print", "--api", "group", "--type", "ct6e-standard-4t"]
    pod = world.run(*group, "--topology", "8x8").stdout.split()
    policy = "--workload-policy=projects/games/regions/us-east5/resourcePolicies/pod-jaxrl-policy"
    assert {"--size=16", "--accelerator-topology=8x8", "--target-size-policy-mode=bulk", policy} <= set(pod)
    single = world.run(*group).stdout
    assert "--size=1 " in single and "workload-policy" not in single


def test_a_request_that_fails_ends_the_wait_and_must_be_deleted(world):
    world.plan("states", "FAILED FAILED")
    assert "failed" in world.run("create", "--type", "v4-32", status=1).stderr
    world.refuse("create", "--type", "v4-32", naming="delete.sh")


def test_delete_removes_all_that_create_made_and_can_be_repeated(world, shape):
    world.run("create", *shape)
    world.plan("states", "SUSPENDING")
    assert "is deleted" in world.run("delete").stderr
    assert not world.resources() and len(world.calls("delete")) == len(world.calls("create"))
    assert "no slice" in world.run("delete").stderr


def test_a_listing_that_fails_is_not_taken_for_absence(world):
    world.plan("list-faults", "fail fail")
    assert "no slice" not in world.run("delete", status=1).stderr
    world.run("create", "--type", "v4-32", status=1)
    assert not world.calls("create")


def test_mistakes_are_refused_in_one_line_before_any_call(world):
    (world.desk / "my run").mkdir()
    for words, naming in [
        (["create"], "--type is required"),
        (["create", "--type"], "needs a value"),
        (["create", "--type", "v9-8"], "--runtime"),
        (["create", "--type", "v4-8", "--topology", "2x2"], "--api group"),
        (["create", "--api", "group", "--type", "ct6e-standard-4t", "--topology", "3x3"], "whole number of hosts"),
        (["delete", "--slice", "my\npod"], "--slice must be"),
        (["delete", "--zone="], "--zone is required"),
        (["delete", "--", "x"], "unknown argument"),
        (["logs", "--last", "many"], "--last must be"),
        (["launch", "--steps", "3"], "unknown argument --steps"),
        (["launch", "--out", "runs/here"], "gs://BUCKET/RUN"),
        (["launch", *OUT, "--", "--out=elsewhere"], "sets --out itself"),
        (["launch", *OUT, "--", "--recipe", "missing.toml"], "not a file"),
        (["launch", *OUT, "--", "--model", "my run@best"], "local folder"),
        (["launch", *OUT, "--", "--lineup", "1=self", "2=self,my run"], "local folder"),
        (["supervise", *OUT, "--type", "big"], "--type must be"),
        (["supervise", "--type", "v4-8", "--out", "/shared/run"], "outlives the slice"),
        (["supervise", *OUT, "--type", "v4-8", "--attempts", "0"], "--attempts must be"),
        (["supervise", *OUT, "--type", "v4-8", "--", "--system-prompt", "missing"], "not a file"),
        (["supervise", *OUT, "--type", "v4-8", "--", "--dry-run"], "trains nothing"),
        (["hf_job", *JOB, "--", "--help"], "trains nothing"),
        (["hf_job", *JOB[2:]], "--repo is required"),
        (["hf_job", *JOB[:4]], "--timeout is required"),
        (["hf_job", *JOB, "--flavor", "cpu-basic"], "no GPU"),
        (["hf_job", *JOB, "--repo", "https://me:word@git.invalid/games"], "password"),
    ]:
        world.refuse(*words, naming=naming)
    assert not world.log("gcloud") and not world.log("hf")
    (world.folder / "bin" / "gcloud").unlink()
    world.refuse("delete", naming="gcloud is not installed")


def test_a_job_installs_the_repository_and_trains_with_its_arguments_files_and_secrets(world):
    world.environment |= TOKENS
    world.program("git", 'echo "$*" >>~/git.log; mkdir -p jaxrl-games')
    (world.desk / "my prompt").write_text("Win.")
    flags = ["--system-prompt", "my prompt", "--game-options", *AWKWARD]
    world.run("hf_job", *JOB, "--ref", "it's", "--flavor", "t4-medium", "--", *flags)

    [call], [run], home = world.log("hf"), world.log("runs"), world.folder / "homes" / "job"
    assert call[:8] == ["jobs", "run", "--flavor", "t4-medium", "--timeout", "3h", "--secrets", "HF_TOKEN"]
    assert (home / "git.log").read_text() == "clone -- https://git.invalid/games.git jaxrl-games\ncheckout it's\n"
    assert world.log("pip") == [["install", "--quiet", "-c", "constraints.txt", "-e", ".[gpu]"]]
    assert run["arguments"] == [
        *("-u", "-m", "train", "--platform", "gpu", "--hub-model-id", "me/model"),
        *("--system-prompt", "/inputs/system-prompt/my prompt", "--game-options", *AWKWARD),
    ]
    assert (home / "inputs" / "system-prompt" / "my prompt").read_text() == "Win."
    assert run["tokens"] == TOKENS and not any(token in word for token in TOKENS.values() for word in call)
