"""The `diplomacy` package, with a random legal order for every unit. It is run as a program, and never shipped."""

import random
from collections.abc import Iterator
from importlib.metadata import version

from diplomacy import Game

NAME = f"diplomacy {version('diplomacy')}"
LAST_YEAR = 1910


def games(seed: int) -> Iterator[int]:
    rng = random.Random(seed)
    while True:
        game = Game(rules=["NO_PRESS", "NO_CHECK", "POWER_CHOICE"])  # the orders are legal, so it need not check
        phases = 0
        while not game.is_game_done and int(game.get_current_phase()[1:5]) <= LAST_YEAR:
            possible = game.get_all_possible_orders()
            for power, places in game.get_orderable_locations().items():
                game.set_orders(power, [rng.choice(possible[place]) for place in places if possible[place]])
            game.process()
            phases += 1
        yield phases
