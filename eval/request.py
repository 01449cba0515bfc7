"""What an evaluation is asked for."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from jaxrl_games.games.protocol import TextGame
from jaxrl_games.policies.matchup import MatchupOptions


@dataclass(frozen=True)
class Request(MatchupOptions):
    opponents: str | None = None
    seat: int | Literal["all"] | None = None
    episodes: int = 100
    seed: int = 0
    positions: int = 0
    data: Path | None = None
    save_episodes: Path | None = None
    baselines: bool = True
    keep_scores: bool = False  # whether the report also has each game's `scores` and deal, `dealt`, as arrays
    keep_details: bool = False  # whether it also has `details`: what an HTML report shows beside the figures


def for_every_seat(game: TextGame, episodes: int) -> int:
    """So many games or a few more: equally many in each seat, since seats differ, and two, for an interval."""
    return max(math.ceil(episodes / game.seats), 2) * game.seats
