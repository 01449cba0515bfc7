"""Time the games, or the training step. Compilation is reported apart; rates are medians, with their range."""

import json
import sys
from pathlib import Path
from typing import Any

from eval.bench import envs, plot, training
from jaxrl_games.runtime import cli, files
from jaxrl_games.runtime.errors import UsageError

PEER_ROWS = "the most replies in TRL's micro-batch (default: 4); of several, the fastest is taken"


@cli.command
def main() -> None:
    parser = cli.Parser("python -m eval.bench", __doc__)
    add, whole = parser.add_argument, cli.ranged(int, 1)
    add("work", choices=["envs", "train"])
    add("--game", nargs="+", default=["boardroom"], help="envs takes several, or all: those with a peer")
    add("--repeats", type=whole, default=3, metavar="N", help="timed rounds after the first (default: 3)")
    add("--peers", action="store_true", help="time another engine or trainer too, in turn with ours")
    add("--peer-python", nargs="+", default=[sys.executable], metavar="PATH", help="a Python with the peer, or several")
    add("--json", action="store_true", help="print one JSON object per measurement")
    parser.add_platform()
    add = parser.add_argument_group("envs").add_argument
    add("--batch", type=whole, nargs="+", default=[], metavar="N", help="games at once (default: several sizes)")
    add("--plot", type=Path, metavar="FILE.svg", help="draw the rates against batch size")
    add = parser.add_argument_group("train").add_argument
    add("--model", metavar="ID|DIR|nano", help="default: the recipe's")
    add("--same-step", action="store_true", help="2 groups of 8 free replies of exactly 122 tokens, with beta 0.1")
    add("--set", type=cli.pair, nargs="+", default=[], metavar="KEY=VALUE", help="recipe keys, such as groups=10")
    add("--trainer", choices=list(training.PEERS), help="the peer (default: trl)")
    add("--peer-rows", type=whole, nargs="+", default=[4], metavar="N", help=PEER_ROWS)
    add("--hollow", action="store_true", help="time the games, playouts and prompts, without the model")
    args = parser.parse_args()
    pythons = args.peer_python if args.peers else []
    if args.plot:
        files.check_new(args.plot, "--plot", folder=False)
    if args.work == "envs":
        rows = envs.measure(args.game, args.batch, args.platform, args.repeats, pythons)
    elif args.plot or len(args.game) > 1 or len(pythons) > 1:
        raise UsageError("train takes one --game and one --peer-python, and no --plot.")
    elif (args.trainer and not args.peers) or (args.hollow and args.peers):
        raise UsageError("--trainer goes with --peers, and --hollow without.")
    else:
        flags = dict(args.set) | ({"model": args.model} if args.model else {})
        peer = pythons[0] if pythons else None, args.trainer or "trl", args.peer_rows
        settings = args.same_step, args.platform, args.repeats, *peer, args.hollow
        rows = training.measure(training.Request(args.game[0], flags, *settings))
    found = []
    for row in rows:
        print(json.dumps(row) if args.json else as_text(row), flush=True)
        found.append(row)
    if args.plot:
        args.plot.parent.mkdir(parents=True, exist_ok=True)
        files.write_whole(args.plot, plot.svg(found))


def as_text(row: dict[str, Any]) -> str:
    text = f"{row['name']}: {row['ours']:,.2f} {row['unit']} ({row['low']:,.2f} to {row['high']:,.2f})"
    if row.get("copies", 1) > 1:
        text += f" from {row['copies']} processes"
    if row["compile_seconds"]:
        text += f", {row['compile_seconds']:.1f} s to compile"
    if "peer" in row:
        text += f"; {row['peer_name']}: {row['peer']:,.2f} ({row['peer_low']:,.2f} to {row['peer_high']:,.2f})"
        text += f"; ratio {row['ratio']:.2f}"
    if "peer_reply_tokens" in row:
        text += f"; replies of {row['reply_tokens']:.0f} tokens against its {row['peer_reply_tokens']:.0f}"
    return text


if __name__ == "__main__":
    main()
