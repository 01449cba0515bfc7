"""Writing an export: aside at first, and into place once it has been loaded again and checked."""

import json
import tempfile
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import jax
from safetensors import SafetensorError

from eval import evaluation
from eval.schema import Report
from jaxrl_games.games import registry
from jaxrl_games.games.external.driver import Driver
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.policies import loader, policy_card
from jaxrl_games.policies.game_generator import Decoding
from jaxrl_games.policies.loader import ModelPolicy
from jaxrl_games.policies.policy_card import PolicyCard
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.text.tokenizer import Chat
from models import hub, merged, peft, sources
from train import recipe as recipes
from train.export.model_card import SCHEMA, SYSTEM_PROMPT, ModelCard
from train.export.verification import Expected, Spoilt
from train.recipe import Recipe
from train.run import directory
from train.stages.validation import yardsticks


def export(run: str, out: Path, merge: bool, dtype: str | None, episodes: int, hub_id: str | None) -> ModelCard:
    home = loader.split(run)[0]
    card = loader.read_card(run)
    if card is None or not (home / directory.RECIPE).is_file():
        raise UsageError(f"{run} is not a run folder. Give the folder that `python -m train --out` wrote.")
    recipe = recipes.load(str(home / directory.RECIPE), {})
    made_up = (home / policy_card.SEEDED_CONFIG).exists()
    merge = merge or made_up or card.lora is None  # there is no adapter, or no base to put it on
    if dtype and not merge:
        raise UsageError("--dtype is the type of merged weights, and an adapter is always float32. Add --merged.")
    if hub_id:
        check_repository(hub_id, merge)
    chat, schema, opponents = _example(card, recipe)
    policy = loader.load_model_policy(run)
    if merge:
        dtype = dtype or (merged.stored_type(policy.source) if card.lora and not made_up else "float32")
    expected = Expected.of(policy, policy.vocabulary.chat_ids(chat, card.setting.thinking_tokens > 0))
    step = policy.step
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
            staged = Path(scratch)
            _write(staged, policy, card, dtype)
            if merge and card.lora and not made_up:
                _write(staged / policy_card.UNMERGED, policy, card, None)
            del policy  # make room for the copy that is read back
            drift = expected.compare(staged, dtype)
            reports = _evaluations(staged, card, recipe, opponents, episodes)
            name = hub_id or str(out)
            example = chat[-1]["content"]
            shown = recipe.labelled.to_toml()
            described = ModelCard(name, card, step, merge, made_up, shown, drift, reports, example, bool(schema))
            texts = {"README.md": str(described), SYSTEM_PROMPT: card.setting.system_prompt}
            if schema:
                texts[SCHEMA] = json.dumps(schema, indent=2)
            for file, text in texts.items():
                (staged / file).write_text(text, encoding="utf-8")
            for path in sorted(staged.iterdir(), key=lambda path: path.name in (peft.CONFIG, sources.CONFIG)):
                path.rename(out / path.name)  # the config goes last, so that a part never loads
    except (OSError, SafetensorError) as error:
        raise UsageError(f"Cannot write to {out}: {getattr(error, 'strerror', error)}. Give another --out.") from None
    return described


def check_repository(hub_id: str, merge: bool) -> None:
    """Refuse a repository that we may not write to, or whose files would be loaded in place of ours."""
    held = hub.writable_files(hub_id)
    others = {peft.CONFIG} if merge else set()
    if not merge or policy_card.POLICY not in held:
        others.add(sources.CONFIG)
    if found := others.intersection(held):
        raise UsageError(f"{hub_id} already holds another kind of model ({min(found)}). Give another --hub-model-id.")


def _example(card: PolicyCard, recipe: Recipe) -> tuple[Chat, Mapping[str, object] | None, str]:
    """A chat of the game, its reply's schema if it has a form, and whom it is judged against."""
    setting = card.setting
    stage = recipe.stages[len(card.stages) - 1]
    game = registry.find(setting.game).configure(setting.game_options, setting.system_prompt)
    if isinstance(game, TextGame):
        return game.messages(game.rules.init(jax.random.key(0)), 0), game.schema, yardsticks(stage, game)[0]
    with closing(Driver(game)) as driver:
        return driver.opening(), None, evaluation.SELF


def _write(staged: Path, policy: ModelPolicy, card: PolicyCard, merged_as: str | None) -> None:
    staged.mkdir(exist_ok=True)
    if merged_as:
        merged.write(staged, policy.source, policy.backbone, policy.adapter, merged_as, policy.vocabulary.stop_ids)
        if not merged.is_intact(staged, policy.source, policy.backbone, policy.adapter, merged_as):
            raise Spoilt("do not read back as they were")
    else:
        peft.write(staged, policy.backbone, policy.adapter, card.base_model)
    policy.vocabulary.tokenizer.save_pretrained(staged)
    card.write(staged)


def _evaluations(staged: Path, card: PolicyCard, recipe: Recipe, opponents: str, episodes: int) -> list[Report]:
    """The exported files at play: as they were trained, and without masks."""
    stage = recipe.stages[len(card.stages) - 1]
    request = evaluation.Request(str(staged), opponents=opponents, seat=stage.seat, episodes=episodes, seed=recipe.seed)
    decodings: list[Decoding] = [card.setting.decoding, "free"] if episodes else []
    return [evaluation.evaluate(replace(request, decoding=each)) for each in dict.fromkeys(decodings)]
