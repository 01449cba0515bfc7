"""Export a run's checkpoint as a PEFT adapter, with its tokenizer, system prompt and reply schema."""

import json
import tempfile
from pathlib import Path

from jaxrl_games import cli, files, platforms
from jaxrl_games.errors import UsageError

SYSTEM_PROMPT, SCHEMA = "system_prompt.txt", "reply_schema.json"


def export(run: str, out: Path) -> int | None:
    """Write the files aside, read the adapter back, and only then move them into place. Returns the step."""
    import numpy as np

    from jaxrl_games import games
    from jaxrl_games.policies import ModelPolicy, load_policy, read_card
    from models import peft

    if (card := read_card(run)) is None:
        raise UsageError(f"{run} is not a run folder. Give the folder that `python -m train --out` wrote.")
    policy = load_policy(run)
    assert isinstance(policy, ModelPolicy)
    game = games.configure(card.game, card.game_options, card.system_prompt)
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
            staged = Path(scratch)
            peft.write(staged, policy.backbone, policy.adapter, card.base_model)
            policy.vocabulary.tokenizer.save_pretrained(staged)
            card.write(staged)
            (staged / SYSTEM_PROMPT).write_text(game.system_prompt, encoding="utf-8")
            (staged / SCHEMA).write_text(json.dumps(game.schema, indent=2) + "\n")
            reread = peft.read(staged, policy.backbone)
            if not all(np.array_equal(reread[path], factor) for path, factor in policy.adapter.items()):
                raise RuntimeError("The exported adapter does not read back as it was written.")
            for file in sorted(staged.iterdir(), key=lambda file: file.name == peft.CONFIG):  # it loads once whole
                file.rename(out / file.name)
    except OSError as error:
        raise UsageError(f"Cannot write to {out}: {error.strerror}. Give another --out.") from None
    return policy.step


def _export() -> None:
    parser = cli.Parser("python -m train.export", __doc__)
    parser.add_argument("run", metavar="RUN", help="a run folder, or RUN@best|latest|STEP (default: best)")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    args = parser.parse_args()
    files.check_new(args.out, "--out")
    platforms.start("cpu")
    step = export(args.run, args.out)
    print(cli.printable(f"Exported step {step} of {args.run} to {args.out}."))


def main() -> None:
    cli.run(_export)


if __name__ == "__main__":
    main()
