"""Time the games, or the training step. Compilation is reported apart; rates are medians, with their range."""

import json
import sys
from typing import Any

from eval.bench import envs, training
from jaxrl_games import cli


def _bench() -> None:
    parser = cli.Parser("python -m eval.bench", __doc__)
    add, whole = parser.add_argument, cli.ranged(int, 1)
    add("work", choices=["envs", "train"])
    add("--game", default="boardroom")
    add("--repeats", type=whole, default=3, metavar="N", help="timed rounds after the first (default: 3)")
    add("--peers", action="store_true", help="time another engine or trainer too, in turn with ours")
    add("--peer-python", default=sys.executable, metavar="PATH", help="a Python that has the peer")
    add("--json", action="store_true", help="print one JSON object per measurement")
    parser.add_platform()
    add = parser.add_argument_group("envs").add_argument
    add("--batch", type=whole, nargs="+", default=envs.BATCHES, metavar="N", help="games at once")
    add = parser.add_argument_group("train").add_argument
    add("--model", metavar="ID|DIR|nano", help="default: the recipe's")
    add("--same-step", action="store_true", help="2 groups of 8 free replies of exactly 122 tokens, with beta 0.1")
    add("--set", type=cli.pair, nargs="+", default=[], metavar="KEY=VALUE", help="recipe keys, such as groups=10")
    add("--peer-rows", type=whole, default=4, metavar="N", help="the most replies in TRL's micro-batch (default: 4)")
    args = parser.parse_args()
    python = args.peer_python if args.peers else None
    if args.work == "envs":
        rows = envs.measure(args.game, args.batch, args.platform, args.repeats, python)
    else:
        flags = dict(args.set) | ({"model": args.model} if args.model else {})
        settings = args.same_step, args.platform, args.repeats, python, args.peer_rows
        rows = training.measure(training.Request(args.game, flags, *settings))
    for row in rows:
        print(json.dumps(row) if args.json else _text(row), flush=True)


def _text(row: dict[str, Any]) -> str:
    text = f"{row['name']}: {row['ours']:,.2f} {row['unit']} ({row['low']:,.2f} to {row['high']:,.2f})"
    if row["compile_seconds"]:
        text += f", {row['compile_seconds']:.1f} s to compile"
    if "peer" in row:
        text += f"; {row['peer_name']}: {row['peer']:,.2f} ({row['peer_low']:,.2f} to {row['peer_high']:,.2f})"
        text += f"; ratio {row['ratio']:.2f}"
    if "peer_reply_tokens" in row:
        text += f"; replies of {row['reply_tokens']:.0f} tokens against its {row['peer_reply_tokens']:.0f}"
    return text


def main() -> None:
    cli.run(_bench)


if __name__ == "__main__":
    main()
