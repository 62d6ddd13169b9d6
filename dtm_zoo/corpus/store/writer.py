"""Bringing one split up to date with its source.

A new id goes straight into a new file. A row that replaces another waits in a pending file until
the run ends, and the old one is removed first. So a reader never sees both, and a kill at any
moment loses no stored tokens.
"""

import logging
import pickle
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import remove_scratch
from dtm_zoo.corpus.diskmap import scratch_database
from dtm_zoo.corpus.storage import is_local, move_file
from dtm_zoo.corpus.store import layout
from dtm_zoo.corpus.store.card import folder_lock, write_card
from dtm_zoo.corpus.store.index import KEPT, Index, Stored
from dtm_zoo.corpus.store.layout import PENDING, DatasetInfo, Listing
from dtm_zoo.corpus.store.parts import NAME, Entry, Record, read_records, write_part
from dtm_zoo.corpus.store.records import Piece, pieces_of, record_of, renamed
from dtm_zoo.corpus.utterance import Utterance

PART_SECONDS, PART_TOKENS = 60, 4_000_000
"""A file is written this often at least, which bounds memory and what a kill can lose."""
log = logging.getLogger(__name__)


def job_of(name: str, jobs: int) -> int:
    """Which of several array jobs a row or a file falls to."""
    return zlib.crc32(name.encode(errors="replace")) % jobs


class SplitWriter:
    """One job's writer. Only a job that sees the whole source, 0/1, removes or replaces rows."""

    def __init__(
        self, folder: Path, info: DatasetInfo, job: tuple[int, int], rows_per_file: int
    ) -> None:
        (self.split,) = info.sources
        self.folder, self.info, self.job, self.rows_per_file = folder, info, job, rows_per_file
        self._cut_at = info.space.sample_rate if info.settings.get("max_seconds") else None
        self.divides = "rows"
        """What array jobs share out: rows, or shards."""
        self._prefix = f"part-{job[0]:05d}-of-{job[1]:05d}-"
        paths = self._paths()
        self.index = Index(paths, lambda path: job_of(path.name, job[1]) == job[0])
        names = (NAME.fullmatch(path.name) for path in paths if path.name.startswith(self._prefix))
        self._number = max((int(name["number"]) for name in names if name), default=-1) + 1
        self._waiting: dict[str, list[Record]] = {"data": [], PENDING: []}
        self._rows = self._tokens = self._copy_count = 0
        self._saved, self._has_written = time.monotonic(), False
        self._copies = scratch_database()
        self._copies.execute("CREATE TABLE copies (number INTEGER, labels BLOB)")

    def _paths(self) -> list[Path]:
        return [
            p for area in ("data", PENDING) for p in layout.parts(self.folder, self.split, area)
        ]

    def start(self) -> None:
        """Clear away what a kill left, and set damaged files aside so that they are made again."""
        for area in ("data", PENDING) if is_local(self.folder) else ():
            remove_scratch(self.folder / area / self.split, self._prefix * (self.job[1] > 1))
        for path in self.index.damaged if self.job[1] == 1 else ():
            log.warning("%s: damaged, so it goes to errors/ and its rows are made again", path)
            move_file(path, self.folder / "errors" / f"{self.split}-{path.name}.damaged")

    def reuse(self, origin: Stored, entry: Entry, utterance: Utterance | None) -> None:
        """Give `entry` the tokens of `origin`; without `utterance`, its labels too."""
        versions = self.index.find("id", entry.id)
        same = next((one for one in versions if one.entry == entry), None)
        self.index.mark(versions, same)
        if same is None:  # Copied at the end, file by file, so that each is read once.
            labels = pickle.dumps((entry, utterance))
            self._copies.execute("INSERT INTO copies VALUES (?, ?)", (origin.number, labels))
            self._copy_count += 1

    def add(self, utterance: Utterance, entry: Entry, pieces: Sequence[Piece]) -> None:
        versions = self.index.find("id", entry.id)
        same = next((one for one in versions if one.entry == entry), None)
        self.index.mark(versions, same)
        if same is None:  # Otherwise it was encoded for another dataset of the collection.
            self._append(record_of(utterance, entry, pieces, self._cut_at), bool(versions))

    def _append(self, record: Record, replaces: bool) -> None:
        self._waiting[PENDING if replaces else "data"].append(record)
        self._rows += len(record.rows)
        self._tokens += sum(len(row["durations"]) for row in record.rows)
        due = time.monotonic() - self._saved > PART_SECONDS
        if due or self._rows >= self.rows_per_file or self._tokens >= PART_TOKENS:
            is_first = not self._has_written
            self._flush()
            if is_first:  # So that an unfinished dataset opens too.
                write_card(self.folder)

    def _write(self, area: str, records: Sequence[Record]) -> None:
        if not self._has_written:
            self._update_listing(None)
        stem, self._number = f"{self._prefix}{self._number:06d}", self._number + 1
        write_part(self.folder / area / self.split, stem, records, self.info.space)
        self._has_written = True

    def _flush(self) -> None:
        for area, records in self._waiting.items():
            if records:
                self._write(area, records)
                records.clear()
        self._rows, self._tokens, self._saved = 0, 0, time.monotonic()

    def _update_listing(self, failed: int | None) -> None:
        """Note that this job has ended with `failed` failures, or with None that it is at work."""
        name, is_whole = f"{self.job[0]}/{self.job[1]} {self.divides}", self.job[1] == 1
        with folder_lock(self.folder):
            old = Listing()
            with suppress(InputError):  # A damaged listing is made again.
                old = layout.read_listing(self.folder, self.split) or old
            jobs = old.apart_from(name)
            present = {path.name for path in layout.parts(self.folder, self.split)}
            listing = Listing(
                parts=sorted(
                    present if is_whole and failed is not None else present | {*old.parts}
                ),
                finished=jobs if failed is None else jobs | {name: failed},
            )
            layout.write_settings(self.folder / "data" / self.split / layout.LISTING, listing)

    def _make_copies(self) -> None:
        self._copies.execute("CREATE INDEX by_number ON copies (number)")
        query = "SELECT * FROM copies WHERE number >= ? AND number < ? ORDER BY number"
        for path, numbers in self.index.parts:
            wanted = self._copies.execute(query, (numbers.start, numbers.stop)).fetchall()
            records = read_records(path) if wanted else []
            for number, labels in wanted:
                old, (entry, utterance) = records[number - numbers.start], pickle.loads(labels)
                if utterance is None:
                    self._append(renamed(old, entry, bool(self._cut_at)), True)
                else:
                    self._append(record_of(utterance, entry, pieces_of(old), self._cut_at), True)
        self._flush()

    def _commit(self) -> None:
        """Remove every row that was not kept, and then put the pending files in place."""
        for path, numbers in self.index.parts:
            kept = self.index.states[numbers.start : numbers.stop] == KEPT
            if kept.all():
                continue
            if kept.any():
                records = [one for one, keep in zip(read_records(path), kept, strict=True) if keep]
                self._write(PENDING, records)
            path.unlink()
        for path in layout.parts(self.folder, self.split, PENDING):
            move_file(path, self.folder / "data" / self.split / path.name)

    def finish(self, failed: int, prune: bool) -> list[str]:
        """End a run over the whole source, and return the stored ids that it did not find."""
        self._flush()
        self._make_copies()
        vanished = []
        for one in self.index.unseen():
            vanished.append(one.entry.id)
            versions = self.index.find("id", one.entry.id)
            self.index.mark(versions, None if prune else versions[0])
        self._commit()
        self._close(failed)
        return vanished

    def finish_job(self, failed: int, owns: Callable[[Entry], bool]) -> str | None:
        """End one of several array jobs, and return what it must leave to a whole run."""
        self._flush()
        now = Index(self._paths(), lambda _: False)
        listing = layout.read_listing(self.folder, self.split) or Listing()
        missing = {*listing.parts} - {path.name for path in self._paths()}
        left = None
        if self.index.damaged or missing:
            left = "a file is damaged or missing"
        elif self._copy_count or layout.parts(self.folder, self.split, PENDING):
            left = "rows of the source have changed, or its shards repeat ids"
        elif repeated := now.repeated_id():
            left = f"several shards have the id '{repeated}'"
        elif gone := next((one for one in self.index.unseen() if owns(one.entry)), None):
            left = f"'{gone.entry.id}' is no longer in the source, or can no longer be read"
        self._close(None if left else failed)
        return left

    def _close(self, failed: int | None) -> None:
        self._copies.close()
        self._update_listing(failed)
        if layout.splits(self.folder) or (self.folder / layout.CARD).is_file():
            write_card(self.folder)
