class UsageError(ValueError):
    """A user's mistake. The message names the cause and the cure in one or two lines."""


class Failure(Exception):
    """The command was right, and something outside it failed. It gets a short error too, and exit status 1."""
