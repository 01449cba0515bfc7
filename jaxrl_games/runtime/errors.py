class UsageError(ValueError):
    """A user's mistake. The message names the cause and the cure in one or two lines."""
