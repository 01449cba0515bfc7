"""Uploading from a run in progress."""

import subprocess
import sys
import tempfile
from pathlib import Path

from jaxrl_games.policies.policy_card import PolicyCard
from jaxrl_games.runtime import cli, plugins


def upload(run: Path, hub_id: str, step: int) -> None:
    """Export and check a checkpoint in another process, on the CPU, so that it takes none of the accelerator's
    memory. A failure costs the run nothing."""
    with tempfile.TemporaryDirectory(dir=run, prefix=".upload-") as scratch:
        flags = ["--out", scratch, "--episodes", "0", "--platform", "cpu", f"--hub-model-id={hub_id}"]
        flags += [f"--game={plugins.whole(PolicyCard.read(run).until(step).setting.game)}"]
        command = [sys.executable, "-P", "-m", "train.export", f"{run.absolute()}@{step}", *flags]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        errors = (line.removeprefix("error: ") for line in result.stderr.splitlines() if line.startswith("error: "))
        cause = next(errors, f"The export ended with status {result.returncode}.")
        cli.log(f"warning: step {step} is saved, but was not uploaded. {cause}")
    else:
        warnings = [line for line in result.stderr.splitlines() if line.startswith("warning: ")]
        cli.log("\n".join([f"Uploaded step {step} to {hub_id}.", *warnings]))
