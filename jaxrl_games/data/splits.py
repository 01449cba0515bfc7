"""Which games of a data set are held out, for validation and for testing. Copies of a game stay together."""

import hashlib
from collections.abc import Sequence

from jaxrl_games.data.reading import Split

HELD_OUT = 0.05  # of the games, for validation and again for test
ENOUGH = 10  # different games, from which neither of those splits is left empty


def share_of(identity: bytes) -> float:
    """From 0 to 1, and from the game alone, so that a copy of it, or a larger data set, puts it in the same split."""
    return int.from_bytes(hashlib.sha256(identity).digest()[:8]) / 2**64


def divided(shares: Sequence[float]) -> dict[Split, list[int]]:
    """The numbers of the games in each split that has any."""
    copies: dict[float, list[int]] = {}
    for number, share in enumerate(shares):
        copies.setdefault(share, []).append(number)
    test = [share for share in copies if share < HELD_OUT]
    held = [share for share in copies if HELD_OUT <= share < 2 * HELD_OUT]
    train = [share for share in copies if share >= 2 * HELD_OUT]

    # By chance, a small set may have nothing in a split.
    validation = held[::2]
    (validation if test else test).extend(held[1::2])
    for empty in (split for split in (validation, test) if not split):
        if len(copies) >= ENOUGH and len(train) > 1:
            empty.append(train.pop(train.index(min(train))))
    if not train:
        donor = validation or test
        train.extend(donor)
        donor.clear()

    splits: dict[Split, list[float]] = {"train": train, "validation": validation, "test": test}
    return {name: [number for share in split for number in copies[share]] for name, split in splits.items() if split}
