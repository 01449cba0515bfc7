"""Loading whatever a user names as a policy."""

from dataclasses import dataclass
from pathlib import Path

import jax

from envs_jax.protocol import Bot, Game
from jaxrl_games import runs
from jaxrl_games.errors import UsageError
from jaxrl_games.runs import PolicyCard
from jaxrl_games.vocabulary import Vocabulary
from models import hub, peft
from models.backbone import Adapter, Backbone
from models.config import LoraConfig


@dataclass(frozen=True)
class BotPolicy:
    name: str

    def script(self, rules: Game) -> Bot:
        if (script := rules.bots.get(self.name.removeprefix("bot:"))) is None:
            known = ", ".join(f"bot:{name}" for name in rules.bots)
            raise UsageError(f"This game has no {self.name!r}. Choose from: {known}.")
        return script


@dataclass(frozen=True)
class ModelPolicy:
    name: str
    backbone: Backbone
    adapter: Adapter
    vocabulary: Vocabulary
    fingerprint: str
    card: PolicyCard | None = None  # how it was trained, if we trained it
    step: int | None = None  # the checkpoint, if it comes from a run


Policy = BotPolicy | ModelPolicy


def load_policy(name: str) -> Policy:
    """Load `bot:NAME`, a run folder (`RUN` or `RUN@best|latest|STEP`), a PEFT adapter or a Hugging Face model."""
    if name.startswith("bot:"):
        return BotPolicy(name)
    (folder, which), card = _split(name), read_card(name)
    if card is None and not (folder / peft.CONFIG).exists():
        return load_model(name, LoraConfig(rank=1))
    if card is None or (folder / peft.CONFIG).exists():
        base = load_model(*peft.read_config(folder))
        _check_base(base, card, folder)
        adapter, step = peft.read(folder, base.backbone), None
    else:
        checkpoints = runs.Checkpoints(folder)
        step = checkpoints.find(which)
        base = load_trained_base(folder, card)
        adapter = checkpoints.restore(step, adapter=base.adapter)["adapter"]
    return ModelPolicy(name, base.backbone, adapter, base.vocabulary, base.fingerprint, card, step)


def read_card(name: str) -> PolicyCard | None:
    """How a policy was trained, without loading it; None unless it is one of our runs or exports."""
    folder, _ = _split(name)
    return PolicyCard.read(folder) if (folder / runs.POLICY).is_file() else None


def load_model(model: str, lora: LoraConfig, tokenizer: Path | None = None) -> ModelPolicy:
    """A Hugging Face model, with an adapter that changes nothing."""
    folder = hub.locate(model)
    backbone, fingerprint = hub.load(folder, lora)
    vocabulary = Vocabulary.load(tokenizer or folder, backbone.config.vocab_size, hub.read_stop_ids(folder))
    return ModelPolicy(model, backbone, backbone.new_adapter(jax.random.key(0)), vocabulary, fingerprint)


def load_trained_base(run: Path, card: PolicyCard) -> ModelPolicy:
    """The model that a run started from, with the run's own tokenizer."""
    base = load_model(card.base_model, LoraConfig(card.lora_rank, card.lora_alpha), run / runs.TOKENIZER)
    _check_base(base, card, run)
    return base


def _check_base(base: ModelPolicy, card: PolicyCard | None, folder: Path) -> None:
    if card and card.fingerprint != base.fingerprint:
        raise UsageError(
            f"{folder} was trained on {card.base_model} with fingerprint {card.fingerprint}, but {base.name} "
            f"now has {base.fingerprint}.\nPut the original weights back."
        )


def _split(name: str) -> tuple[Path, str]:
    run, at, which = name.rpartition("@")
    if at and not Path(name).exists() and (Path(run) / runs.TOKENIZER).exists():
        return Path(run), which
    return Path(name), "best"
