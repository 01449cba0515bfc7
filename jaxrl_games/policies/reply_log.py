"""What became of one player's replies in games that are not in JAX."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxrl_games.games.external.driver import Episode, Question
from jaxrl_games.policies.failed_replies import Cause, Tally, Written


class Replies(NamedTuple):
    """To a batch of questions."""

    written: dict[int, Written]  # by row, without their thinking
    shortened: int  # prompts that did not fit


class ReplyLog:
    def __init__(self) -> None:
        self.causes: dict[tuple[int, int], Cause] = {}  # by the numbers of the game, and of the reply in it
        self.shortened = 0

    @property
    def tally(self) -> Tally:
        return Counter(self.causes.values())

    def noted(self, questions: Mapping[int, Question], replies: Replies, first_game: int = 0) -> dict[int, str]:
        """The texts, for the driver."""
        self.shortened += replies.shortened
        for row, each in replies.written.items():
            self.causes[first_game + row, questions[row].number] = each.cause
        return {row: each.text for row, each in replies.written.items()}

    def add_verdicts(self, episodes: Sequence[Episode]) -> None:
        """Only the game knows whether a reply was legal."""
        for game, episode in enumerate(episodes):
            for number, turn in enumerate(episode.turns):
                if not turn.valid and self.causes.get((game, number)) == Cause.NONE:
                    self.causes[game, number] = Cause.ILLEGAL
