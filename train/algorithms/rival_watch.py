"""A rival whose replies fail plays the game's default moves, and beating those teaches nothing."""

from collections import Counter

from jaxrl_games.policies import failed_replies
from jaxrl_games.policies.failed_replies import Summary, Tally
from jaxrl_games.runtime import cli
from jaxrl_games.runtime.errors import UsageError

# So many replies, in batches without one that names a move, stop the run. Fewer may be bad luck.
FROM_THE_START = 4
AFTER_A_GOOD_ONE = 16


def makes_no_moves(silence: Summary) -> UsageError:
    cures = failed_replies.cures([silence]) or ["See what it writes with `python -m eval --save-episodes`."]
    return UsageError(f"The rival makes no moves: {failed_replies.in_words(silence)}.\n{cures[0]}")


class RivalWatch:
    def __init__(self) -> None:
        self._silence: Tally = Counter()  # since the last batch in which it replied
        self._patience = FROM_THE_START
        self._warned = False

    def check(self, batch: Tally) -> None:
        """Call this before the batch is learnt from."""
        made = failed_replies.summary(batch)
        if failed_replies.never_replied(made):
            self._silence += batch
        elif made["replies"]:
            self._silence.clear()
            self._patience = AFTER_A_GOOD_ONE
        if self._silence.total() >= self._patience:
            raise makes_no_moves(failed_replies.summary(self._silence))
        if made["failed"] and not self._warned:
            self._warned = True
            cli.log(
                f"warning: of the rival, {failed_replies.in_words(made)}. The game then makes its default move. "
                "Each step's count is rival_failed_replies, in metrics.jsonl."
            )
