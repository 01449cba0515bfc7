"""Starting training in processes of its own, alone or as several over loopback."""

import json
import socket
import subprocess
import sys
import time

from tests.commands import succeed

RECIPE = """\
eval_episodes = 2
lora_rank = 4

[[stages]]
game = "kuhn"
groups = 4
group_size = 4
playouts = 1
steps = 4
save_every = 2
learning_rate = 1e-2
validation_batches = 1
validation_games = 0
"""


def start(*args, cwd=None):
    command = [sys.executable, "-m", "train", *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=cwd)


def pair(*args, folders=(None, None)):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = *args, "--cluster", cluster, "--processes", 2
    return [start(*flags, "--process-id", number, cwd=folder) for number, folder in enumerate(folders)]


def ended(processes, status, seconds=600):
    """Each one's output and errors."""
    try:
        written = [process.communicate(timeout=seconds) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [status] * len(processes), written
    return written


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)


def logged(run):
    path = run / "metrics.jsonl"
    return path.read_text().count("\n") if path.exists() else 0


def metrics(run):
    return [json.loads(line) | {"seconds": 0} for line in (run / "metrics.jsonl").read_text().splitlines()]


def full_size(work, named, devices, *recipe):
    env = {"JAX_NUM_CPU_DEVICES": str(devices), "XLA_FLAGS": ""}
    print(found := json.loads(succeed("tests.platforms.full_size", work, named, *recipe, env=env).stdout))
    return found
