"""Play records made elsewhere through our engines. Exits with 1 if any is a mismatch or invalid."""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxrl_games.runtime import cli, platforms

FAILED_STATUS = 1


def replay(paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
    from jaxrl_games.games import registry
    from jaxrl_games.records.documents import documents
    from jaxrl_games.records.protocol import BadRecord, Replayed

    formats = {name: text.records for name, text in registry.TEXTS.items() if text.records}
    for document in documents(paths):
        game = None
        try:
            record = document.decoded()
            game = registry.game_of(record)
            if game is None:
                known = ", ".join(records.name for records in formats.values())
                raise BadRecord("invalid", f"not a record in a format that we read ({known})")
            result = formats[game].replay(record)
        except BadRecord as error:
            result = Replayed(error.status, 0, {}, str(error))
        place = {"position": document.place} if document.place else {}
        yield {"file": str(document.file), **place, "game": game, **result._asdict()}


def _line(row: dict[str, Any]) -> str:
    where = ", ".join(filter(None, [row["file"], row.get("position")]))
    final = "".join(f", {key} {value}" for key, value in row["final"].items())
    reached = f" ({row['game']}, {row['steps']} steps{final})" if row["final"] else ""
    return f"{where}: {row['status']}{reached}" + f": {row['detail']}" * bool(row["detail"])


@cli.command
def main() -> None:
    parser = cli.Parser("python -m eval.replay", __doc__)
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="files, or folders of them")
    parser.add_argument("--json", action="store_true", help="print a JSON object for each record")
    args = parser.parse_args()
    platforms.start("cpu")
    counts: Counter[str] = Counter()
    for row in replay(args.paths):
        counts[row["status"]] += 1
        print(json.dumps(row) if args.json else cli.printable(_line(row)))
    cli.log(", ".join(f"{count} {status}" for status, count in counts.items()) + ".")
    if counts["mismatch"] or counts["invalid"]:
        sys.exit(FAILED_STATUS)


if __name__ == "__main__":
    main()
