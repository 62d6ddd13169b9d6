"""The pieces of a source that can be read apart from one another."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path

from dtm_zoo.audio import Clip
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import printable
from dtm_zoo.corpus.diskmap import DiskMap
from dtm_zoo.corpus.storage import explained, file_stamp
from dtm_zoo.corpus.utterance import Origin, Utterance, bad_row, short_hash


@dataclass(frozen=True)
class SourceOptions:
    audio_root: Path | None = None
    """Where relative paths start, if not where the source's format says."""
    allow_pipes: bool = False
    """Whether shell commands in the source may run."""


@dataclass(frozen=True)
class Shard:
    name: str
    read: Callable[[], Iterable[Utterance]]
    files: tuple[Path, ...] = ()
    """The files that hold its rows with their audio, as a tar does; none for a list of paths."""

    @property
    def file_name(self) -> str:
        """Names it in a token dataset, which must hold no local path."""
        return printable(self.files[0].name)

    def stamp(self) -> str:
        return short_hash(" ".join(map(file_stamp, self.files)))

    def _guarded(self) -> Iterator[Utterance]:
        try:
            with explained(self.name):
                yield from self.read()
        except InputError as error:
            yield Utterance(self.name, error)

    def utterances(self) -> Iterator[Utterance]:
        """Its rows. A fault that ends the reading becomes one last, bad row."""
        if not self.files:
            yield from self._guarded()
            return
        name, stamp = self.file_name, self.stamp()
        for position, (row, following) in enumerate(pairwise(chain(self._guarded(), [None]))):
            assert row is not None
            inside = isinstance(row.audio, Clip) and isinstance(row.audio.source, bytes)
            origin = Origin(name, stamp if inside else "", position, following is None, row.id)
            yield replace(row, origin=origin)


class DistinctIds:
    """Gives the rows of a source distinct ids. They depend only on the rows and their order."""

    def __init__(self, source: str) -> None:
        self._source, self._taken, self._repeats = source, DiskMap(), 0

    def claim(self, short: str, long: str | None) -> str | None:
        """The id for the next row; None if the row repeats an earlier one."""
        if long and long != short and not self._taken.add(long):
            return None
        return short if self._taken.add(short) else long if long != short else None

    def repeat_error(self, name: str) -> InputError:
        return InputError(f"{self._source}: '{name}' is listed more than once")

    def check(self, row: Utterance) -> Utterance:
        """The row under its final id, or a bad row in its place."""
        if isinstance(row.audio, InputError):
            name = row.id.encode(errors="backslashreplace").decode()
            if not self._taken.add(name):
                self._repeats += 1
                name = f"{name} (repeat {self._repeats})"
            return row if name == row.id else replace(row, id=name)
        try:
            f"{row.id}{row.text}{row.speaker}{row.long_id}".encode()
            for name, value in row.columns.items():
                (name + value if type(value) is str else name).encode()
        except UnicodeError:
            place = f"{self._source}: row {row.id!a}"
            return self.check(bad_row(place, "the text is not UTF-8; save it as UTF-8"))
        claimed = self.claim(row.id, row.long_id)
        if claimed is None:
            return self.check(Utterance(row.id, self.repeat_error(row.id)))
        return row if claimed == row.id else replace(row, id=claimed)


def read_shards(shards: Sequence[Shard], name: str) -> Iterator[Utterance]:
    """All rows in order, under distinct ids. An empty or wholly unreadable source is refused."""
    ids, count = DistinctIds(name), 0
    for count, row in enumerate((row for shard in shards for row in shard.utterances()), 1):
        if count == len(shards) == 1 and row.id == shards[0].name:
            row.clip()  # Raises the fault of the only file.
        yield ids.check(row)
    if not count:
        raise InputError(f"{name}: holds no audio")
