"""The games' speed at several batch sizes, and beside the fastest other engine of each."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from importlib import metadata, util
from typing import Any, NamedTuple

from eval.bench import rounds
from eval.bench.rounds import Side
from jaxrl_games.runtime.errors import UsageError

ROUND_SECONDS = 0.5  # at least
COPIES = min(rounds.CORES, 8)  # of each side on a CPU, a core and a whole batch each; more would take too much memory


class Contest(NamedTuple):
    """Both sides deal whole games and play them to the end. Only the steps of unfinished games count."""

    steps: str
    bot: str = ""  # the game's usual one
    options: dict[str, Any] = {}  # noqa: RUF012 (never changed)
    moves: tuple[int, ...] = ()  # in place of a bot: evenly among those of these moves that are legal
    period: int = 0  # steps between deals into finished lanes; 0 is the most that a game lasts
    length: float = 0  # about the mean number of steps in a game, likewise. A wrong one only wastes time.
    batches: tuple[int, ...] = (4, 64, 1024, 16384)
    peer: str = ""
    packages: tuple[str, ...] = ()
    environment: str = ".venv-peers"
    batched: bool = False


CONTESTS = {
    "boardroom": Contest("turns", peer="plain_boardroom"),
    "hanabi": Contest(
        "moves",
        "random",
        period=1,
        length=13,
        peer="jaxmarl_hanabi",
        packages=("jaxmarl",),
        environment=".venv-jaxmarl",
        batched=True,
    ),
    # Fold, check, call, a raise of the pot and all in: OpenSpiel's "fcpa".
    "poker": Contest(
        "decisions", moves=(0, 1, 2, 5, 7), period=1, length=2.8, peer="spiel_poker", packages=("pyspiel",)
    ),
    "diplomacy": Contest(
        "phases",
        "random",
        {"press": False},
        period=1,
        length=8,  # far less, so that no lane waits: its deals are cheap, and its steps are not
        batches=(1, 16, 64),
        peer="package_diplomacy",
        packages=("diplomacy",),
    ),
}


def measure(
    names: Sequence[str], batches: Sequence[int], platform: str, repeats: int, pythons: Sequence[str]
) -> Iterator[dict[str, Any]]:
    """Without `batches`, each game has its own. A peer runs in the first of `pythons` that has it."""
    contests = {name: CONTESTS.get(name, Contest("steps")) for name in (CONTESTS if "all" in names else names)}
    found = {name: _python(contest, pythons) for name, contest in contests.items()}
    for name, contest in contests.items():
        for batch in batches or contest.batches:
            yield _row(name, contest, batch, platform, repeats, found[name])


def _python(contest: Contest, pythons: Sequence[str]) -> str | None:
    if not pythons:
        return None
    if not contest.peer:
        raise UsageError(f"Only {', '.join(CONTESTS)} have a peer. Leave out --peers.")
    for python in pythons[:-1]:
        with suppress(UsageError):
            rounds.check_python(python, contest.packages, contest.environment)
            return python
    rounds.check_python(pythons[-1], contest.packages, contest.environment)
    return pythons[-1]


def _row(name: str, contest: Contest, batch: int, platform: str, repeats: int, python: str | None) -> dict[str, Any]:
    job = {"game": name, "batch": batch, "platform": platform, "seconds": ROUND_SECONDS, **contest._asdict()}
    copies = COPIES if _is_cpu(platform) else 1  # XLA leaves other cores idle on arrays as small as a game's
    with ExitStack() as stack:
        sides = [stack.enter_context(Side("eval.bench.playing", job, copies=copies))]
        if python:
            sides += [stack.enter_context(Side(contest.peer, job, python, copies if contest.batched else COPIES))]
        rounds.in_turn(sides, repeats)
    ours, *peer = sides
    title, unit = f"{name} {contest.steps}, batch {batch}", f"{contest.steps}/s"
    found = rounds.row(title, unit, ours.figures(), ours.rounds[0]["compile_seconds"])
    found |= {"game": name, "batch": batch, "copies": copies}
    found |= {"peer_batched": contest.batched} if peer else {}
    return rounds.beside(found, peer[0].rounds[0]["name"], peer[0].figures()) if peer else found


def _is_cpu(platform: str) -> bool:
    """Judged without starting JAX, which would take the accelerator's memory."""
    has_plugin = metadata.entry_points(group="jax_plugins") or util.find_spec("libtpu")
    return platform == "cpu" or (platform == "auto" and not has_plugin)
