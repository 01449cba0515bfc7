"""Play every policy against every other, from each seat and on the same deals, and rate them."""

import json
from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from eval import stored, tables
from eval.counts import MOST_GAMES
from eval.statistics import UNKNOWN, Bounds, estimate
from jaxrl_games.policies import failed_replies
from jaxrl_games.runtime import cli, platforms, plugins
from jaxrl_games.runtime.errors import UsageError

if TYPE_CHECKING:
    from eval.request import Request

EPISODES = "games for each pair (default: 100, or more if an interval needs them)"


def tournament(names: Sequence[str], request: "Request") -> dict[str, object]:
    """Each ordered pair of policies plays every deal from every seat."""
    from eval import bounds
    from eval.matches import Referee
    from eval.request import for_every_seat
    from jaxrl_games.policies.matchup import Matchup
    from jaxrl_games.runtime import progress_bar

    if len(names) < 2 or len(set(names)) < len(names):
        raise UsageError("A tournament needs two or more different policies.")
    matchup = Matchup.of(request, names)
    players, seats_in_all = matchup.players(names), matchup.game.seats
    known = bounds.of_game(matchup.game).get("reward", UNKNOWN)
    request = request.counted(known.fewest_deals * seats_in_all)
    deals, seats = np.divmod(np.arange(for_every_seat(matchup.game, request.episodes)), seats_in_all)
    rewards = np.zeros((len(names), len(names), len(seats)))
    with progress_bar.progress("Playing", rewards.size) as advance:
        for (row, (player, _)), (column, (_, others)) in product(enumerate(players), repeat=2):
            results = Referee(player.game, others).play(player, seats.astype(np.int32), request.seed, deals, advance)
            if results.failure:
                raise results.failure
            rewards[row, column] = results.scores["reward"]
    report = {"game": matchup.name, "game_options": matchup.options, "players": seats_in_all}
    report |= {"episodes": len(seats), "seed": request.seed, "temperature": matchup.temperature}
    # A policy has two players where the sides of a game differ.
    tallies = {
        name: own.tally if own.tally is other.tally else own.tally + other.tally
        for name, (own, other) in zip(names, players, strict=True)
    }
    counts = failed_replies.summaries(tallies)
    for warning in tables.silences(counts):
        cli.log(f"warning: {warning}")
    return report | {"intervals": stored.METHOD, "failed_replies": counts} | standings(names, rewards, deals, known)


def standings(names: Sequence[str], rewards: np.ndarray, deals: np.ndarray, known: Bounds) -> dict[str, object]:
    """From `rewards[row, column, game]`: what the row's policy earned when the column's held all the other seats.

    A rating is a row's mean, less the mean of all the rows.
    """
    ratings = rewards.mean(1) - rewards.mean((0, 1))
    furthest = (known.high - known.low) * (1 - 1 / len(names))  # a row is part of the mean that it is set against
    of_rating = Bounds(-furthest, furthest, known.swing)
    cells = [{name: estimate(cell, deals, known) for name, cell in zip(names, row, strict=True)} for row in rewards]
    return {
        "cross_play": dict(zip(names, cells, strict=True)),
        "ratings": {name: estimate(row, deals, of_rating) for name, row in zip(names, ratings, strict=True)},
    }


@cli.command
def main() -> None:
    parser = cli.Parser("python -m eval.tournament", __doc__)
    add = parser.add_argument
    add("policies", nargs="+", metavar="POLICY", help="as for python -m eval")
    add("--game", type=plugins.named, help="default: the game of the first policy that was trained on one")
    add("--players", type=int, metavar="N", help="the number of seats")
    add("--episodes", type=cli.ranged(int, 1, MOST_GAMES), metavar="N", help=EPISODES)
    add("--seed", type=cli.ranged(int, 0, cli.MOST_SEED), metavar="N", help="default: 0")
    add("--temperature", type=cli.ranged(float, 0), metavar="T", help="0 is greedy (default: the game's)")
    add("--game-options", type=cli.pair, nargs="+", action="extend", metavar="KEY=VALUE", help="default: as trained")
    add("--json", action="store_true", help="print one JSON object")
    parser.add_devices()
    flags = {key: value for key, value in vars(parser.parse_args()).items() if value is not None}
    as_json, names = flags.pop("json"), flags.pop("policies")
    flags["game_options"] = dict(flags.get("game_options", []))
    platforms.start_from(flags)
    from eval.request import Request

    report = tournament(names, Request(names[0], **flags))
    print(json.dumps(report) if as_json else cli.printable(tables.tournament(report)))


if __name__ == "__main__":
    main()
