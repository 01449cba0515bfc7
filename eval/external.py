"""Evaluating a model or an endpoint on a game that is not in JAX. Such a game has no bots, and so no baselines."""

import json
from collections.abc import Callable, Mapping
from contextlib import closing
from itertools import compress
from typing import Any

import jax
import numpy as np

from eval.report import details
from eval.request import Request
from eval.statistics import estimate
from jaxrl_games.games.external import environment
from jaxrl_games.games.external.driver import Answer, Driver, Episode, Question
from jaxrl_games.games.external.environment import ExternalGame
from jaxrl_games.games.protocol import check_seat
from jaxrl_games.generation.data_parallel import rows_that_fit
from jaxrl_games.policies import endpoints
from jaxrl_games.policies.chat_generator import ChatGenerator
from jaxrl_games.policies.loader import load_model_policy
from jaxrl_games.policies.matchup import trained_setting
from jaxrl_games.runtime import distributed, plugins, progress_bar, seeds
from jaxrl_games.runtime.errors import UsageError

ROWS, TEMPERATURE = 16, 0.7


def configured(name: str, request: Request) -> tuple[ExternalGame, dict[str, Any]]:
    trained = trained_setting(request.policy, name)
    options = (trained.game_options if trained else {}) | request.game_options
    options |= {} if request.players is None else {"players": request.players}
    prompt = request.system_prompt or (trained.system_prompt if trained else None)
    return environment.configure(name, options, prompt), options


def evaluate(name: str, request: Request) -> dict[str, Any]:
    if request.positions or request.data or request.decoding == "form" or not request.episodes:
        raise UsageError(f"{name} is not in JAX, so it has no forms or single positions. Play --episodes of it.")
    (outside, options), rivals, seat = configured(name, request), request.opponents or "self", request.seat or 0
    check_seat(seat, outside.players)
    distributed.check_alone(name)
    count, rows = request.episodes, min(request.episodes, ROWS)
    temperature = TEMPERATURE if request.temperature is None else request.temperature
    player = _player(request.policy, outside, request, temperature, rows)
    others = player if rivals == "self" else _player(rivals, outside, request, temperature, rows)
    seats = np.arange(count) % outside.players if seat == "all" else np.full(count, seat)
    numbers = seeds.numbers(seeds.stream(request.seed, "evaluation"), count).tolist()
    episodes: list[Episode] = []

    def answer(questions: Mapping[int, Question]) -> dict[int, str]:
        first = len(episodes)
        mine = {row: each for row, each in questions.items() if others is player or each.seat == seats[first + row]}
        theirs = {row: each for row, each in questions.items() if row not in mine}
        return {**(player(first)(mine) if mine else {}), **(others(first)(theirs) if theirs else {})}

    with closing(Driver(outside)) as driver, progress_bar.progress("Playing", count) as advance:
        for first in range(0, count, rows):
            episodes += driver.play(numbers[first : first + rows], answer)
            advance(len(episodes) - first)
    earned = (sum(turn.rewards[at] for turn in episode.turns) for episode, at in zip(episodes, seats, strict=True))
    kept = np.array([not episode.lost for episode in episodes])
    rewards = np.where(kept, np.fromiter(earned, float), np.nan)
    if request.save_episodes:
        _save(request, outside, episodes, seats, rewards)
    report: dict[str, Any] = {"game": name, "game_options": options, "policy": request.policy}
    report |= {"seat": seat, "seed": request.seed}
    report |= {"opponents": rivals if outside.players > 1 else "nobody", "players": outside.players}
    report |= {"episodes": int(kept.sum()), "deals": int(kept.sum()), "lost_episodes": int((~kept).sum())}
    report |= {"temperature": temperature, "decoding": "free", "baselines": {}, "rates": ["games_cut_off"]}
    report |= {"lowest_reward": float(rewards[kept].min()), "highest_reward": float(rewards[kept].max())}
    cut_off = np.array([episode.cut_off for episode in episodes])[kept]
    report["metrics"] = {"reward": estimate(rewards), "games_cut_off": estimate(cut_off)}
    if seat == "all" and outside.players > 1:
        report["seats"] = [
            {"seat": at, "metrics": {"reward": estimate(rewards[seats == at])}, "baselines": {}}
            for at in np.unique(seats[kept]).tolist()
        ]
    if request.keep_details:
        ended = list(compress(episodes, kept)), seats[kept], rewards[kept]
        report["details"] = details.of_episodes(*ended, outside.system_prompt)
    return report | ({"scores": {"reward": rewards}, "dealt": np.arange(count)} if request.keep_scores else {})


def _player(
    name: str, outside: ExternalGame, request: Request, temperature: float, rows: int
) -> Callable[[int], Answer]:
    """Given the number of a batch's first game, it answers that batch."""
    if name.startswith("bot:"):
        raise UsageError(f"{outside.name} is not in JAX, and has no bots. Give a model or an endpoint.")
    if name.startswith(endpoints.PREFIX):
        client = endpoints.Client(endpoints.EndpointPolicy.named(name), request.limits, temperature, None)

        def asked(questions: Mapping[int, Question]) -> dict[int, str]:
            written = client.complete([question.chat for question in questions.values()])
            return {row: each.text for row, each in zip(questions, written, strict=True)}

        return lambda first: asked
    policy, trained = load_model_policy(name, [outside.name]), trained_setting(name, outside.name)
    thinking = (
        request.thinking_tokens if request.thinking_tokens is not None else trained.thinking_tokens if trained else 0
    )
    free_tokens = request.free_tokens or (trained.free_tokens if trained else environment.FREE_TOKENS)
    writer = ChatGenerator(outside, policy.vocabulary, free_tokens, thinking)
    writer.check_fits(policy.backbone.config)
    writer = writer.sized(writer.micro_batch, rows_that_fit(policy.backbone, writer.room + free_tokens + thinking))
    stream, weights = (
        jax.random.fold_in(seeds.stream(request.seed, "evaluation"), 2**31),
        (policy.backbone, policy.adapter),
    )
    rules = None

    def sampled(first: int, questions: Mapping[int, Question]) -> dict[int, str]:
        nonlocal rules
        keys = jax.vmap(jax.random.fold_in, (None, 0))(stream, first + np.arange(rows))
        written, rules = writer.answer(weights, questions, keys, temperature, rules)
        return written.replies

    return lambda first: lambda questions: sampled(first, questions)


def _save(
    request: Request, outside: ExternalGame, episodes: list[Episode], seats: np.ndarray, rewards: np.ndarray
) -> None:
    path: Any = request.save_episodes
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        for number in np.flatnonzero(~np.isnan(rewards)).tolist():
            seat = int(seats[number])
            turns = [turn._asdict() | {"rewards": turn.rewards.tolist()} for turn in episodes[number].turns]
            about = {
                "game": plugins.label(outside.name),
                "policy": request.policy,
                "seed": request.seed,
                "episode": number,
            }
            about |= {"seat": seat, "system_prompt": outside.system_prompt, "reward": float(rewards[number])}
            file.write(json.dumps(about | {"turns": turns}) + "\n")
