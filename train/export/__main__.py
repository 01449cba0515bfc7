"""Export a run's checkpoint for transformers, PEFT and vLLM, with its tokenizer, prompt, schema and model card."""

import signal
from pathlib import Path
from types import FrameType

from eval.counts import MOST_GAMES
from jaxrl_games.runtime import cli, platforms, plugins
from jaxrl_games.runtime.outbound import redaction
from train.export import staging


def _parser() -> cli.Parser:
    parser = cli.Parser("python -m train.export", __doc__)
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder, or RUN@best|latest|STEP (default: best)")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--merged", action="store_true", help="a standalone model in place of a PEFT adapter")
    kind("--adapter", action="store_true", help="an adapter even of a quantised run, though it drifts in vLLM")
    add("--dtype", choices=["float32", "bfloat16"], help="of merged weights (default: float32, which loses nothing)")
    games = cli.ranged(int, 0, MOST_GAMES)
    add("--episodes", type=games, default=8, metavar="N", help="games for the card's results (default: 8)")
    add("--game", type=plugins.named, help="the run's game, if that is not built in, since it runs only when named")
    add("--hub-model-id", metavar="OWNER/NAME", help="upload there too; a new repository is private")
    parser.add_platform()
    return parser


def _stop(number: int, frame: FrameType | None) -> None:
    """As an exception, so that the unfinished files are deleted. No library's `except Exception` catches this one."""
    cli.log("Stopped. Run the same command to start again.")
    raise SystemExit(128 + number)


@cli.command
def main() -> None:
    args = _parser().parse_args()
    staging.check(args.out)
    platforms.start(args.platform)
    from train.export import exporter
    from train.export.repository import Repository

    signal.signal(signal.SIGTERM, _stop)
    hub = Repository(args.hub_model_id) if args.hub_model_id else None
    done = exporter.export(args.run, args.out, args.merged, args.dtype, args.episodes, hub, args.adapter)
    kind = "a standalone model" if done.merged else "a PEFT adapter"
    print(cli.printable(f"Exported step {done.step} of {args.run} to {args.out}, as {kind}.\n{done.drift}"))
    if not done.merged and done.card.base_model.startswith(redaction.LOCAL):
        print(cli.printable(f"It names its base as {done.card.base_model}. Give PEFT or vLLM that folder's full path."))
    if done.drift.notable:
        flag = "--adapter" if args.adapter else f"--dtype {args.dtype}"
        cli.log(f"warning: with {flag}, the export may not play as the run did. Evaluate it, or leave out that flag.")
    if hub:
        print(cli.printable(f"Uploaded to {hub.name}."))


if __name__ == "__main__":
    main()
