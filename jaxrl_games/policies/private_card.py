"""The whole card of an export, which stays on the machine that made it.

An export's own `policy.json` has no local path and no private option. With the whole card, it still finds its base
model and plays with the options of its run.
"""

import hashlib
import os
import secrets
from pathlib import Path

from jaxrl_games.policies.policy_card import POLICY, PolicyCard
from jaxrl_games.runtime.errors import UsageError

ID = "export_id.txt"  # random, since two exports may differ only in what they leave out


def keep(export: Path, card: PolicyCard) -> Path:
    """For an export that has its public card. Returns the folder of the whole one, which only this user may read."""
    (export / ID).write_text(secrets.token_hex(16) + "\n")
    home = _home(export)
    try:
        home.mkdir(mode=0o700, parents=True)
        card.write(home)
    except OSError as error:
        raise UsageError(
            f"Cannot keep the export's local paths and private options in {home.parent}: {error.strerror}.\n"
            "Set XDG_STATE_HOME to a folder that you may write to."
        ) from None
    return home


def find(export: Path) -> PolicyCard | None:
    """None on another machine, or if the export's card was edited."""
    if not (export / ID).is_file():
        return None
    home = _home(export)
    return PolicyCard.read(home) if os.path.isfile(home / POLICY) else None


def _home(export: Path) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
    digest = hashlib.sha256((export / ID).read_bytes() + (export / POLICY).read_bytes())
    return state / "jaxrl-games" / "exports" / digest.hexdigest()[:32]
