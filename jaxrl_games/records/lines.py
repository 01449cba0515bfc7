"""A file of records as a stream of lines, so that its size does not matter."""

from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from jaxrl_games.records.protocol import BadRecord
from models.textfiles import NOT_UTF8

MOST_CHARACTERS = 100_000_000  # of a line, or of a file that is one JSON value


def of(stream: TextIO) -> Iterator[str]:
    """Files that were joined into one may each have kept a byte order mark."""
    for number, line in enumerate(iter(lambda: stream.readline(MOST_CHARACTERS + 1), ""), 1):
        if len(line) > MOST_CHARACTERS:  # and it may never end
            limit = f"the limit of {MOST_CHARACTERS:,} characters"
            raise BadRecord("invalid", f"line {number} is over {limit}, so the rest of the file is not read")
        if number == 1 and "\0" in line:  # no text at all, so one error is better than one for each line
            raise BadRecord("invalid", f"{Path(stream.name).name} is {NOT_UTF8}")
        yield line.removeprefix("\ufeff")
