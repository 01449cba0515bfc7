"""The `diplomacy` package, with a random legal order for every unit. It is run as a program, and never shipped."""

import random
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

LAST_YEAR = 1910


def run(job: dict[str, Any], report: Callable[[dict[str, Any]], None]) -> None:
    from diplomacy import Game

    rng = random.Random(job["copy"])
    while True:
        started, phases = time.perf_counter(), 0
        while (seconds := time.perf_counter() - started) < job["seconds"]:
            game = Game(rules=["NO_PRESS", "NO_CHECK", "POWER_CHOICE"])  # the orders are legal, so it need not check
            while not game.is_game_done and int(game.get_current_phase()[1:5]) <= LAST_YEAR:
                possible = game.get_all_possible_orders()
                for power, places in game.get_orderable_locations().items():
                    game.set_orders(power, [rng.choice(possible[place]) for place in places if possible[place]])
                game.process()
                phases += 1
        report({"name": f"diplomacy {version('diplomacy')}", "count": phases, "seconds": seconds})
