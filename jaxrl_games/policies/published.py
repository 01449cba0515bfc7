"""A policy that is named by its Hub id: fetching whatever its folder would say about it."""

from pathlib import Path

from jaxrl_games.policies import private_card
from jaxrl_games.policies.policy_card import POLICY, UNMERGED
from models import hub, merged, peft, presets, sources

CARD_FILES = (POLICY, private_card.ID)
ADAPTER_FILES = (peft.CONFIG, peft.WEIGHTS, *CARD_FILES, *hub.TOKENIZER_FILES)


def is_named(name: str) -> bool:
    """Whether the Hub must be asked. The presets are plain models, and can be planned for without a network."""
    return hub.is_id(name) and name not in presets.CONFIGS


def folder(hub_id: str) -> Path:
    """Its folder in the cache, with our card and any adapter, but without a standalone model's weights."""
    found = hub.cached(hub_id)
    if found and _is_plain_model(found):
        return found
    if found is None or (found / POLICY).exists() or (found / peft.CONFIG).exists():
        # Training uploads again and again under one name, so the cache's commit may be an earlier checkpoint.
        was_adapter = found is not None and (found / peft.CONFIG).exists()
        configs = (peft.CONFIG, sources.CONFIG) if was_adapter else (sources.CONFIG, peft.CONFIG)
        found = hub.latest(hub_id, configs)
    hub.fetch(hub_id, found, [peft.CONFIG, POLICY])
    if (found / peft.CONFIG).exists():
        peft.read_config(found)  # refuse an unsupported adapter before its weights are fetched
        hub.fetch(hub_id, found, ADAPTER_FILES)
    elif (found / POLICY).exists():
        hub.fetch(hub_id, found, [*CARD_FILES, *(f"{UNMERGED}/{name}" for name in ADAPTER_FILES)])
    return found


def _is_plain_model(cached: Path) -> bool:
    """Whether the cache holds a whole model that is not our export. It needs no network then.

    Other libraries fetch no card, but our exports can be told by the names of their shards.
    """
    ours = (cached / name for name in (POLICY, peft.CONFIG, merged.shard_name(1)))
    return hub.is_whole(cached) and not any(path.exists() for path in ours)
