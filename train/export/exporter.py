"""Writing an export: aside at first, and into place once it has been loaded again and checked."""

import json
import tomllib
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path

import jax
import tomli_w
from safetensors import SafetensorError

from eval import evaluation, tables
from jaxrl_games.games import registry
from jaxrl_games.games.external.driver import Driver
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.policies import loader, policy_card
from jaxrl_games.policies.game_generator import Decoding
from jaxrl_games.policies.policy_card import PolicyCard
from jaxrl_games.runtime import cli
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.runtime.outbound import redaction
from jaxrl_games.text.tokenizer import Chat
from models import peft, sources
from train import recipe as recipes
from train.export import staging
from train.export.contents import Contents
from train.export.model_card import SCHEMA, SYSTEM_PROMPT, ModelCard
from train.export.repository import NotUploaded, Repository
from train.export.verification import Expected, check_room_for_merge
from train.recipe import Recipe
from train.run import directory
from train.stages.validation import yardsticks


def export(
    run: str, out: Path, merge: bool, dtype: str | None, episodes: int, hub: Repository | None, adapter: bool = False
) -> ModelCard:
    """`adapter` asks for a quantised run's adapter, which other libraries put on unquantised weights."""
    staging.check(out)
    loader.check_trained(run)
    home = loader.split(run)[0]
    card = loader.read_card(run) if (home / directory.RECIPE).is_file() else None
    if card is None:
        raise UsageError(f"{run} is not a run folder. Give the folder that `python -m train --out` wrote.")
    registry.find(card.setting.game)  # refuse a game that was not named before any long work
    made_up = (home / policy_card.SEEDED_CONFIG).exists()
    merge = merge or must_stand_alone(card.lora is not None, made_up, "none" if adapter else card.quantize)
    if dtype and not merge:
        raise UsageError("--dtype is the type of merged weights, and an adapter is always float32. Add --merged.")
    if hub:
        hub.check(merge)
    recipe = recipes.load(str(home / directory.RECIPE), {})
    name = hub.name if hub else redaction.public(str(out.absolute()))
    failure = None
    try:
        with staging.scratch(out) as staged, ExitStack() as undo:
            described = _write(staged, run, recipe, name, (dtype or "float32") if merge else None, episodes, undo)
            try:
                if hub:  # before the files are in place, so that the same command works after an interruption
                    hub.upload(staged, f"Step {described.step} of {described.card.setting.game}", kept_in=out)
            except NotUploaded as error:
                failure = error
            staging.publish(staged, last=(peft.CONFIG, sources.CONFIG))
            undo.pop_all()
    except (OSError, SafetensorError) as error:
        raise UsageError(f"Cannot write to {out}: {getattr(error, 'strerror', error)}. Give another --out.") from None
    if failure:
        raise failure
    return described


def must_stand_alone(has_adapter: bool, made_up: bool, quantize: str) -> bool:
    """Whether an adapter would lack the weights that it was trained on. Other libraries quantise in other ways."""
    return not has_adapter or made_up or quantize != "none"


def _write(
    staged: Path, run: str, recipe: Recipe, name: str, merged_as: str | None, episodes: int, undo: ExitStack
) -> ModelCard:
    """Write every file, and check them."""
    policy = loader.load_model_policy(run)
    card = policy.card
    assert card is not None
    if card.lora and merged_as == "float32":
        check_room_for_merge(policy.source.config)
    chat, schema, opponents = _example(card, recipe)
    settings = {"card": asdict(card), "recipe": tomllib.loads(recipe.to_toml())}
    public = redaction.public(settings)  # together, since a prompt of one may quote a secret of the other
    public_card = PolicyCard.of(public["card"])
    if public_card.setting.system_prompt != card.setting.system_prompt:
        cli.log(f"warning: the system prompt holds a local path or a secret, which {SYSTEM_PROMPT} leaves out.")

    prompt = policy.vocabulary.chat_ids(chat, card.setting.thinking_tokens > 0)
    expected = Expected.of(policy, prompt, standalone=bool(merged_as))
    Contents(policy, card, public_card, undo).write(staged, merged_as)
    step = policy.step
    source = policy.source
    del policy  # make room for the copy that is read back
    drift = expected.compare(staged, merged_as)

    results = _results(staged, card, recipe, opponents, episodes)
    described = ModelCard(
        name=name,
        card=public_card,
        step=step,
        merged=bool(merged_as),
        made_up=source.folder is None,
        architecture=source.raw["model_type"],
        recipe=tomli_w.dumps(public["recipe"], multiline_strings=True),
        drift=drift,
        results={decoding: redaction.public_text(table, settings) for decoding, table in results.items()},
        example=redaction.public_text(chat[-1]["content"], settings),
        has_form=bool(schema),
    )
    texts = {"README.md": str(described), SYSTEM_PROMPT: public_card.setting.system_prompt}
    if schema:
        texts[SCHEMA] = redaction.public_text(json.dumps(schema, indent=2), settings)
    for file, text in texts.items():
        (staged / file).write_text(text, encoding="utf-8")
    return described


def _example(card: PolicyCard, recipe: Recipe) -> tuple[Chat, Mapping[str, object] | None, str]:
    """A chat of the game, its reply's schema if it has a form, and whom it is judged against."""
    setting = card.setting
    stage = recipe.stages[len(card.stages) - 1]
    game = registry.find(setting.game).configure(setting.game_options, setting.system_prompt)
    if isinstance(game, TextGame):
        return game.messages(game.rules.init(jax.random.key(0)), 0), game.schema, yardsticks(stage, game)[0]
    with closing(Driver(game)) as driver:
        return driver.opening(), None, evaluation.SELF


def _results(staged: Path, card: PolicyCard, recipe: Recipe, opponents: str, episodes: int) -> dict[Decoding, str]:
    """Tables of the exported files at play: as they were trained, and without masks."""
    stage = recipe.stages[len(card.stages) - 1]
    request = evaluation.Request(str(staged), opponents=opponents, seat=stage.seat, episodes=episodes, seed=recipe.seed)
    decodings: list[Decoding] = [card.setting.decoding, "free"] if episodes else []
    reports = {each: evaluation.evaluate(replace(request, decoding=each)) for each in dict.fromkeys(decodings)}
    for report in reports.values():
        if "failure" in report:
            cause = report["failure"].partition("\n")[0]
            raise UsageError(f"The card's games broke off: {cause}\nRun the same command again, or add --episodes 0.")
    return {each: tables.to_text(report | {"policy": "this"}) for each, report in reports.items()}
