"""OpenSpiel's heads-up no-limit hold'em, with random legal moves. Its own C++ loop plays each whole hand."""

import itertools
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

GAME = (
    "universal_poker(betting=nolimit,bettingAbstraction=fcpa,numPlayers=2,stack=1000 1000,blind=10 5,numRounds=4,"
    "firstPlayer=2 1 1 1,numSuits=4,numRanks=13,numHoleCards=2,numBoardCards=0 3 1 1)"
)
COUNTED = 2000  # hands, whose mean number of decisions stands for all, so that counting costs the peer nothing


def run(job: dict[str, Any], report: Callable[[dict[str, Any]], None]) -> None:
    import pyspiel

    game, seeds = pyspiel.load_game(GAME), itertools.count(job["copy"] << 24)
    bots = [pyspiel.make_uniform_random_bot(seat, next(seeds)) for seat in range(2)]

    def hand() -> Any:
        pyspiel.evaluate_bots(state := game.new_initial_state(), bots, next(seeds))
        return state

    decisions = sum(move.player >= 0 for _ in range(COUNTED) for move in hand().full_history()) / COUNTED
    while True:
        started, hands = time.perf_counter(), 0
        while (seconds := time.perf_counter() - started) < job["seconds"]:
            hand()
            hands += 1
        report({"name": f"OpenSpiel {version('open_spiel')}", "count": hands * decisions, "seconds": seconds})
