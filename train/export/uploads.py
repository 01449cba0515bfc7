"""Keeping a repository on the Hub up to date with a run's best checkpoint."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jaxrl_games.policies.checkpoints import Checkpoints
from jaxrl_games.policies.loader import ModelPolicy
from jaxrl_games.policies.policy_card import PolicyCard
from jaxrl_games.runtime import cli, plugins, remote_dir
from jaxrl_games.runtime.errors import Failure
from models import hardware, loading
from models.config import Numerics
from models.sharding import Shape
from train.export import exporter
from train.export.repository import Repository

WAITS = (0, 30, 120, 300)  # seconds before each of the last tries, which outlast a short outage


def check(hub_id: str, policy: ModelPolicy) -> bool:
    """Refuse a repository that would not take this policy's exports. Returns whether they need `--adapter`."""
    numerics = policy.backbone.numerics
    has_adapter = policy.backbone.lora is not None
    made_up = policy.source.folder is None
    merged_bytes = loading.weight_bytes(policy.source.config, Numerics("float32"), Shape())
    quantised_adapter = has_adapter and not made_up and numerics.quantize != "none"
    adapter = quantised_adapter and merged_bytes > hardware.host_memory()
    if adapter:
        cli.log(
            "Uploads hold the adapter alone, since the merged model would not fit in this machine's memory. "
            "Their card's snippet quantises the base as training does."
        )
    Repository(hub_id).check(exporter.must_stand_alone(has_adapter, made_up, "none" if adapter else numerics.quantize))
    return adapter


class Uploader:
    """A failure in the middle of a run costs it nothing, and the next validation tries again."""

    def __init__(self, run: Path, hub_id: str, adapter: bool = False) -> None:
        self.run = run
        self.hub_id = hub_id
        self.adapter = adapter
        self._uploaded: int | None = None
        self._cause = ""

    @property
    def pending(self) -> int | None:
        """The best step, unless the repository has it."""
        checkpoints = Checkpoints(self.run)
        best = checkpoints.find("best") if checkpoints.latest else None
        return None if best == self._uploaded else best

    def update(self) -> None:
        if (step := self.pending) is None:
            return
        result = self._export(step)
        lines = result.stderr.splitlines()
        if result.returncode:
            errors = (line.removeprefix("error: ") for line in lines if line.startswith("error: "))
            self._cause = next(errors, f"The export ended with status {result.returncode}.")
            cli.log(f"warning: step {step} is saved, but was not uploaded. {self._cause}")
        else:
            self._uploaded = step
            warnings = [line for line in lines if line.startswith("warning: ")]
            cli.log("\n".join([f"Uploaded step {step} to {self.hub_id}.", *warnings]))

    def finish(self) -> None:
        """The machine's disk may go with the command, so a best checkpoint that never arrives is a failure."""
        for seconds in WAITS:
            if self.pending is None:
                return
            if seconds:
                cli.log(f"Trying the upload again in {seconds} seconds.")
                time.sleep(seconds)
            self.update()
        if (step := self.pending) is not None:
            raise Failure(
                f"Step {step} never reached {self.hub_id}. {self._cause}\n"
                f"It is saved in {remote_dir.home(self.run)}, and the same command tries the upload again."
            )

    def _export(self, step: int) -> subprocess.CompletedProcess[str]:
        """In another process, on the CPU, so that it takes none of the accelerator's memory."""
        game = plugins.whole(PolicyCard.read(self.run).until(step).setting.game)
        with tempfile.TemporaryDirectory(dir=self.run, prefix=".upload-") as scratch:
            flags = ["--out", scratch, "--episodes", "0", "--platform", "cpu"]
            flags += [f"--hub-model-id={self.hub_id}", f"--game={game}"]
            flags += ["--adapter"] if self.adapter else []
            command = [sys.executable, "-P", "-m", "train.export", f"{self.run.absolute()}@{step}", *flags]
            return subprocess.run(command, capture_output=True, text=True, check=False)
