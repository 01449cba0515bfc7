"""A policy's results beside the scripted baselines, on the same games."""

import json
import math
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from eval import positions
from eval.matches import PLAYER, Referee, Results
from eval.players import BotPlayer, ModelPlayer, Player
from eval.statistics import estimate
from jaxrl_games import games, terminal
from jaxrl_games.data import feeds
from jaxrl_games.data.reading import DataSet
from jaxrl_games.errors import UsageError
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.policies import BotPolicy, ModelPolicy, Policy, load_for, read_card
from jaxrl_games.runs import Setting
from jaxrl_games.speaker import Speaker

SELF = "self"


@dataclass(frozen=True)
class Request:
    """Whatever is left as None comes from the run that trained the policy, or else from the game."""

    policy: str
    game: str | None = None
    game_options: dict[str, Any] = field(default_factory=dict)
    system_prompt: str | None = None
    opponents: str | None = None
    players: int | None = None
    seat: int | Literal["all"] = 0
    episodes: int = 100
    seed: int = 0
    temperature: float = 0.7
    decoding: Literal["form", "free"] | None = None
    thinking_tokens: int | None = None
    memory: Literal["own", "engine"] = "own"
    positions: int = 0
    data: Path | None = None
    save_episodes: Path | None = None


def usual_opponents(game: TextGame) -> str:
    return SELF if game.rules.cooperative else f"bot:{game.rules.default_bot}"


def evaluate(request: Request) -> dict[str, Any]:
    card = read_card(request.policy)
    name = request.game or (card.setting.game if card else None)
    if name is None:
        raise UsageError(f"Name the game to play with --game: {', '.join(games.TEXTS)}.")
    trained = _setting(request.policy, name)
    options = games.with_players(
        name, (trained.game_options if trained else {}) | request.game_options, request.players
    )
    game = games.configure(name, options, request.system_prompt or _trained_prompt(trained, options))
    _check(game, name, request)

    rivals = request.opponents or usual_opponents(game)
    opponent = None if rivals == SELF else load_for(rivals, [name])
    if isinstance(opponent, BotPolicy):
        opponent.script(game.rules)  # refuse a wrong name before a model is loaded
    policy = opponent if opponent and request.policy == rivals else load_for(request.policy, [name])
    if game.relays and _tokenizers_differ(policy, opponent or policy):
        raise UsageError("The policy and its opponents must share a tokenizer, since messages travel as tokens.")
    rivals_write = game.relays and isinstance(opponent or policy, ModelPolicy)
    player = _player(game, policy, request, rivals_write)

    report: dict[str, Any] = {"game": name, "game_options": options, "policy": request.policy, "opponents": rivals}
    report |= {"players": game.rules.num_players, "seat": request.seat, "episodes": 0, "seed": request.seed}
    if isinstance(player, ModelPlayer):
        report |= {"temperature": request.temperature, "decoding": "free" if player.speaker.free else "form"}
        report |= {"step": player.policy.step} | ({"memory": request.memory} if game.remembers else {})
    if request.episodes:
        others = opponent and _player(_rivals_game(game, name, options, rivals), opponent, request, rivals_write)
        report |= _games(Referee(game, others), player, name, request)
    if request.positions:
        examiner, baselines = _examiner(name, json.dumps(options), request.data, request.positions, request.seed)
        with terminal.progress("Positions", examiner.count) as advance:
            metrics = _estimates(examiner.score(player, advance))
        source = str(request.data or f"bot:{game.rules.default_bot}")
        report["positions"] = {"count": examiner.count, "source": source, "metrics": metrics, "baselines": baselines}
    return report


def _check(game: TextGame, name: str, request: Request) -> None:
    game.check_seat(request.seat)
    if request.positions:
        positions.check(game)
    elif request.data or not request.episodes:
        raise UsageError("--data and --episodes 0 are for scoring single positions. Add --positions N.")
    if request.save_episodes and not request.episodes:
        raise UsageError("There are no games to save. Give --episodes N.")
    if request.data:
        (data := DataSet(request.data)).check_game(name, game.rules)
        if "test" not in data.summary.examples:
            raise UsageError(f"{request.data} is too small to have a test split. Build it from more games.")


def _games(referee: Referee, player: Player, name: str, request: Request) -> dict[str, Any]:
    game, every_seat = referee.game, request.seat == "all"
    seats = _seats(game, request)
    with terminal.progress("Playing", len(seats)) as advance:
        results = referee.play(player, seats, request.seed, request.save_episodes is not None, advance)
    if request.save_episodes:
        _save(request.save_episodes, name, request, game, results)
    baselines = {}
    with terminal.progress("Baselines", len(seats) * len(game.rules.bots)) as advance:
        for bot in (f"bot:{bot}" for bot in game.rules.bots):
            played = referee.play(BotPlayer(game, BotPolicy(bot)), seats, request.seed, on_progress=advance)
            baselines[bot] = _metrics(played, every_seat)

    (metrics, by_seat), rewards = _metrics(results, every_seat), results.scores["reward"]
    report: dict[str, Any] = {"episodes": len(seats), "metrics": metrics}
    report["rates"] = [name for name, values in results.scores.items() if values.dtype == bool]
    report |= {"lowest_reward": float(rewards.min()), "highest_reward": float(rewards.max())}
    report["baselines"] = {bot: overall for bot, (overall, _) in baselines.items()}
    if isinstance(player, ModelPlayer) and len(results.valid):
        judged = {who: _estimates(terms) for who, terms in results.judged.items() if terms}
        metrics |= judged.pop(PLAYER, {})
        report |= {"reply_baselines": judged} if judged else {}
        if player.speaker.prompter.thinking:
            metrics["thinking_cut_off"] = estimate(results.cut_off)
        metrics["valid_replies"] = estimate(results.valid)
    if by_seat:
        report["seats"] = [
            {"seat": seat, "metrics": own, "baselines": {bot: each[seat] for bot, (_, each) in baselines.items()}}
            for seat, own in enumerate(by_seat)
        ]
    return report


@lru_cache(maxsize=1)  # a run's closing evaluation puts the same positions to each stage
def _examiner(name: str, options: str, data: Path | None, count: int, seed: int) -> tuple[positions.Examiner, Any]:
    game = games.configure(name, json.loads(options), None)
    feed: feeds.Feed = feeds.Played(game, game.rules.bots[game.rules.default_bot], 0, seed)
    if data:
        feed = feeds.Stored(game, DataSet(data), seed)
    examiner = positions.Examiner(game, feed, "test", feed.at_most("test", count))
    return examiner, {who: _estimates(scores) for who, scores in examiner.baselines().items()}


def _estimates(scores: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: estimate(values[~np.isnan(values)]) for name, values in scores.items()}


def _setting(policy: str, game: str) -> Setting | None:
    card = read_card(policy)
    return card.setting if card and card.setting.game == game else None


def _rivals_game(game: TextGame, name: str, options: dict[str, Any], rivals: str) -> TextGame:
    """The others read their own system prompt. Where no words pass between seats, they keep their own form too."""
    trained = _setting(rivals, name)
    if trained and not game.relays:
        own_text = {key: value for key, value in trained.game_options.items() if key in game.limits}
        options = {key: value for key, value in options.items() if key not in game.limits} | own_text
    return games.configure(name, options, _trained_prompt(trained, options))


def _trained_prompt(trained: Setting | None, options: dict[str, Any]) -> str | None:
    """The run's system prompt. The game's own text quotes its options, so it follows a change in them."""
    if trained is None or (not trained.custom_prompt and options != trained.game_options):
        return None
    return trained.system_prompt


def _seats(game: TextGame, request: Request) -> np.ndarray:
    players = game.rules.num_players
    if request.seat != "all":
        return np.full(request.episodes, request.seat, np.int32)
    each = max(math.ceil(request.episodes / players), 2)  # equal, since seats differ; two, for an interval
    return np.arange(each * players, dtype=np.int32) % players


def _tokenizers_differ(one: Policy, other: Policy) -> bool:
    if isinstance(one, ModelPolicy) and isinstance(other, ModelPolicy):
        return one.vocabulary.texts != other.vocabulary.texts
    return False


def _player(game: TextGame, policy: Policy, request: Request, rivals_write: bool) -> Player:
    if isinstance(policy, BotPolicy):
        return BotPlayer(game, policy)
    trained: dict[str, Any] = {"decoding": "form"}
    if policy.card:
        trained = {key: getattr(policy.card.setting, key) for key in ("decoding", "free_tokens", "thinking_tokens")}
    trained["decoding"] = request.decoding or trained["decoding"]
    if request.thinking_tokens is not None:
        trained["thinking_tokens"] = request.thinking_tokens
    speaker = Speaker(game, policy.vocabulary, rivals_write=rivals_write, **trained)
    return ModelPlayer(speaker, policy, request.temperature, request.memory == "own")


def _metrics(results: Results, by_seat: bool) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    def over(games: np.ndarray) -> dict[str, Any]:
        return {name: estimate(values[games]) for name, values in results.scores.items()}

    seats = range(results.seats.max() + 1 if by_seat else 0)
    return over(results.seats >= 0), [over(results.seats == seat) for seat in seats]


def _save(path: Path, name: str, request: Request, game: TextGame, results: Results) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        for number, turns in enumerate(results.turns):
            episode = {"game": name, "policy": request.policy, "seed": request.seed, "episode": number}
            episode |= {"seat": int(results.seats[number]), "system_prompt": game.system_prompt}
            episode |= {key: values[number].item() for key, values in results.scores.items()}
            file.write(json.dumps(episode | {"turns": turns}) + "\n")
