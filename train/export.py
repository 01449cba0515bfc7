"""Export a run's checkpoint as a PEFT adapter, with its tokenizer, system prompt and reply schema."""

import json
import os
import tempfile
from pathlib import Path

from jaxrl_games import cli, files, platforms
from jaxrl_games.errors import UsageError

SYSTEM_PROMPT, SCHEMA = "system_prompt.txt", "reply_schema.json"


def export(run: str, out: Path) -> None:
    """Write the folder in full beside `out`, read the adapter back, and only then move it into place."""
    import numpy as np

    from jaxrl_games import games
    from jaxrl_games.policies import ModelPolicy, load_policy, read_card
    from models import peft

    if (card := read_card(run)) is None:
        raise UsageError(f"{run} is not a run folder. Give the folder that `python -m train --out` wrote.")
    policy = load_policy(run)
    assert isinstance(policy, ModelPolicy)
    game = games.configure(card.game, card.game_options, card.system_prompt)
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export-") as scratch:
        staged = Path(scratch) / "adapter"
        staged.mkdir()
        peft.write(staged, policy.backbone, policy.adapter, card.base_model)
        policy.vocabulary.tokenizer.save_pretrained(staged)
        card.write(staged)
        (staged / SYSTEM_PROMPT).write_text(game.system_prompt, encoding="utf-8")
        (staged / SCHEMA).write_text(json.dumps(game.schema, indent=2) + "\n")
        reread = peft.read(staged, policy.backbone)
        if not all(np.array_equal(reread[path], factor) for path, factor in policy.adapter.items()):
            raise RuntimeError("The exported adapter does not read back as it was written.")
        os.rename(staged, out)  # replaces an empty folder, and nothing else


def _export() -> None:
    parser = cli.Parser("python -m train.export", __doc__)
    parser.add_argument("run", metavar="RUN", help="a run folder, or RUN@best|latest|STEP (default: best)")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    args = parser.parse_args()
    files.check_new(args.out, "--out")
    platforms.start("cpu")
    export(args.run, args.out)
    print(cli.printable(f"Exported {args.run} to {args.out}."))


def main() -> None:
    cli.run(_export)


if __name__ == "__main__":
    main()
