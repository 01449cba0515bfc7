"""Setting up, launching and supervising, with the commands really run in two workers' home folders."""

import os
import signal
import subprocess

import pytest

from tests.tpu_scripts.conftest import AWKWARD, TOKENS

OUT = ["--out", "gs://bucket/a run"]
TRAIN = ["-m", "train", "--platform", "tpu", "--cluster", "tpu", *OUT]
QUEUED = ["--type", "v5e-16"]


@pytest.fixture
def ready(world):
    world.run("create", *QUEUED)
    world.run("setup")
    return world


def states(world):
    return [line.partition(": ")[2] for line in sorted(world.run("logs", "--status").stdout.splitlines())]


def test_setup_sends_the_tracked_files_as_they_are_and_installs_them(world):
    world.refuse("setup", naming="absent")
    world.run("create", *QUEUED)
    world.refuse("launch", *OUT, naming="setup.sh")
    for name in ("a 'module'.py", "deleted.py", ".env"):
        (world.checkout / name).touch()
    world.git("add", "*.py")
    (world.checkout / "deleted.py").unlink()
    (world.checkout / "pyproject.toml").write_text("edited")
    world.run("setup")
    for host in ("pod-a", "pod-b"):
        home = world.folder / "homes" / host
        assert sorted(os.listdir(home / "jaxrl" / "code")) == ["a 'module'.py", "pyproject.toml", "tpu_scripts"]
        assert (home / "jaxrl" / "code" / "pyproject.toml").read_text() == "edited"
        venv, install = (home / "uv.log").read_text().splitlines()
        assert "--python 3.12" in venv and install.endswith("-c constraints.txt -e .[tpu]")
    assert states(world) == ["idle", "idle"]


def test_an_installation_outlasts_a_connection_that_drops_while_it_prints(world):
    world.run("create", *QUEUED)
    world.run("setup")
    home = world.folder / "homes" / "pod-a"
    (home / "jaxrl" / "bin" / "uv").write_text("#!/bin/sh\necho Installing; echo Installing >&2\n")
    reader, dropped = os.pipe()
    os.close(reader)
    command = ["bash", world.checkout / "tpu_scripts" / "worker.sh", "install"]
    subprocess.run(command, env=world.environment | {"HOME": str(home)}, stdout=dropped, stderr=dropped, check=False)
    os.close(dropped)
    assert states(world) == ["idle", "idle"]


def test_arguments_files_and_tokens_reach_every_worker_unchanged(world, shape):
    world.environment |= TOKENS
    (world.desk / "my 'own'.toml").write_text("steps = 3")
    (world.desk / "prompt").write_text("Win.")
    world.run("create", *shape)
    world.run("setup")
    flags = ["--recipe", "my 'own'.toml", f"--system-prompt={world.desk}/prompt", "--game-options", *AWKWARD]
    result = world.run("launch", *OUT, "--", *flags)

    recipe, prompt = "../launch/recipe/my 'own'.toml", "../launch/system-prompt/prompt"
    runs = world.runs(2)
    assert sorted(run["host"] for run in runs) == ["pod-a", "pod-b"]
    for run in runs:
        assert run["arguments"] == [*TRAIN, "--recipe", recipe, f"--system-prompt={prompt}", *flags[3:]]
        assert run["files"] == {recipe: "steps = 3", prompt: "Win."} and run["tokens"] == TOKENS
    assert not list(world.folder.rglob("ran"))
    assert "secret" not in result.stdout + result.stderr + str(world.log("gcloud"))
    assert not [*world.folder.rglob("HF_TOKEN"), *world.folder.rglob("jaxrl-launch.tgz")]


def test_a_run_is_detached_keeps_others_out_and_can_be_followed_to_its_end(ready):
    ready.endings("waiting")
    ready.run("launch", *OUT)
    ready.runs(2)
    ready.refuse("launch", *OUT, naming="already training")
    ready.refuse("setup", naming="already training")
    assert "pod-b: step 1" in ready.run("logs", "--once").stdout
    following = ready.start("logs", "--last", "1")
    assert following.stdout.readline() == "pod-a: step 1\n"
    ready.plan("finish", "")
    assert "pod-a: last step" in ready.finish(following).stdout
    ready.wait_for(lambda: states(ready) == ["exit 0", "exit 0"])
    assert len(ready.log("runs")) == 2


def test_a_signal_is_recorded_and_told_from_a_stop_by_hand(ready):
    ready.endings("waiting")
    ready.run("launch", *OUT)
    pid = next(run["pid"] for run in ready.runs(2) if run["host"] == "pod-a")
    os.killpg(os.getpgid(pid), signal.SIGTERM)  # as a shutdown does
    ready.wait_for(lambda: states(ready)[0] == "exit 143")
    assert ready.run("stop").stdout == "pod-a: exit 143\npod-b: stopped\n"
    assert "pod-b: Exited with status 143" in ready.run("logs").stdout


def test_a_run_that_is_killed_outright_is_lost_and_does_not_block_the_next(ready):
    ready.endings("waiting")
    ready.run("launch", *OUT)
    for run in ready.runs(2):
        os.killpg(os.getpgid(run["pid"]), signal.SIGKILL)
    ready.wait_for(lambda: states(ready) == ["lost", "lost"])
    assert ready.run("launch", *OUT).stdout == "pod-a: started\npod-b: started\n"


def test_a_preempted_slice_is_made_again_and_resumes_with_the_same_command(world, shape):
    world.endings("1 0", "preempted 0")  # a host that loses its peer fails
    result = world.run("supervise", *shape, "--spot", *OUT, "--", *AWKWARD)
    assert "preempted" in result.stderr and "has finished" in result.stderr
    assert [run["arguments"] for run in world.log("runs")] == [[*TRAIN, *AWKWARD]] * 4
    changes = [word for call in world.log("gcloud") if "pod" in call for word in call if word in ("create", "delete")]
    assert changes == ["create", "delete"] * 2 and not world.resources()


def test_an_interrupted_run_resumes_on_the_slice_that_is_still_there(world):
    world.endings("143 0")
    world.run("supervise", *QUEUED, *OUT, "--keep")
    assert len(world.log("runs")) == 4 and len(world.calls("create")) == 1 and not world.calls("delete")


@pytest.mark.parametrize(("ending", "status"), [("1", 1), ("2", 2)])
def test_a_failure_of_training_is_shown_and_not_tried_again(world, ending, status):
    world.endings("0", ending)
    result = world.run("supervise", *QUEUED, *OUT, status=status)
    assert f"pod-b: Exited with status {ending}" in result.stdout
    assert len(world.log("runs")) == 2 and not world.resources()


def test_the_attempts_are_limited(world):
    world.endings("1 1 1", "preempted preempted preempted")
    assert "after 2 attempts" in world.run("supervise", *QUEUED, *OUT, "--attempts", "2", status=1).stderr
    assert len(world.calls("create")) == 2 and not world.resources()


def test_a_refused_request_and_a_failed_installation_are_not_tried_again(world):
    world.plan("create-faults", "fail")
    world.run("supervise", *QUEUED, *OUT, status=1)
    world.program("curl", "exit 6")
    assert "could not be started" in world.run("supervise", *QUEUED, *OUT, status=1).stderr
    assert len(world.calls("create")) == 2 and not world.resources() and not world.log("runs")


def test_the_supervisor_takes_up_only_its_own_run_outlasts_an_outage_and_respects_a_stop(ready):
    ready.endings("waiting")
    ready.run("launch", *OUT, "--", "--steps", "5")
    assert "other arguments" in ready.run("supervise", *QUEUED, *OUT, status=2).stderr

    ready.plan("list-faults", " ".join(["pass"] * 3 + ["fail"] * 6))
    listed = len(ready.calls("list"))
    supervisor = ready.start("supervise", *QUEUED, *OUT, "--", "--steps", "5")
    ready.wait_for(lambda: len(ready.calls("list")) > listed + 9)
    ready.run("stop")
    assert "stopped by hand" in ready.finish(supervisor, status=1).stderr
    assert len(ready.log("runs")) == 2 and not ready.calls("delete")


def test_code_that_flags_or_the_recipe_name_is_sent_along(ready):
    (ready.desk / "terms").mkdir()
    for name in ("my game.py", "bonus.py", "terms/judge.py"):
        (ready.desk / name).write_text(name)
    (ready.desk / "mine.toml").write_text('[[stages]]\nrewards = { "terms/judge.py:tact" = 1 }\n# "gone.py:old" = 1\n')
    flags = ["--recipe", "mine.toml", "--game=my game.py:Game", "--rewards", "game=1", "bonus.py:speed=0.5"]
    ready.run("launch", *OUT, "--", *flags)
    sent = ["--game=../launch/game/my game.py:Game", "--rewards", "game=1", "../launch/rewards/bonus.py:speed=0.5"]
    for run in ready.runs(2):
        launch = ready.folder / "homes" / run["host"] / "jaxrl" / "launch"
        assert run["arguments"][-4:] == sent
        files = {str(path.relative_to(launch)) for path in launch.rglob("*.py")}
        assert files == {"game/my game.py", "rewards/bonus.py", "recipe/terms/judge.py"}
    ready.refuse("launch", *OUT, "--", "--game", "absent.py:Game", naming="absent.py")
    (ready.desk / "mine.toml").write_text('[[stages]]\ngame = "../above.py:Game"\n')
    ready.refuse("launch", *OUT, "--", "--recipe", "mine.toml", naming="above.py")
