"""What an evaluation is asked for."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from eval.counts import MOST_GAMES, USUAL_GAMES
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.policies.matchup import MatchupOptions
from jaxrl_games.runtime.errors import UsageError

ENOUGH = -1  # in place of a number of games: the usual number, or more if an interval needs more


@dataclass(frozen=True)
class Request(MatchupOptions):
    opponents: str | None = None
    seat: int | Literal["all"] | None = None
    episodes: int = ENOUGH
    seed: int = 0
    positions: int = 0
    data: Path | None = None
    save_episodes: Path | None = None
    baselines: bool = True
    keep_scores: bool = False  # whether the report also has each game's `scores` and deal, `dealt`, as arrays
    keep_details: bool = False  # whether it also has `details`: what an HTML report shows beside the figures

    def __post_init__(self) -> None:
        for name, count in {"episodes": self.episodes, "positions": self.positions}.items():
            if count > MOST_GAMES:
                raise UsageError(f"{name} must be at most {MOST_GAMES}, since all are held in memory, not {count}.")

    def counted(self, needed: int = 0) -> Self:
        """With a number of games. If the user gave none, it is at least the `needed` that an interval takes."""
        return replace(self, episodes=max(USUAL_GAMES, needed)) if self.episodes == ENOUGH else self


def for_every_seat(game: TextGame, episodes: int) -> int:
    """So many games or a few more: equally many in each seat, since seats differ, and at least two."""
    return max(math.ceil(episodes / game.seats), 2) * game.seats
