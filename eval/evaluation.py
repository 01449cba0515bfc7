"""A policy's results beside the scripted baselines, on the same games."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from eval.matches import Referee, Results
from eval.players import BotPlayer, ModelPlayer, Player
from eval.statistics import estimate
from jaxrl_games import games, terminal
from jaxrl_games.errors import UsageError
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.policies import BotPolicy, ModelPolicy, Policy, load_policy, read_card
from jaxrl_games.runs import PolicyCard
from jaxrl_games.speaker import Speaker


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
    save_episodes: Path | None = None


def evaluate(request: Request) -> dict[str, Any]:
    card = read_card(request.policy)
    name = request.game or (card.game if card else None)
    if name is None:
        raise UsageError(f"Name the game to play with --game: {', '.join(games.TEXTS)}.")
    card = card if card and card.game == name else None
    options = (card.game_options if card else {}) | request.game_options
    game = games.configure(name, options, request.system_prompt or _trained_prompt(card, options))
    seats = _seats(game, request)

    rivals = request.opponents or f"bot:{game.rules.default_bot}"
    opponent = load_policy(rivals)
    if isinstance(opponent, BotPolicy):
        opponent.script(game.rules)  # refuse a wrong name before a model is loaded
    policy = opponent if request.policy == rivals else load_policy(request.policy)
    if _tokenizers_differ(policy, opponent):
        raise UsageError("The policy and its opponents must share a tokenizer, since messages travel as tokens.")
    rivals_write = isinstance(opponent, ModelPolicy)
    rival_card = read_card(rivals)
    rival_prompt = _trained_prompt(rival_card, options) if rival_card and rival_card.game == name else None
    referee = Referee(game, _player(games.configure(name, options, rival_prompt), opponent, request, rivals_write))

    player = _player(game, policy, request, rivals_write)
    with terminal.progress("Playing", len(seats)) as advance:
        results = referee.play(player, seats, request.seed, request.save_episodes is not None, advance)
    if request.save_episodes:
        _save(request.save_episodes, name, request, game, results)
    baselines = {}
    with terminal.progress("Baselines", len(seats) * len(game.rules.bots)) as advance:
        for bot in (f"bot:{bot}" for bot in game.rules.bots):
            played = referee.play(BotPlayer(game, BotPolicy(bot)), seats, request.seed, on_progress=advance)
            baselines[bot] = _metrics(played, request.seat == "all")

    report: dict[str, Any] = {"game": name, "game_options": options, "policy": request.policy, "opponents": rivals}
    report |= {"seat": request.seat, "episodes": len(seats), "seed": request.seed}
    metrics, by_seat = _metrics(results, request.seat == "all")
    if isinstance(player, ModelPlayer):
        report |= {"temperature": request.temperature, "decoding": "free" if player.speaker.free else "form"}
        report["step"] = player.policy.step
        if player.speaker.prompter.thinking:
            metrics["thinking_cut_off"] = estimate(results.cut_off)
        metrics["valid_replies"] = estimate(results.valid)
    rewards = results.scores["reward"]
    report |= {"metrics": metrics, "lowest_reward": float(rewards.min()), "highest_reward": float(rewards.max())}
    report["baselines"] = {bot: overall for bot, (overall, _) in baselines.items()}
    if by_seat:
        report["seats"] = [
            {"seat": seat, "metrics": own, "baselines": {bot: each[seat] for bot, (_, each) in baselines.items()}}
            for seat, own in enumerate(by_seat)
        ]
    return report


def _trained_prompt(card: PolicyCard | None, options: dict[str, Any]) -> str | None:
    """The run's system prompt. The game's own text quotes its options, so it follows a change in them."""
    if card is None or (not card.custom_prompt and options != card.game_options):
        return None
    return card.system_prompt


def _seats(game: TextGame, request: Request) -> np.ndarray:
    players = game.rules.num_players
    if request.players not in (None, players):
        raise UsageError(f"This game is for exactly {players} players. Leave out --players.")
    game.check_seat(request.seat)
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
        trained = {key: getattr(policy.card, key) for key in ("decoding", "free_tokens", "thinking_tokens")}
    trained["decoding"] = request.decoding or trained["decoding"]
    if request.thinking_tokens is not None:
        trained["thinking_tokens"] = request.thinking_tokens
    return ModelPlayer(
        Speaker(game, policy.vocabulary, rivals_write=rivals_write, **trained), policy, request.temperature
    )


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
