"""OpenSpiel's heads-up no-limit hold'em, with random legal moves. Its own C++ loop plays each whole hand."""

import itertools
from collections.abc import Iterator
from importlib.metadata import version

import pyspiel

NAME = f"OpenSpiel {version('open_spiel')}"
GAME = (
    "universal_poker(betting=nolimit,bettingAbstraction=fcpa,numPlayers=2,stack=1000 1000,blind=10 5,numRounds=4,"
    "firstPlayer=2 1 1 1,numSuits=4,numRanks=13,numHoleCards=2,numBoardCards=0 3 1 1)"
)
COUNTED = 2000  # hands, whose mean number of decisions stands for all, so that counting costs the peer nothing


def games(seed: int) -> Iterator[float]:
    game, seeds = pyspiel.load_game(GAME), itertools.count(seed << 24)
    bots = [pyspiel.make_uniform_random_bot(seat, next(seeds)) for seat in range(2)]

    def hand() -> pyspiel.State:
        pyspiel.evaluate_bots(state := game.new_initial_state(), bots, next(seeds))
        return state

    decisions = sum(move.player >= 0 for _ in range(COUNTED) for move in hand().full_history()) / COUNTED
    while True:
        hand()
        yield decisions
