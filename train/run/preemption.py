"""When a run saves between validations: every few minutes, and when it is told to stop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from jaxrl_games.runtime import cli, distributed

SAVE_MINUTES = 3.0
SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Watch:
    """A step's results do not depend on when it is saved, so neither the clock nor a signal changes the run."""

    def __init__(self, minutes: float = SAVE_MINUTES) -> None:
        self._seconds = minutes * 60
        self._saved = time.monotonic()
        self._signal = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Let a signal wait for the end of the step. A second one acts at once."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        earlier = {number: signal.getsignal(number) for number in SIGNALS}

        def restore() -> None:
            for number, handler in earlier.items():
                signal.signal(number, handler)

        def note(number: int, _: object) -> None:
            self._signal = number
            restore()
            cli.log("Saving when this step ends. Interrupt again to stop at once.")

        for number in SIGNALS:
            if earlier[number] != signal.SIG_IGN:
                signal.signal(number, note)
        try:
            yield
        finally:
            restore()

    def poll(self) -> tuple[bool, int]:
        """Whether to save now, and the signal to stop for, or 0. Every process must ask, and gets the same answer."""
        overdue, stop = distributed.highest([time.monotonic() - self._saved >= self._seconds, self._signal])
        return bool(overdue or stop), stop

    def saved(self) -> None:
        self._saved = time.monotonic()
