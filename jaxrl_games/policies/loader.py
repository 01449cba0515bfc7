"""Loading whatever a user names as a policy."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax

from envs_jax.protocol import Bot, Game
from jaxrl_games.policies import endpoints, nano, policy_card
from jaxrl_games.policies.checkpoints import Checkpoints
from jaxrl_games.policies.endpoints import EndpointPolicy
from jaxrl_games.policies.policy_card import PolicyCard
from jaxrl_games.runtime import cli, remote_dir
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.text.tokenizer import Vocabulary, load_tokenizer
from models import ModelError, adapters, hub, loading, peft, sources
from models.backbone import Adapter, Backbone
from models.config import LoraConfig, Numerics
from models.sources import Files, Seeded, Source

UNADAPTED = LoraConfig(rank=1)
TOKENIZER_CONFIG = "tokenizer_config.json"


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

    @property
    def adapted(self) -> bool:
        """Whether it was loaded from a run or an adapter, and not from the base's own files."""
        return self.name != self.source.name


Policy = BotPolicy | EndpointPolicy | ModelPolicy


def load_policy(name: str) -> Policy:
    """Load `bot:NAME`, a run folder (`RUN` or `RUN@best|latest|stageN|STEP`), a PEFT adapter, a Hugging Face model,
    `openai:MODEL@BASE_URL`, or random weights: `nano`, or a `config.json` file."""
    if name.startswith(endpoints.PREFIX):
        return EndpointPolicy.named(name)
    return BotPolicy(name) if name.startswith("bot:") else load_model_policy(name)


def load_model_policy(name: str, played: Iterable[str] = (), **changes: Any) -> ModelPolicy:
    """In the number types that it was trained in, but for `changes` to the fields of `Numerics`.

    A model without a tokenizer gets one for the games to be `played`, or for all.
    """
    if name.startswith(endpoints.PREFIX):
        raise UsageError("An endpoint has no weights to load. It can be evaluated, or be named in opponents.")
    (folder, which), card = split(name), read_card(name)

    def numerics(trained: Numerics) -> Numerics:
        return replace(trained, **changes)

    if (folder / peft.CONFIG).exists():
        base_model, lora, quantize = peft.read_config(folder)
        trained = card.numerics if card else Numerics(quantize=quantize)
        own_tokenizer = folder if (folder / TOKENIZER_CONFIG).exists() else None
        base = load_model(_open_base(base_model, folder / peft.CONFIG), lora, numerics(trained), own_tokenizer)
        _check_base(base, card, folder)
        return replace(base, name=name, adapter=peft.read(folder, base.backbone), card=card)
    if card is None or (folder / sources.CONFIG).exists():
        model = load_model(name, UNADAPTED, numerics(Numerics(card.dtype if card else "auto")), played=played)
        if card is None and model.source.folder and (model.source.folder / policy_card.POLICY).exists():
            cli.log(f"warning: {name} is used as a plain model. For its prompt, options and lineage, {hub.DOWNLOAD}.")
        return replace(model, card=card)
    checkpoints = Checkpoints(folder)
    step = checkpoints.find(which)
    base = load_trained_base(folder, card, numerics(card.numerics))
    adapter = checkpoints.restore(step, adapter=base.adapter)["adapter"]
    return replace(base, name=name, adapter=adapter, card=card, step=step)


def read_card(name: str) -> PolicyCard | None:
    """How a policy was trained, without loading it; None unless it is one of our runs or exports."""
    folder, which = split(name)
    card = PolicyCard.read(folder) if (folder / policy_card.POLICY).is_file() else None
    if card and len(card.stages) > 1 and (folder / policy_card.TOKENIZER).exists():
        return card.until(Checkpoints(folder).find(which))
    return card


def load_model(
    model: str | Source,
    lora: LoraConfig,
    numerics: Numerics | None = None,
    tokenizer: Path | None = None,
    played: Iterable[str] = (),
) -> ModelPolicy:
    """A base model, with an adapter that changes nothing."""
    source = _open(model) if isinstance(model, str) else model
    vocabulary = _vocabulary(source, tokenizer, frozenset(played))
    backbone, fingerprint = loading.load(source, lora, numerics)
    return ModelPolicy(source.name, source, fingerprint, backbone, backbone.new_adapter(jax.random.key(0)), vocabulary)


def load_trained_base(run: Path, card: PolicyCard, numerics: Numerics) -> ModelPolicy:
    """The model under a run, with the run's own tokenizer and an untrained tree of the run's shape."""
    made_up = run / policy_card.SEEDED_CONFIG
    if made_up.exists():
        source: Source = Seeded(card.base_model, sources.read_config(made_up))
    else:
        source = _open_base(card.base_model, run / policy_card.POLICY)
    base = load_model(
        source,
        card.lora or UNADAPTED,
        replace(numerics, masters=numerics.masters or not card.lora),
        run / policy_card.TOKENIZER,
    )
    _check_base(base, card, run)
    return base if card.lora else thawed(base)


def thawed(policy: ModelPolicy) -> ModelPolicy:
    backbone, adapter = adapters.thaw(policy.backbone, policy.adapter)
    return replace(policy, backbone=backbone, adapter=adapter)


def split(name: str) -> tuple[Path, str]:
    """A policy's folder, and which checkpoint is meant if it is a run."""
    run, at, which = name.rpartition("@")
    if remote_dir.is_remote(name):
        return remote_dir.for_reading(run if at else name)[0], which if at else "best"
    if at and not Path(name).exists() and (Path(run) / policy_card.TOKENIZER).exists():
        return Path(run), which
    return Path(name), "best"


def _open(model: str) -> Source:
    if model == nano.NAME:
        return Seeded(model, nano.CONFIG)
    if sources.is_config(model):
        return Seeded(model, sources.read_config(Path(model)))
    return Files(model, hub.locate(model))


def _open_base(model: str, named_in: Path) -> Source:
    try:
        return _open(model)
    except ModelError as error:
        if not Path(model).is_absolute() or Path(model).exists():
            raise
        raise UsageError(
            f"The base model {model} is gone. If it has moved, put its new place in {named_in}."
        ) from error


def _vocabulary(source: Source, folder: Path | None, played: frozenset[str]) -> Vocabulary:
    folder = folder or source.folder
    if folder is None and source.name != nano.NAME and Path(source.name).with_name(TOKENIZER_CONFIG).exists():
        folder = Path(source.name).parent
    tokenizer = load_tokenizer(folder) if folder else nano.tokenizer(played)
    # A made-up model's config may speak of another tokenizer, in which its stop ids are ordinary words.
    stop_ids = [id_ for id_ in source.stop_ids if source.folder or id_ in tokenizer.added_tokens_decoder]
    return Vocabulary(tokenizer, source.config.vocab_size, stop_ids, source.config.media_tokens)


def _check_base(base: ModelPolicy, card: PolicyCard | None, folder: Path) -> None:
    if card and card.fingerprint != base.fingerprint:
        raise UsageError(
            f"{folder} was trained on {card.base_model} with fingerprint {card.fingerprint}, but {base.name} "
            f"has {base.fingerprint}.\nUse the original weights."
        )
