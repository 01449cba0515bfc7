"""Building a data set with tensorflow-datasets, in ArrayRecord files, split by game."""

import hashlib
import io
import pickle
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import IO, get_args

import numpy as np

from jaxrl_games.data.reading import SUMMARY, DataSet, Split, Summary, tfds
from jaxrl_games.data.sources import Source
from jaxrl_games.games import registry
from jaxrl_games.records.protocol import Example
from jaxrl_games.runtime.errors import UsageError

HELD_OUT = 0.05  # of the games, for validation and again for test
SPARE = "spare"  # every second game of validation, which stands in for a test split that the hash left empty
Spool = tuple[IO[bytes], int]  # a file of pickled examples, and their count


class JaxrlGames(tfds().core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[misc,call-arg]
    """Its config is named after the source. The examples wait in one file per split."""

    VERSION = tfds().core.Version("1.0.0")
    BUILDER_CONFIGS = tuple(
        tfds().core.BuilderConfig(name=name)
        for name in ["generated", "chats", *(text.records.name for text in registry.TEXTS.values() if text.records)]
    )

    def __init__(self, source: str, like: Example, waiting: dict[str, Spool], folder: Path) -> None:
        self._like, self._waiting = like, waiting
        super().__init__(data_dir=folder, config=source, file_format="array_record")

    def _info(self) -> object:
        def feature(value: str | np.ndarray) -> object:
            kinds = tfds().features
            return kinds.Text() if isinstance(value, str) else kinds.Tensor(shape=value.shape, dtype=value.dtype)

        features = tfds().features.FeaturesDict({key: feature(value) for key, value in self._like.items()})
        return tfds().core.DatasetInfo(builder=self, description="Built by jaxrl-games.", features=features)

    def _split_generators(self, dl_manager: object) -> dict[str, Iterator[tuple[int, Example]]]:
        return {split: self._generate_examples(*spool) for split, spool in self._waiting.items()}

    def _generate_examples(self, file: IO[bytes], count: int) -> Iterator[tuple[int, Example]]:
        file.seek(0)
        return ((number, pickle.load(file)) for number in range(count))


def split_of(identity: bytes) -> Split:
    """From the game alone, so that a copy of it, or a larger data set, puts it in the same split."""
    share = int.from_bytes(hashlib.sha256(identity).digest()[:8]) / 2**64
    return "test" if share < HELD_OUT else "validation" if share < 2 * HELD_OUT else "train"


def build(source: Source, out: Path, game: str | None, options: dict[str, object]) -> DataSet:
    """`out` appears only once it is whole. The source is read once, as a stream."""
    counts: Counter[str] = Counter()
    digest, records, like, held = hashlib.sha256(), 0, None, 0
    with ExitStack() as stack:
        try:
            out.absolute().parent.mkdir(parents=True, exist_ok=True)
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=out.absolute().parent, prefix=".data-")))
            spools = {split: stack.enter_context((scratch / split).open("w+b")) for split in (*get_args(Split), SPARE)}
            for identity, examples in source:
                split, records, like = str(split_of(identity)), records + 1, examples[0]
                held += split == "validation"
                split = SPARE if split == "validation" and held % 2 == 0 else split
                counts[split] += len(examples)
                for example in examples:
                    pickle.dump(example, spools[split])
                    for key in sorted(example.keys() - {"origin"}):
                        digest.update(np.asarray(example[key]).tobytes())
            if like is None:
                raise UsageError(f"All {source.skipped.total()} records were skipped. Mend them, or give other data.")
            home, spare = "validation" if counts["test"] else "test", spools.pop(SPARE)
            spare.seek(0)
            shutil.copyfileobj(spare, spools[home])
            counts[home] += counts[SPARE]
            waiting: dict[str, Spool] = {split: (spools[split], counts[split]) for split in spools if counts[split]}
            if "train" not in waiting:  # too few games to hold any out
                waiting["train"] = waiting.pop(next(iter(waiting)))
            with redirect_stdout(io.StringIO()):
                builder = JaxrlGames(source.name, like, waiting, scratch / "built")
                builder.download_and_prepare(download_config=tfds().download.DownloadConfig(try_download_gcs=False))
            sizes = {split: count for split, (_, count) in waiting.items()}
            about = (None, {}) if source.chats else (game, options)
            Summary(*about, sizes, records, dict(source.skipped), digest.hexdigest()).write(Path(builder.data_dir))
            out.mkdir(exist_ok=True)
            for path in sorted(Path(builder.data_dir).iterdir(), key=lambda path: path.name == SUMMARY):
                path.rename(out / path.name)
        except OSError as error:
            raise UsageError(f"Cannot write the data set {out}: {error.strerror}. Give another --out.") from None
    return DataSet(out)
