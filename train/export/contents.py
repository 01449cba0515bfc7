"""The files of an export from which its policy loads, without credentials or local paths."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from jaxrl_games.policies import policy_card, private_card
from jaxrl_games.policies.loader import TOKENIZER_CONFIG, ModelPolicy
from jaxrl_games.policies.policy_card import PolicyCard
from jaxrl_games.runtime import cli
from jaxrl_games.runtime.outbound import redaction
from models import hub, merged, peft, sources
from train.export.verification import Spoilt

COPIED_CONFIGS = (sources.CONFIG, sources.GENERATION, *sources.PROCESSOR_FILES, TOKENIZER_CONFIG)


@dataclass(frozen=True)
class Contents:
    policy: ModelPolicy
    card: PolicyCard  # the run's own
    public_card: PolicyCard
    undo: ExitStack  # of what is written outside the export

    def write(self, folder: Path, merged_as: str | None) -> None:
        """An adapter, or else a standalone model in that number type."""
        policy = self.policy
        folder.mkdir(exist_ok=True)
        if merged_as:
            self._write_standalone(folder, merged_as)
        else:
            peft.write(folder, policy.backbone, policy.adapter, self.public_card.base_model)
        policy.vocabulary.tokenizer.save_pretrained(folder)
        for name in COPIED_CONFIGS:
            _make_public(folder / name)
        self.public_card.write(folder)
        if self.public_card != self.card:
            self.undo.callback(shutil.rmtree, private_card.keep(folder, self.card))

    def _write_standalone(self, folder: Path, dtype: str) -> None:
        policy = self.policy
        source = policy.source
        if source.folder and source.config.multimodal:
            _find_processor(source.name, source.folder)
        merged.write(folder, source, policy.backbone, policy.adapter, dtype, policy.vocabulary.stop_ids)
        if not merged.is_intact(folder, source, policy.backbone, policy.adapter, dtype):
            raise Spoilt("do not read back as they were")
        if self.card.lora and source.folder:
            self.write(folder / policy_card.UNMERGED, None)


def _find_processor(base: str, folder: Path) -> None:
    """Training reads none of these files, so the cache may lack them."""
    cause = "has none"
    if hub.is_id(base):
        try:
            hub.fetch(base, folder, sources.PROCESSOR_FILES)
        except hub.Unreachable:
            cause = "has none in the cache, and the Hub cannot be reached"
    if not any((folder / name).exists() for name in sources.PROCESSOR_FILES):
        cli.log(f"warning: vLLM needs a multimodal model's {sources.PROCESSOR_FILES[0]}, and {base} {cause}.")


def _make_public(path: Path) -> None:
    if path.exists():
        config = json.loads(path.read_text(encoding="utf-8"))
        if (public := redaction.public_config(config)) != config:
            path.write_text(json.dumps(public, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
