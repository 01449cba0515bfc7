"""The games' speed at several batch sizes, and beside the fastest other engine of each."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

from eval.bench import rounds
from eval.bench.rounds import Side
from jaxrl_games.errors import UsageError

BATCHES = (64, 1024, 16384)
ROUND_SECONDS = 1.0  # at least


class Contest(NamedTuple):
    """Both sides deal whole games and play them to the end. Only the steps of unfinished games count."""

    steps: str
    bot: str = ""  # the game's usual one
    options: dict[str, Any] = {}  # noqa: RUF012 (never changed)
    moves: tuple[int, ...] = ()  # in place of a bot: evenly among those of these moves that are legal
    peer: str = ""
    packages: tuple[str, ...] = ()
    environment: str = ".venv-peers"
    batched: bool = False


CONTESTS = {
    "boardroom": Contest("turns", peer="plain_boardroom"),
    "hanabi": Contest(
        "moves", "random", peer="jaxmarl_hanabi", packages=("jaxmarl",), environment=".venv-jaxmarl", batched=True
    ),
    # Fold, check, call, a raise of the pot and all in: OpenSpiel's "fcpa".
    "poker": Contest("decisions", moves=(0, 1, 2, 5, 7), peer="spiel_poker", packages=("pyspiel",)),
    "diplomacy": Contest("phases", "random", {"press": False}, peer="package_diplomacy", packages=("diplomacy",)),
}


def measure(name: str, batches: list[int], platform: str, repeats: int, python: str | None) -> Iterator[dict[str, Any]]:
    contest = CONTESTS.get(name, Contest("steps"))
    if python and not contest.peer:
        raise UsageError(f"Only {', '.join(CONTESTS)} have a peer. Leave out --peers.")
    if python:
        rounds.check_python(python, contest.packages, contest.environment)
    for batch in batches:
        job = {"game": name, "batch": batch, "platform": platform, "seconds": ROUND_SECONDS, **contest._asdict()}
        with ExitStack() as stack:
            sides = [stack.enter_context(Side("eval.bench.playing", job))]
            if python:
                sides += [stack.enter_context(Side(contest.peer, job, python, 1 if contest.batched else rounds.CORES))]
            rounds.in_turn(sides, repeats)
        ours, *peer = sides
        title, unit = f"{name} {contest.steps}, batch {batch}", f"{contest.steps}/s"
        found = rounds.row(title, unit, ours.figures(), ours.rounds[0]["compile_seconds"]) | {"batch": batch}
        yield rounds.beside(found, peer[0].rounds[0]["name"], peer[0].figures()) if peer else found
