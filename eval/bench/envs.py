"""The games' speed at several batch sizes, and beside the fastest other engine of each."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from importlib import metadata, util
from typing import NamedTuple

from eval.bench import rounds
from eval.bench.rounds import Peer, Side
from jaxrl_games.runtime.errors import UsageError

ROUND_SECONDS = 0.5  # at least
COPIES = min(rounds.CORES, 8)  # of each side on a CPU, a core and a whole batch each; more would take too much memory


class Contest(NamedTuple):
    """Both sides deal whole games and play them to the end. Only the steps of unfinished games count."""

    steps: str
    bot: str = ""  # the game's usual one
    options: dict[str, object] = {}  # noqa: RUF012 (never changed)
    moves: tuple[int, ...] = ()  # in place of a bot: evenly among those of these moves that are legal
    period: int = 0  # steps between deals into finished lanes; 0 is the most that a game lasts
    length: float = 0  # about the mean number of steps in a game, likewise. A wrong one only wastes time.
    batches: tuple[int, ...] = (4, 64, 1024, 16384)
    peer: Peer | None = None
    batched: bool = False  # whether the peer plays a batch at once


JAXMARL = Peer("jaxmarl_hanabi", ("jaxmarl",), ".venv-jaxmarl")
CONTESTS = {
    "boardroom": Contest("turns", peer=Peer("plain_boardroom")),
    "hanabi": Contest("moves", "random", period=1, length=13, peer=JAXMARL, batched=True),
    # Fold, check, call, a raise of the pot and all in: OpenSpiel's "fcpa".
    "poker": Contest("decisions", moves=(0, 1, 2, 5, 7), period=1, length=2.8, peer=Peer("spiel_poker", ("pyspiel",))),
    "diplomacy": Contest(
        "phases",
        "random",
        {"press": False},
        period=1,
        length=8,  # far less, so that no lane waits: its deals are cheap, and its steps are not
        batches=(1, 16, 64),
        peer=Peer("package_diplomacy", ("diplomacy",)),
    ),
}


def measure(
    names: Sequence[str], batches: Sequence[int], platform: str, repeats: int, pythons: Sequence[str]
) -> Iterator[rounds.Row]:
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
            contest.peer.check(python)
            return python
    contest.peer.check(pythons[-1])
    return pythons[-1]


def _row(name: str, contest: Contest, batch: int, platform: str, repeats: int, python: str | None) -> rounds.Row:
    job = {"game": name, "batch": batch, "platform": platform, "seconds": ROUND_SECONDS, **contest._asdict()}
    copies = COPIES if _is_cpu(platform) else 1  # XLA leaves other cores idle on arrays as small as a game's
    with ExitStack() as stack:
        sides = [stack.enter_context(Side("eval.bench.playing", job, copies=copies))]
        if python and contest.peer:
            peer_copies = copies if contest.batched else COPIES
            sides.append(stack.enter_context(Side(contest.peer.module, job, python, peer_copies)))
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
