"""The intervals cover in every game. Every pair of bots plays a pool of deals once, and samples are drawn from it."""

from itertools import product

import numpy as np
import pytest

import jaxrl_games
from eval import bounds, evaluation, statistics, tournament
from eval.request import for_every_seat
from tests.eval.coverage import PROMISED, SIZES, coverage
from tests.eval.pools import play_pools

SEED = 2718
DEALS = {"kuhn": 4096, "haggle": 4096, "arbitrage": 2048, "hanabi": 1024, "boardroom": 2048, "poker": 2048}
DEALS |= {"diplomacy": 128}
OPTIONS = {"diplomacy": {"press": False}}  # bots send no messages


def seatings(game):
    """The default, and all the seats where they differ."""
    if game.rules.duplicate:
        return ["all"]
    return [0] if game.seats == 1 or game.rules.cooperative else [0, "all"]


def of_evaluations(game, pools, games, rng):
    """Each result of each pair, and its difference from that of the next policy, as eval, compare and probes give."""
    known = bounds.of_game(game)
    policies = list(dict.fromkeys(policy for policy, _ in pools))
    found = {}
    for (policy, opponent), seat in product(pools, seatings(game)):
        own = pools[policy, opponent]
        rival = pools[policies[policies.index(policy) - 1], opponent]
        seats, deals = evaluation.schedule(game, seat, games)
        columns = np.unique(seats)
        truths = {}
        for name, values in own.items():
            for kind, pool in [("mean", values), ("lead", values.astype(float) - rival[name])]:
                if not np.isnan(pool).all():
                    truths[kind, name] = np.nanmean(pool[:, columns], dtype=float)

        def draw(wanted, own=own, rival=rival, seats=seats, deals=deals):
            at = rng.integers(len(own["reward"]), size=deals.max() + 1)[deals], seats
            made = {}
            for kind, name in sorted(wanted):
                values = own[name][at]
                limits = statistics.bounds_of(name, values, known)
                if kind == "mean":
                    made[kind, name] = statistics.estimate(values, deals, limits)
                else:
                    made[kind, name] = statistics.paired(values, rival[name][at], deals, limits)
            return made

        found |= {(policy, opponent, seat, *key): each for key, each in coverage(draw, truths).items()}
    return found


def of_tournament(game, pools, games, rng):
    names = list(dict.fromkeys(policy for policy, _ in pools))
    if len(pools) < len(names) ** 2:  # the far side of a one-sided game is the same whichever bot plays it
        pools = {(row, column): scores for (row, _), scores in pools.items() for column in names}
    rewards = np.array([[pools[row, column]["reward"] for column in names] for row in names], float)
    table = rewards.mean((2, 3))
    truths = {("cell", names[row], names[column]): value for (row, column), value in np.ndenumerate(table)}
    truths |= {("rating", name): row.mean() - table.mean() for name, row in zip(names, table, strict=True)}
    deals, seats = np.divmod(np.arange(for_every_seat(game, games)), game.seats)
    known = bounds.of_game(game)["reward"]

    def draw(wanted):
        sample = rewards[:, :, rng.integers(rewards.shape[2], size=deals.max() + 1)[deals], seats]
        made = tournament.standings(names, sample, deals, known)
        cells = {("cell", row, column): made["cross_play"][row][column] for row, column in product(names, names)}
        shown = cells | {("rating", name): made["ratings"][name] for name in names}
        return {key: shown[key] for key in wanted}

    return coverage(draw, truths)


def students_width(game, pool, seat, games, rng):
    """The median width of Student's interval, or None where it does not cover."""
    if seat != "all":
        units = pool[:, seat]
    elif game.rules.duplicate:
        units, games = pool.mean(1), games // game.seats
    else:
        units = pool.ravel()
    samples = rng.choice(units.astype(float), (1000, games))
    margins = 1.96 * samples.std(1, ddof=1) / np.sqrt(games)
    covered = np.mean(abs(samples.mean(1) - units.mean()) < margins)
    return 2 * np.median(margins) if covered >= PROMISED and units.std() > 1e-5 else None


def check(name, game, pools, seed):
    known = bounds.of_game(game)
    for scores in pools.values():
        for result, values in scores.items():
            limits = statistics.bounds_of(result, values, known)
            assert limits != statistics.UNKNOWN and limits.hold(values[~np.isnan(values)]), result
    rng = np.random.default_rng(seed)
    lowest = {}
    for games in SIZES:
        found = of_evaluations(game, pools, games, rng) | of_tournament(game, pools, games, rng)
        worst = min(found, key=lambda key: found[key].share)
        lowest[games] = found[worst].share
        print(f"{name}, {games} games, {len(found)} intervals: {lowest[games]:.1%} of {found[worst].shown}, {worst}")
    ratios = []
    for policy, opponent, seat, *what in (key for key in found if key[-2:] == ("mean", "reward")):
        if usual := students_width(game, pools[policy, opponent]["reward"], seat, games, rng):
            ratios.append(found[policy, opponent, seat, *what].width / usual)
    widening = np.median(ratios)
    print(
        f"{name}, {games} games: a reward's interval over Student's, where that covers: {np.round(sorted(ratios), 2)}"
    )
    assert min(lowest.values()) >= PROMISED and widening < 1.5


@pytest.mark.long
@pytest.mark.parametrize("name", DEALS)
def test_every_interval_of_every_pair_of_bots_covers(name):
    game = jaxrl_games.make(name, **OPTIONS.get(name, {}))
    check(name, game, play_pools(game.rules, DEALS[name], SEED), SEED)
