"""What a game in plain Python provides."""

from collections.abc import Sequence
from typing import Protocol


class Environment(Protocol):
    """One game at a time. It may also have `system_prompt` and `close()`; and, for several players, `players` and
    `seat`, which is whose turn it is. A `ConnectionError` loses the game at hand, and nothing more."""

    def reset(self, seed: int) -> str:
        """Begin the game that goes with the seed, and return what the first to move reads."""

    def step(self, reply: str) -> tuple[str, float | Sequence[float], bool]:
        """What the next to move reads, the reward of this step (one for each seat, if several), and if it is over."""
