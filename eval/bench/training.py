"""A GRPO step, beside TRL on the same model, prompts and batch."""

import statistics
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

from eval.bench import rounds
from eval.bench.rounds import Side

SAME_STEP = {"decoding": "free", "free_tokens": 122, "groups": 2, "group_size": 8, "beta": 0.1, "lora_rank": 16}
"""A step that any trainer can take: every reply is freely sampled, and has exactly so many tokens."""


class Request(NamedTuple):
    game: str
    flags: dict[str, Any]  # recipe keys
    same_step: bool
    platform: str
    repeats: int
    python: str | None  # the peer's
    peer_rows: int


def measure(request: Request) -> Iterator[dict[str, Any]]:
    if request.python:
        rounds.check_python(request.python, ("trl", "peft"), ".venv-peers")
    flags = (SAME_STEP | {"data": _usual_bot(request.game)} if request.same_step else {}) | request.flags
    job = {"game": request.game, "flags": flags, "platform": request.platform, "steps": request.repeats + 1}
    job |= {"exact": request.same_step, "peers": bool(request.python), "hollow": False}
    with ExitStack() as stack:
        sides = [ours := stack.enter_context(Side("train.timing", job))]
        if request.python:
            theirs = ours.round()["job"] | {"exact": request.same_step, "peer_rows": request.peer_rows}
            sides += [stack.enter_context(Side("trl_step", theirs, request.python))]
        rounds.in_turn(sides, request.repeats)
    yield from _rows(request.game + " same step" * request.same_step, *sides)
    if not request.same_step:
        with Side("train.timing", job | {"hollow": True, "peers": False}) as hollow:
            rounds.in_turn([hollow], request.repeats)
        step = statistics.median(ours.figures("seconds"))
        shares = [100 * seconds / step for seconds in hollow.figures("seconds")]
        yield rounds.row(f"{request.game}: games, playouts and prompts, at most", "% of the step", shares)


def _rows(title: str, ours: Side, peer: Side | None = None) -> Iterator[dict[str, Any]]:
    compiling = max(ours.rounds[0]["seconds"] - statistics.median(ours.figures("seconds")), 0)
    speed = rounds.row(f"{title}: decisions trained on", "decisions/s", ours.figures(), compiling)
    speed |= {key: statistics.median(ours.figures(key)) for key in ("collect_seconds", "update_seconds")}
    speed["reply_tokens"] = statistics.mean(ours.figures("reply_tokens"))
    memory = rounds.row(f"{title}: the process's peak memory", "GB", [ours.rounds[-1]["peak_bytes"] / 1e9])
    if peer:
        speed = rounds.beside(speed, name := peer.rounds[0]["name"], peer.figures())
        speed["peer_reply_tokens"] = statistics.mean(peer.figures("reply_tokens"))
        memory = rounds.beside(memory, name, [peer.rounds[-1]["peak_bytes"] / 1e9], less_is_better=True)
    yield from (speed, memory)
    useful = [each["useful_flops"] / each["update_seconds"] / 1e9 for each in ours.rounds[1:]]
    arithmetic = rounds.row(f"{title}: the update's useful arithmetic", "GFLOP/s", useful)
    yield rounds.beside(arithmetic, "a large matrix product", [rate / 1e9 for rate in ours.figures("matmul_rate")])
    yield rounds.row(f"{title}: padding", "% of tokens", [100 * share for share in ours.figures("padding")])


def _usual_bot(game: str) -> str:
    """Positions from its play can be listed in advance, for the peer."""
    from jaxrl_games import games

    return f"bot:{games.make(game).rules.default_bot}"
