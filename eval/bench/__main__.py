"""Time the games, or the training step. Compilation is reported apart; rates are medians."""

import json
import sys

from jaxrl_games import cli, platforms
from jaxrl_games.errors import UsageError


def _bench() -> None:
    parser = cli.Parser("python -m eval.bench", __doc__)
    add = parser.add_argument
    add("work", choices=["envs", "train"])
    add("--game", default="boardroom")
    add("--model", metavar="ID|DIR", help="default: the recipe's")
    add("--repeats", type=cli.ranged(int, 1), default=3, metavar="N", help="timed runs after the first (default: 3)")
    add("--peers", action="store_true", help="time TRL's GRPOTrainer too, after our step")
    add("--peer-python", default=sys.executable, metavar="PATH", help="a Python that has trl and peft")
    add("--json", action="store_true", help="print one JSON object per measurement")
    parser.add_platform()
    args = parser.parse_args()
    if args.work == "envs" and args.peers:
        raise UsageError("The games have no peer to time. Use --peers with `train`.")
    if args.work == "envs":
        platforms.start(args.platform)
        from eval.bench import envs

        rows = envs.measure(args.game, args.repeats)
    else:
        platforms.start("cpu")  # the accelerator is left to the processes that are timed
        from eval.bench import training

        peer = args.peer_python if args.peers else None
        rows = training.measure(args.game, args.model, args.platform, args.repeats, peer)
    for row in rows:
        text = f"{row['name']}: {row['ours']:,.2f} {row['unit']} ({row['low']:,.2f} to {row['high']:,.2f})"
        text += f", {row['compile_seconds']:.1f} s to compile"
        if "peer" in row:
            text += f"; {row['peer_name']}: {row['peer']:,.2f}; ratio {row['ratio']:.1f}"
        if "peer_reply_tokens" in row:
            text += f"; replies of {row['reply_tokens']:.0f} tokens against its {row['peer_reply_tokens']:.0f}"
        print(json.dumps(row) if args.json else text, flush=True)


def main() -> None:
    cli.run(_bench)


if __name__ == "__main__":
    main()
