"""Evaluating a model or an endpoint on a game that is not in JAX. Such a game has no bots, and so no baselines."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from itertools import compress

import jax
import numpy as np

from eval.recordings import save_episodes
from eval.report import details
from eval.request import Request
from eval.schema import Report
from eval.statistics import estimate
from jaxrl_games.games.external.driver import Driver, Episode, Question
from jaxrl_games.games.external.environment import ExternalGame, ExternalSpec
from jaxrl_games.games.protocol import check_seat
from jaxrl_games.generation.data_parallel import rows_that_fit
from jaxrl_games.policies import endpoints
from jaxrl_games.policies.chat_generator import ChatGenerator
from jaxrl_games.policies.loader import load_model_policy
from jaxrl_games.policies.matchup import trained_setting
from jaxrl_games.runtime import distributed, plugins, progress_bar, seeds
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.runtime.policy_names import BotPolicy, EndpointPolicy, parse_policy

ROWS, TEMPERATURE = 16, 0.7
Player = Callable[[int, Mapping[int, Question]], dict[int, str]]
"""(the number of a batch's first game, its questions by row) -> the replies."""


def configured(spec: ExternalSpec, request: Request) -> tuple[ExternalGame, dict[str, object]]:
    trained = trained_setting(request.policy, spec.name)
    options = (trained.game_options if trained else {}) | request.game_options
    options |= {} if request.players is None else {"players": request.players}
    prompt = request.system_prompt or (trained.system_prompt if trained else None)
    return spec.configure(options, prompt), options


def evaluate(spec: ExternalSpec, request: Request) -> Report:
    name = spec.name
    if request.positions or request.data or request.decoding == "form" or not request.episodes:
        raise UsageError(f"{name} is not in JAX, so it has no forms or single positions. Play --episodes of it.")
    (game, options), rivals, seat = configured(spec, request), request.opponents or "self", request.seat or 0
    check_seat(seat, game.players)
    distributed.check_alone(name)
    count, rows = request.episodes, min(request.episodes, ROWS)
    temperature = TEMPERATURE if request.temperature is None else request.temperature
    player = _player(request.policy, game, request, temperature, rows)
    others = player if rivals == "self" else _player(rivals, game, request, temperature, rows)
    seats = np.arange(count) % game.players if seat == "all" else np.full(count, seat)
    numbers = seeds.numbers(seeds.stream(request.seed, "evaluation"), count).tolist()
    episodes: list[Episode] = []

    def answer(questions: Mapping[int, Question]) -> dict[int, str]:
        first = len(episodes)
        mine = {row: each for row, each in questions.items() if others is player or each.seat == seats[first + row]}
        theirs = {row: each for row, each in questions.items() if row not in mine}
        return {**(player(first, mine) if mine else {}), **(others(first, theirs) if theirs else {})}

    with closing(Driver(game)) as driver, progress_bar.progress("Playing", count) as advance:
        for first in range(0, count, rows):
            episodes += driver.play(numbers[first : first + rows], answer)
            advance(len(episodes) - first)
    earned = (sum(turn.rewards[at] for turn in episode.turns) for episode, at in zip(episodes, seats, strict=True))
    kept = np.array([not episode.lost for episode in episodes])
    rewards = np.where(kept, np.fromiter(earned, float), np.nan)
    if request.save_episodes:
        save_episodes(request.save_episodes, _episodes(request, game, episodes, seats, rewards))
    report: Report = {"game": name, "game_options": options, "policy": request.policy}
    report |= {"seat": seat, "seed": request.seed}
    report |= {"opponents": rivals if game.players > 1 else "nobody", "players": game.players}
    report |= {"episodes": int(kept.sum()), "deals": int(kept.sum()), "lost_episodes": int((~kept).sum())}
    report |= {"temperature": temperature, "decoding": "free", "baselines": {}, "rates": ["games_cut_off"]}
    report |= {"lowest_reward": float(rewards[kept].min()), "highest_reward": float(rewards[kept].max())}
    cut_off = np.array([episode.cut_off for episode in episodes])[kept]
    report["metrics"] = {"reward": estimate(rewards), "games_cut_off": estimate(cut_off)}
    if seat == "all" and game.players > 1:
        report["seats"] = [
            {"seat": at, "metrics": {"reward": estimate(rewards[seats == at], games=count)}, "baselines": {}}
            for at in np.unique(seats[kept]).tolist()
        ]
    if request.keep_details:
        ended = list(compress(episodes, kept)), seats[kept], rewards[kept]
        report["details"] = details.of_episodes(*ended, game.system_prompt)
    if request.keep_scores:
        report |= {"scores": {"reward": rewards}, "dealt": np.arange(count)}
    return report


def _player(name: str, game: ExternalGame, request: Request, temperature: float, rows: int) -> Player:
    policy = parse_policy(name)
    if isinstance(policy, BotPolicy):
        raise UsageError(f"{game.name} is not in JAX, and has no bots. Give a model or an endpoint.")
    if isinstance(policy, EndpointPolicy):
        client = endpoints.Client(policy, request.limits, temperature, None)

        def asked(first: int, questions: Mapping[int, Question]) -> dict[int, str]:
            written = client.complete([question.chat for question in questions.values()])
            return {row: each.text for row, each in zip(questions, written, strict=True)}

        return asked
    model = load_model_policy(name, [game.name])
    free_tokens, thinking_tokens = request.budgets(trained_setting(name, game.name))
    generator = ChatGenerator(game, model.vocabulary, free_tokens, thinking_tokens)
    generator.check_fits(model.backbone.config)
    tokens = generator.room + generator.automaton.tables.longest
    generator.bound_memory(generator.micro_batch, rows_that_fit(model.backbone, tokens))
    stream = jax.random.fold_in(seeds.stream(request.seed, "evaluation"), 2**31)
    last = None

    def sampled(first: int, questions: Mapping[int, Question]) -> dict[int, str]:
        nonlocal last
        keys = jax.vmap(jax.random.fold_in, (None, 0))(stream, first + np.arange(rows))
        last = generator.answer((model.backbone, model.adapter), questions, keys, temperature, last)
        return last.replies

    return sampled


def _episodes(
    request: Request, game: ExternalGame, episodes: list[Episode], seats: np.ndarray, rewards: np.ndarray
) -> Iterator[dict[str, object]]:
    for number in np.flatnonzero(~np.isnan(rewards)).tolist():
        turns = [turn._asdict() | {"rewards": turn.rewards.tolist()} for turn in episodes[number].turns]
        about = {"game": plugins.label(game.name), "policy": request.policy, "seed": request.seed, "episode": number}
        about |= {"seat": int(seats[number]), "system_prompt": game.system_prompt, "reward": float(rewards[number])}
        yield about | {"turns": turns}
