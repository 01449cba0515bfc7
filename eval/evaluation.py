"""A policy's results beside the scripted baselines, on the same games."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from envs_jax.protocol import Solvable
from eval import forecasts, positions
from eval.entrants import Request, Venue, for_every_seat
from eval.exploitability import GameTree
from eval.matches import PLAYER, Referee, Results
from eval.players import BotPlayer, ModelPlayer, Player
from eval.statistics import estimate, exact
from jaxrl_games import games, terminal
from jaxrl_games.data import feeds
from jaxrl_games.data.reading import DataSet
from jaxrl_games.errors import UsageError
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.policies import BotPolicy

SELF = "self"


def usual_opponents(game: TextGame) -> str:
    return SELF if game.rules.cooperative else f"bot:{game.rules.default_bot}"


def schedule(game: TextGame, seat: int | str, episodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each game's seat and deal. All the seats of a duplicate game take turns on the same deal."""
    if seat != "all":
        return np.full(episodes, seat, np.int32), np.arange(episodes)
    numbers, players = np.arange(for_every_seat(game, episodes)), game.rules.num_players
    return (numbers % players).astype(np.int32), numbers // players if game.rules.duplicate else numbers


def evaluate(request: Request) -> dict[str, Any]:
    venue = Venue.of(request, [request.policy])
    game, name, options = venue.game, venue.name, venue.options
    seat = request.seat if request.seat is not None else "all" if game.rules.duplicate else 0
    game.check_seat(seat)
    _check(game, name, request)
    rivals = request.opponents or usual_opponents(game)
    player, *others = venue.players([request.policy] + [rivals] * (rivals != SELF), meets_itself=rivals == SELF)

    report: dict[str, Any] = {"game": name, "game_options": options, "policy": request.policy, "opponents": rivals}
    report |= {"players": game.rules.num_players, "seat": seat, "episodes": 0, "seed": request.seed}
    if isinstance(player, ModelPlayer):
        report |= {"temperature": venue.temperature, "decoding": "free" if player.speaker.free else "form"}
        report |= {"step": player.policy.step} | ({"memory": request.memory} if game.remembers else {})
    if request.episodes:
        report |= _games(Referee(game, others[0] if others else None), player, name, request, seat)
    if request.positions:
        examiner, baselines = _examiner(name, json.dumps(options), request.data, request.positions, request.seed)
        with terminal.progress("Positions", examiner.count) as advance:
            metrics = _estimates(examiner.score(player, advance))
        source = str(request.data or f"bot:{game.rules.default_bot}")
        report["positions"] = {"count": examiner.count, "source": source, "metrics": metrics, "baselines": baselines}
    return report


def _check(game: TextGame, name: str, request: Request) -> None:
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


def _games(referee: Referee, player: Player, name: str, request: Request, seat: int | str) -> dict[str, Any]:
    game, (seats, deals) = referee.game, schedule(referee.game, seat, request.episodes)
    with terminal.progress("Playing", len(seats)) as advance:
        results = referee.play(player, seats, request.seed, deals, advance, request.save_episodes is not None)
    if request.save_episodes:
        _save(request.save_episodes, name, request, game, results)
    bots = {f"bot:{bot}": BotPlayer(game, BotPolicy(f"bot:{bot}")) for bot in game.rules.bots}
    with terminal.progress("Baselines", len(seats) * len(bots)) as advance:
        played = {bot: referee.play(each, seats, request.seed, deals, advance) for bot, each in bots.items()}

    metrics, rewards = _metrics(results), results.scores["reward"]
    report: dict[str, Any] = {"episodes": len(seats), "deals": len(set(deals)), "metrics": metrics}
    report["rates"] = [name for name, values in results.scores.items() if values.dtype == bool]
    report |= {"lowest_reward": float(rewards.min()), "highest_reward": float(rewards.max())}
    report["baselines"] = {bot: _metrics(each) for bot, each in played.items()}
    if isinstance(game.rules, Solvable):
        tree = GameTree(game.rules)
        for row, each in zip([metrics, *report["baselines"].values()], [player, *bots.values()], strict=True):
            if (strategy := tree.strategy(game, each)) is not None:
                row["exploitability"] = exact(tree.exploitability(strategy))
    if isinstance(player, ModelPlayer) and len(results.valid):
        judged = {who: _estimates(terms, deals) for who, terms in results.judged.items() if terms}
        metrics |= judged.pop(PLAYER, {})
        report |= {"reply_baselines": judged} if judged else {}
        summaries = {what: forecasts.summary(made, results.dealt) for what, made in results.forecasts.items()}
        report |= {"forecasts": kept} if (kept := {what: each for what, each in summaries.items() if each}) else {}
        if player.speaker.prompter.thinking:
            metrics["thinking_cut_off"] = estimate(results.cut_off)
        metrics["valid_replies"] = estimate(results.valid)
    if seat == "all":
        report["seats"] = [
            {"seat": at, "metrics": _metrics(results, at), "baselines": {b: _metrics(r, at) for b, r in played.items()}}
            for at in range(game.rules.num_players)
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


def _estimates(scores: dict[str, np.ndarray], deals: np.ndarray | None = None) -> dict[str, Any]:
    return {name: estimate(values, deals) for name, values in scores.items() if not np.isnan(values).all()}


def _metrics(results: Results, seat: int | None = None) -> dict[str, Any]:
    chosen = slice(None) if seat is None else results.seats == seat
    return _estimates({name: values[chosen] for name, values in results.scores.items()}, results.deals[chosen])


def _save(path: Path, name: str, request: Request, game: TextGame, results: Results) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        for number, turns in enumerate(results.turns):
            episode = {"game": name, "policy": request.policy, "seed": request.seed, "episode": number}
            episode |= {"deal": int(results.deals[number]), "seat": int(results.seats[number])}
            episode |= {"system_prompt": game.system_prompt}
            episode |= {key: values[number].item() for key, values in results.scores.items()}
            file.write(json.dumps(episode | {"turns": turns}) + "\n")
