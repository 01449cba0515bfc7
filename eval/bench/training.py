"""A GRPO step, beside TRL on the same model, prompts and batch."""

import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from eval.bench import rounds
from eval.bench.rounds import Peer, Side
from jaxrl_games.runtime import cli
from jaxrl_games.runtime.errors import UsageError

SAME_STEP = {"decoding": "free", "free_tokens": 122, "groups": 2, "group_size": 8, "beta": 0.1, "lora_rank": 16}
"""A step that any trainer can take: every reply is freely sampled, and has exactly so many tokens."""
PEERS = {"trl": Peer("trl_step", ("trl", "peft"), ".venv-trl"), "tunix": Peer("tunix_step", ("tunix",), ".venv-tunix")}


class Request(NamedTuple):
    game: str
    flags: dict[str, object]  # recipe keys
    same_step: bool
    platform: str
    repeats: int
    python: str | None  # the peer's
    peer: str
    peer_rows: Sequence[int]
    hollow: bool  # leave out the model's own steps
    needs_peer: bool = True  # or else our own figures are given even if the peer is missing or fails


def measure(request: Request) -> Iterator[dict[str, object]]:
    if request.python and request.needs_peer:  # before anything is timed
        PEERS[request.peer].check(request.python)
    flags = (SAME_STEP | {"data": _usual_bot(request.game)} if request.same_step else {}) | request.flags
    job = {"game": request.game, "flags": flags, "platform": request.platform, "steps": request.repeats + 1}
    job |= {"exact": request.same_step, "peers": bool(request.python), "hollow": False}
    if request.hollow:
        yield from _overheads(job, request.repeats)
        return
    with ExitStack() as stack:
        job["scratch"] = stack.enter_context(tempfile.TemporaryDirectory(prefix="jaxrl-bench-"))
        sides = [ours := stack.enter_context(Side("train.check.timing", job))]
        ours.round()
        theirs = ours.rounds[0]["job"] | {"exact": request.same_step}
        if theirs["platform"] != "cpu" or not request.needs_peer:  # a card has no room for both, so ours goes first
            rounds.in_turn(sides, request.repeats)
            ours.close()
        try:
            if request.python:
                PEERS[request.peer].check(request.python)
                peer = partial(Side, PEERS[request.peer].module, python=request.python)
                size = _best_rows(peer, theirs, request.peer_rows)
                sides += [stack.enter_context(peer(theirs | {"peer_rows": size}))]
            rounds.in_turn(sides, request.repeats)
        except (UsageError, SystemExit) as error:
            if request.needs_peer:
                raise
            cli.log(f"warning: the peer was not timed. {error if isinstance(error, UsageError) else 'See its error.'}")
            sides = [ours]
    yield from _rows(request.game + " same step" * request.same_step, *sides)


def _best_rows(peer: Callable[[dict[str, object]], Side], job: dict[str, object], sizes: Sequence[int]) -> int:
    """The peer's fastest micro-batch. Sizes are tried from the smallest, until one fails, as for lack of memory."""
    if len(sizes) == 1:
        return sizes[0]
    rates: dict[int, float] = {}
    for size in sorted(sizes):
        try:
            with peer(job | {"peer_rows": size}) as side:
                rounds.in_turn([side], 1 if job["platform"] == "cpu" else 2)  # a card's first step is slow
        except (UsageError, SystemExit):
            if not rates:
                raise
            cli.log(f"The peer failed with micro-batches of {size}.")
            break
        rates[size] = max(side.figures())
        cli.log(f"With micro-batches of {size}, the peer makes {rates[size]:.3f} decisions a second.")
    return max(rates, key=rates.__getitem__)


def _overheads(job: dict[str, object], repeats: int) -> Iterator[dict[str, object]]:
    """All of collecting a batch, with a model of next to no weights, against the least time that the real model's
    update could take: its useful arithmetic at the rate of a large matrix product."""
    with Side("train.check.timing", job | {"hollow": True}) as hollow:
        rounds.in_turn([hollow], repeats)
    rate = max(hollow.figures("matmul_rate"))
    shares = [100 * each["seconds"] / (each["useful_flops"] / rate) for each in hollow.rounds[1:]]
    found = rounds.row(f"{job['game']}: games, playouts and prompts", "% of an ideal update", shares)
    yield found | {"seconds": statistics.median(hollow.figures("seconds"))}
    yield _padding(f"{job['game']}, with random replies", hollow)


def _padding(title: str, side: Side) -> dict[str, object]:
    found = rounds.row(f"{title}: padding", "% of tokens", [100 * share for share in side.figures("padding")])
    found["of_decoding_alone"] = 100 * statistics.median(side.figures("padding_of_passes"))
    return found | {"in_decoding": 100 * statistics.median(side.figures("sampler_padding"))}


def _rows(title: str, ours: Side, peer: Side | None = None) -> Iterator[dict[str, object]]:
    compiling = max(ours.rounds[0]["seconds"] - statistics.median(ours.figures("seconds")), 0)
    speed = rounds.row(f"{title}: decisions trained on", "decisions/s", ours.figures(), compiling)
    speed |= {key: statistics.median(ours.figures(key)) for key in ("collect_seconds", "update_seconds")}
    speed["step_seconds"] = statistics.median(ours.figures("seconds"))
    speed["reply_tokens"] = statistics.mean(ours.figures("reply_tokens"))
    memory = rounds.row(f"{title}: the process's peak memory", "GB", [ours.rounds[-1]["peak_bytes"] / 1e9])
    if peer:
        speed = rounds.beside(speed, name := peer.rounds[0]["name"], peer.figures())
        speed["peer_step_seconds"] = statistics.median(peer.figures("seconds"))
        speed["peer_reply_tokens"] = statistics.mean(peer.figures("reply_tokens"))
        memory = rounds.beside(memory, name, [peer.rounds[-1]["peak_bytes"] / 1e9], less_is_better=True)
    yield from (speed, memory)
    useful = [each["useful_flops"] / each["update_seconds"] / 1e9 for each in ours.rounds[1:]]
    arithmetic = rounds.row(f"{title}: the update's useful arithmetic", "GFLOP/s", useful)
    yield rounds.beside(arithmetic, "a large matrix product", [rate / 1e9 for rate in ours.figures("matmul_rate")])
    read = [each["sampler_bytes"] / each["collect_seconds"] / 1e9 for each in ours.rounds[1:]]
    bandwidth = rounds.row(f"{title}: the weights read in sampling", "GB/s", read)
    yield rounds.beside(bandwidth, "reading a large array", [rate / 1e9 for rate in ours.figures("read_rate")])
    yield _padding(title, ours)


def _usual_bot(game: str) -> str:
    """Positions from its play can be listed in advance, for the peer."""
    from jaxrl_games.games import registry

    return f"bot:{registry.make(game).rules.default_bot}"
