"""The utterances that a split holds, on disk, so that a rerun's memory stays flat."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dtm_zoo.corpus.diskmap import scratch_database
from dtm_zoo.corpus.store.parts import DamagedPart, Entry, length_fingerprint, read_entries

UNSEEN, KEPT, REPLACED = 0, 1, 2
"""What a run has found of a stored utterance."""


class Stored(NamedTuple):
    number: int
    """Its place among the utterances of all files."""
    entry: Entry


class Index:
    """The entries of `paths`. After a kill, an id may have several: the earlier file's comes first.

    Args:
        paths: Parquet files.
        check: Tells which of them to read whole, to find damage.
    """

    def __init__(self, paths: list[Path], check: Callable[[Path], bool]) -> None:
        self.parts: list[tuple[Path, range]] = []
        self.damaged: list[Path] = []
        self._db, self._indexed, count = scratch_database(), set[str](), 0
        fields = ", ".join(Entry._fields)
        self._db.execute(f"CREATE TABLE entries (number INTEGER PRIMARY KEY, {fields})")
        insert = f"INSERT INTO entries VALUES (?{', ?' * len(Entry._fields)})"
        for path in paths:
            try:
                entries = read_entries(path, check(path))
            except DamagedPart:
                self.damaged.append(path)
                continue
            self._db.executemany(insert, ([n, *entry] for n, entry in enumerate(entries, count)))
            self.parts.append((path, range(count, count := count + len(entries))))
        self.states = np.full(count, UNSEEN, np.uint8)
        self.has_format_1 = bool(
            self._db.execute("SELECT 1 FROM entries WHERE stamp = ''").fetchone()
        )

    def __len__(self) -> int:
        return len(self.states)

    def __del__(self) -> None:
        self._db.close()

    def find(self, field: str, value: Any, limit: int = -1) -> list[Stored]:
        """The entries whose `field` has this value, in order."""
        if not len(self):
            return []
        if field not in self._indexed and field != "number":
            self._db.execute(f"CREATE INDEX by_{field} ON entries ({field})")
            self._indexed.add(field)
        query = f"SELECT * FROM entries WHERE {field} = ? ORDER BY number LIMIT {limit}"
        return [Stored(row[0], Entry._make(row[1:])) for row in self._db.execute(query, (value,))]

    def fingerprints(self, field: str, value: str) -> set[str]:
        """Those of some entries. An entry of format 1 also shows as one of no samples."""
        entries = [one.entry for one in self.find(field, value)]
        old = {length_fingerprint(entry.id, 0) for entry in entries if not entry.stamp}
        return {entry.fingerprint for entry in entries} | old

    def whole_shard(self, stamp: str) -> list[Stored] | None:
        """A shard's utterances in order, if all that it held at `stamp` are stored."""
        found = {one.entry.position: one for one in reversed(self.find("shard_stamp", stamp))}
        last = found.get(len(found) - 1)
        if last and last.entry.last:
            return [found[position] for position in range(len(found))]
        return None

    def unseen(self) -> Iterator[Stored]:
        for number in np.flatnonzero(self.states == UNSEEN):
            if self.states[number] == UNSEEN:
                yield from self.find("number", int(number))

    def mark(self, versions: list[Stored], kept: Stored | None) -> None:
        """Of the versions of one id, all but `kept` are to be removed."""
        for one in versions:
            self.states[one.number] = KEPT if one is kept else REPLACED

    def repeated_id(self) -> str | None:
        row = self._db.execute("SELECT id FROM entries GROUP BY id HAVING count(*) > 1").fetchone()
        return row[0] if row else None
