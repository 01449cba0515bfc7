"""Export a run's checkpoint for transformers, PEFT and vLLM, with its tokenizer, prompt, schema and model card."""

from pathlib import Path

from eval.counts import MOST_GAMES
from jaxrl_games.runtime import cli, files, platforms, plugins


def _parser() -> cli.Parser:
    parser = cli.Parser("python -m train.export", __doc__)
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder, or RUN@best|latest|STEP (default: best)")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    add("--merged", action="store_true", help="a standalone model in place of a PEFT adapter")
    add("--dtype", choices=["float32", "bfloat16"], help="of merged weights (default: the base's, or float32 if full)")
    add(
        "--episodes",
        type=cli.ranged(int, 0, MOST_GAMES),
        default=8,
        metavar="N",
        help="games for the card's results (default: 8)",
    )
    add("--game", type=plugins.named, help="the run's game, if that is not built in, since it runs only when named")
    add("--hub-model-id", metavar="OWNER/NAME", help="upload there too; a new repository is private")
    parser.add_platform()
    return parser


@cli.command
def main() -> None:
    args = _parser().parse_args()
    files.check_new(args.out, "--out")
    platforms.start(args.platform)
    from models import hub
    from train.export import exporter

    done = exporter.export(args.run, args.out, args.merged, args.dtype, args.episodes, args.hub_model_id)
    kind = "a standalone model" if done.merged else "a PEFT adapter"
    print(cli.printable(f"Exported step {done.step} of {args.run} to {args.out}, as {kind}.\n{done.drift}"))
    if done.drift.notable:
        cure = " An adapter has none." if done.card.quantize == "none" else ""
        cli.log(f"warning: the export's drift is large beside what was learnt, so evaluate it before use.{cure}")
    if args.hub_model_id:
        hub.upload(args.out, args.hub_model_id, f"Step {done.step} of {done.card.setting.game}")
        print(cli.printable(f"Uploaded to {args.hub_model_id}."))


if __name__ == "__main__":
    main()
