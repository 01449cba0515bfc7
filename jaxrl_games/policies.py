"""Loading whatever a user names as a policy."""

from dataclasses import dataclass, replace
from pathlib import Path

import jax

from envs_jax.protocol import Bot, Game
from jaxrl_games import nano, runs
from jaxrl_games.errors import UsageError
from jaxrl_games.runs import PolicyCard
from jaxrl_games.vocabulary import Vocabulary, load_tokenizer
from models import adapters, hub, loading, peft, sources
from models.backbone import Adapter, Backbone
from models.config import LoraConfig, Numerics
from models.sources import Files, Seeded, Source

UNADAPTED = LoraConfig(rank=1)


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
    source: Source  # the base model
    fingerprint: str  # of its weights
    backbone: Backbone
    adapter: Adapter
    vocabulary: Vocabulary
    card: PolicyCard | None = None  # how it was trained, if we trained it
    step: int | None = None  # the checkpoint, if it comes from a run


Policy = BotPolicy | ModelPolicy


def load_policy(name: str) -> Policy:
    """Load `bot:NAME`, a run folder (`RUN` or `RUN@best|latest|STEP`), a PEFT adapter, a Hugging Face model, or
    random weights: `nano`, or a `config.json` file."""
    return BotPolicy(name) if name.startswith("bot:") else load_model_policy(name)


def load_model_policy(name: str, **changes: str | bool) -> ModelPolicy:
    """In the number types that it was trained in, but for `changes` to the fields of `Numerics`."""
    (folder, which), card = split(name), read_card(name)
    if (folder / peft.CONFIG).exists():
        base_model, lora, quantize = peft.read_config(folder)
        numerics = card.numerics if card else Numerics(quantize=quantize)
        base = load_model(base_model, lora, replace(numerics, **changes), folder if card else None)  # type: ignore[arg-type]
        _check_base(base, card, folder)
        return replace(base, name=name, adapter=peft.read(folder, base.backbone), card=card)
    if card is None or (folder / sources.CONFIG).exists():
        return replace(load_model(name, UNADAPTED, Numerics(**changes)), card=card)  # type: ignore[arg-type]
    checkpoints = runs.Checkpoints(folder)
    step = checkpoints.find(which)
    base = load_trained_base(folder, card, replace(card.numerics, **changes))  # type: ignore[arg-type]
    adapter = checkpoints.restore(step, adapter=base.adapter)["adapter"]
    return replace(base, name=name, adapter=adapter, card=card, step=step)


def read_card(name: str) -> PolicyCard | None:
    """How a policy was trained, without loading it; None unless it is one of our runs or exports."""
    folder, _ = split(name)
    return PolicyCard.read(folder) if (folder / runs.POLICY).is_file() else None


def load_model(
    model: str | Source, lora: LoraConfig, numerics: Numerics | None = None, tokenizer: Path | None = None
) -> ModelPolicy:
    """A base model, with an adapter that changes nothing."""
    source = _open(model) if isinstance(model, str) else model
    vocabulary = _vocabulary(source, tokenizer)
    backbone, fingerprint = loading.load(source, lora, numerics)
    return ModelPolicy(source.name, source, fingerprint, backbone, backbone.new_adapter(jax.random.key(0)), vocabulary)


def load_trained_base(run: Path, card: PolicyCard, numerics: Numerics) -> ModelPolicy:
    """The model under a run, with the run's own tokenizer and an untrained tree of the run's shape."""
    made_up = run / runs.SEEDED_CONFIG
    model = Seeded(card.base_model, sources.read_json(made_up)) if made_up.exists() else card.base_model
    base = load_model(model, card.lora or UNADAPTED, numerics, run / runs.TOKENIZER)
    _check_base(base, card, run)
    return base if card.lora else thawed(base)


def thawed(policy: ModelPolicy) -> ModelPolicy:
    backbone, adapter = adapters.thaw(policy.backbone, policy.adapter)
    return replace(policy, backbone=backbone, adapter=adapter)


def split(name: str) -> tuple[Path, str]:
    """A policy's folder, and which checkpoint is meant if it is a run."""
    run, at, which = name.rpartition("@")
    if at and not Path(name).exists() and (Path(run) / runs.TOKENIZER).exists():
        return Path(run), which
    return Path(name), "best"


def _open(model: str) -> Source:
    if Path(model).is_file():
        return Seeded(model, sources.read_json(Path(model)))
    if model == nano.NAME and not Path(model).exists():
        return Seeded(model, nano.CONFIG)
    return Files(model, hub.locate(model))


def _vocabulary(source: Source, folder: Path | None) -> Vocabulary:
    beside = Path(source.name).with_name("tokenizer_config.json")
    folder = folder or source.folder or (beside.parent if Path(source.name).is_file() and beside.exists() else None)
    tokenizer = load_tokenizer(folder) if folder else nano.tokenizer()
    # A made-up model's config may speak of another tokenizer, in which its stop ids are ordinary words.
    stop_ids = [id_ for id_ in source.stop_ids if source.folder or id_ in tokenizer.added_tokens_decoder]
    return Vocabulary(tokenizer, source.config.vocab_size, stop_ids, source.config.media_tokens)


def _check_base(base: ModelPolicy, card: PolicyCard | None, folder: Path) -> None:
    if card and card.fingerprint != base.fingerprint:
        raise UsageError(
            f"{folder} was trained on {card.base_model} with fingerprint {card.fingerprint}, but {base.name} "
            f"has {base.fingerprint}.\nUse the original weights."
        )
