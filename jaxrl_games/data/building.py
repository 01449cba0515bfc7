"""Building a data set with tensorflow-datasets, in ArrayRecord files, split by game."""

import hashlib
import io
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from jaxrl_games.data import splits
from jaxrl_games.data.reading import SUMMARY, DataSet, Split, Summary, tfds
from jaxrl_games.data.sources import Item, Source
from jaxrl_games.games import registry
from jaxrl_games.records.protocol import Example
from jaxrl_games.runtime.errors import UsageError


class Entry(NamedTuple):
    """One game or chat in the spool."""

    share: float  # decides its split
    offset: int
    size: int  # its examples


class Spool:
    """The examples wait in a file until all the games are known, and can be split."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.entries: list[Entry] = []
        self.digest = hashlib.sha256()

    def add(self, item: Item) -> None:
        self.entries.append(Entry(splits.share_of(item.identity), self._file.tell(), len(item.examples)))
        pickle.dump(item.examples, self._file)
        for example in item.examples:
            for key in sorted(example.keys() - {"origin"}):
                self.digest.update(np.asarray(example[key]).tobytes())

    def examples(self, numbers: Iterable[int]) -> Iterator[Example]:
        for number in numbers:
            self._file.seek(self.entries[number].offset)
            yield from pickle.load(self._file)


class JaxrlGames(tfds().core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[misc,call-arg]
    """Its config is named after the source."""

    VERSION = tfds().core.Version("1.0.0")
    BUILDER_CONFIGS = tuple(
        tfds().core.BuilderConfig(name=name)
        for name in ["generated", "chats", *(text.records.name for text in registry.TEXTS.values() if text.records)]
    )

    def __init__(self, source: str, spool: Spool, chosen: dict[Split, list[int]], folder: Path) -> None:
        self._spool = spool
        self._chosen = chosen
        self._like = next(spool.examples([0]))
        super().__init__(data_dir=folder, config=source, file_format="array_record")

    def _info(self) -> object:
        def feature(value: str | np.ndarray) -> object:
            kinds = tfds().features
            return kinds.Text() if isinstance(value, str) else kinds.Tensor(shape=value.shape, dtype=value.dtype)

        features = tfds().features.FeaturesDict({key: feature(value) for key, value in self._like.items()})
        return tfds().core.DatasetInfo(builder=self, description="Built by jaxrl-games.", features=features)

    def _split_generators(self, dl_manager: object) -> dict[str, Iterator[tuple[int, Example]]]:
        return {split: self._generate_examples(numbers) for split, numbers in self._chosen.items()}

    def _generate_examples(self, numbers: list[int]) -> Iterator[tuple[int, Example]]:
        return enumerate(self._spool.examples(numbers))


def build(source: Source, out: Path, game: str | None, options: dict[str, object]) -> DataSet:
    """`out` appears only once it is whole. The source is read once, as a stream."""
    with ExitStack() as stack:
        try:
            out.absolute().parent.mkdir(parents=True, exist_ok=True)
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=out.absolute().parent, prefix=".data-")))
            spool = Spool(stack.enter_context((scratch / "spool").open("w+b")))
            for item in source:
                spool.add(item)
            if not spool.entries:
                raise UsageError(f"All {source.skipped.total()} records were skipped. Mend them, or give other data.")
            chosen = splits.divided([entry.share for entry in spool.entries])
            with redirect_stdout(io.StringIO()):
                builder = JaxrlGames(source.name, spool, chosen, scratch / "built")
                builder.download_and_prepare(download_config=tfds().download.DownloadConfig(try_download_gcs=False))
            summary = Summary(
                game=None if source.chats else game,
                options={} if source.chats else options,
                examples={split: sum(spool.entries[number].size for number in chosen[split]) for split in chosen},
                records=len(spool.entries),
                skipped=dict(source.skipped + source.left_out),
                digest=spool.digest.hexdigest(),
            )
            summary.write(Path(builder.data_dir))
            out.mkdir(exist_ok=True)
            for path in sorted(Path(builder.data_dir).iterdir(), key=lambda path: path.name == SUMMARY):
                path.rename(out / path.name)
        except OSError as error:
            raise UsageError(f"Cannot write the data set {out}: {error.strerror}. Give another --out.") from None
    return DataSet(out)
