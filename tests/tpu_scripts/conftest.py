import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "tpu_scripts"
# PATH holds only these and the stand-ins, so that a real gcloud, hf or curl cannot be reached.
TOOLS = (
    *("awk", "bash", "cat", "cksum", "cp", "cut", "date", "dirname", "flock", "git", "grep", "gzip", "mkdir", "mktemp"),
    *("printenv", "realpath", "rm", "sed", "setsid", "sh", "sleep", "tail", "tar", "touch", "tr", "xargs"),
)
AWKWARD = ["two  words", "it's", '"so"', "$(touch ran) `touch ran` $HOME", "a\nb\n", "", "\\ * ; & {} ~ !", "é", "--"]
TOKENS = {"HF_TOKEN": "hf_secret'1", "WANDB_API_KEY": "wandb secret $2"}


class World:
    """A checkout with the scripts in it, and a cloud of two workers."""

    def __init__(self, folder):
        self.folder, self.checkout = folder, folder / "it's a checkout"
        for name in ("bin", "resources", "tmp dir", "desk"):
            (folder / name).mkdir()
        self.desk = folder / "desk"
        for tool in TOOLS:
            (folder / "bin" / tool).symlink_to(shutil.which(tool) or pytest.skip(f"needs {tool}, as on a worker"))
        stand_in = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("stand_ins.py")), str(folder)])
        for name in ("gcloud", "hf", "python", "pip"):
            self.program(name, f'exec {stand_in} {name} "$@"')
        home = shlex.quote(str(folder / "bin"))
        self.program("hostname", 'echo "${HOME##*/}"')
        installer = f'mkdir -p "$UV_UNMANAGED_INSTALL" && cp {home}/uv-to-install "$UV_UNMANAGED_INSTALL/uv"'
        self.program("curl", f"echo {shlex.quote(installer)}")
        venv = f'[ "$1" != venv ] || {{ mkdir -p venv/bin && cp {home}/python venv/bin; }}'
        self.program("uv-to-install", f'echo "$*" >>~/uv.log; {venv}')
        self.environment = {
            "PATH": str(folder / "bin"),
            "HOME": str(self.desk),
            "TMPDIR": str(folder / "tmp dir"),
            "JAXRL_SLICE": "pod",
            "JAXRL_ZONE": "us-east5-b",
            "JAXRL_PROJECT": "games",
            "JAXRL_POLL_SECONDS": "0.05",
        }
        shutil.copytree(SCRIPTS, self.checkout / "tpu_scripts")
        (self.checkout / "pyproject.toml").write_text("as committed")
        self.git("init")
        self.git("add", ".")

    def program(self, name, text):
        path = self.folder / "bin" / name
        path.unlink(missing_ok=True)
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)

    def git(self, *words):
        subprocess.run(["git", *words], cwd=self.checkout, env=self.environment, check=True, capture_output=True)

    def plan(self, name, words):
        (self.folder / name).write_text(words)

    def endings(self, first, second=None):
        self.plan("pod-a-endings", first)
        self.plan("pod-b-endings", second or first)

    def start(self, script, *words):
        command = [self.checkout / "tpu_scripts" / f"{script}.sh", *words]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.desk, env=self.environment, text=True, **pipes)

    def finish(self, process, status=0):
        try:
            out, err = process.communicate(timeout=60)
        finally:
            process.kill()
        assert process.returncode == status, out + err
        return subprocess.CompletedProcess(process.args, status, out, err)

    def run(self, script, *words, status=0):
        return self.finish(self.start(script, *words), status)

    def refuse(self, script, *words, naming):
        result = self.run(script, *words, status=2)
        assert not result.stdout and len(result.stderr.splitlines()) == 1, result.stderr
        assert result.stderr.startswith("error: ") and naming in result.stderr, result.stderr

    def log(self, name):
        path = self.folder / f"{name}.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def calls(self, verb):
        return [call[call.index("compute") + 1 :] for call in self.log("gcloud") if verb in call]

    def resources(self):
        return sorted(path.name for path in (self.folder / "resources").iterdir())

    def wait_for(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)

    def runs(self, count):
        self.wait_for(lambda: len(self.log("runs")) >= count)
        return self.log("runs")


@pytest.fixture
def world(tmp_path):
    yield World(tmp_path)
    (tmp_path / "finish").touch()


@pytest.fixture(params=["queued", "group"])
def shape(request, world):
    """The flags that create a slice of two hosts, under each API."""
    world.environment["JAXRL_API"] = request.param
    return {"queued": ["--type", "v5e-16"], "group": ["--type", "ct6e-standard-4t", "--topology", "2x4"]}[request.param]
