"""One run of `tokenize`: what is stored stays, and the rest goes to an engine."""

import json
import logging
import re
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from dtm_zoo.audio import Clip
from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus.encoding import BATCH_SECONDS, Encoded, Task, without_audio
from dtm_zoo.corpus.shards import DistinctIds, Shard
from dtm_zoo.corpus.storage import write_file
from dtm_zoo.corpus.store.index import Stored
from dtm_zoo.corpus.store.layout import contents
from dtm_zoo.corpus.store.records import entry_of
from dtm_zoo.corpus.store.writer import SplitWriter
from dtm_zoo.corpus.utterance import Utterance

Engine = Callable[[Iterable[Task]], Iterable[Encoded]]
"""Runs tasks, and gives their results in order."""
TASK_ROWS, BYTES_A_SECOND = 256, 16_000
MOST_WARNINGS = 20
log = logging.getLogger(__name__)


@dataclass
class Summary:
    """What one call of `tokenize` did, counted in utterances of the source."""

    written: int = 0
    already_done: int = 0
    """Those whose tokens were stored. Their labels may have been brought up to date."""
    failed: int = 0
    removed: int = 0
    audio_seconds: float = 0.0
    wall_seconds: float = 0.0
    """Without the time that the model and a cluster took to start."""


def _rough_seconds(utterance: Utterance) -> float:
    """A guess of an utterance's length that decodes nothing, by which tasks are sized."""
    audio = utterance.audio
    if not isinstance(audio, Clip):
        return 10.0
    if audio.end is not None and not audio.in_samples:
        return audio.end - audio.start
    with suppress(OSError, ValueError):
        size = len(audio.source) if isinstance(audio.source, bytes) else audio.source.stat().st_size
        return size / BYTES_A_SECOND
    return 0.0


class Update:
    """Feeds the writers of one or more datasets from one pass over a source."""

    def __init__(self, writers: Sequence[SplitWriter], engine: Engine, source: str) -> None:
        self.writers, self.engine, self.source = writers, engine, source
        self.summary = Summary()
        self.errors = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        self.progress = tqdm(unit=" rows", disable=None)

    def _known(self, field: str, value: str) -> frozenset[str]:
        """The fingerprints that every dataset has among the entries with this value."""
        found = [writer.index.fingerprints(field, value) for writer in self.writers]
        return frozenset(set.intersection(*found))

    def _fail(self, name: str, error: InputError) -> None:
        self.summary.failed += 1
        if self.summary.failed <= MOST_WARNINGS:
            log.warning("skipped %s", error)
        self.errors.write(json.dumps({"id": name, "error": str(error)}).encode() + b"\n")

    def _store(self, result: Encoded, utterance: Utterance) -> None:
        self.progress.update()
        if error := (utterance.audio if isinstance(utterance.audio, InputError) else result.error):
            self._fail(utterance.id, error)
            return
        entry = entry_of(utterance, result.stamp, result.fingerprint)
        for number, writer in enumerate(self.writers):
            if result.pieces:
                writer.add(utterance, entry, result.pieces[number])
            else:
                (origin,) = writer.index.find("fingerprint", result.stored_as, 1)
                writer.reuse(origin, entry, utterance)
        if result.pieces:
            samples = sum(piece.num_samples for piece in result.pieces[0])
            self.summary.audio_seconds += samples / self.writers[0].info.space.sample_rate
        self.summary.written += bool(result.pieces)
        self.summary.already_done += not result.pieces

    def _is_stored(self, utterance: Utterance) -> bool:
        """Keep a row whose audio is stored under the same stamp, reading none of it."""
        if isinstance(utterance.audio, InputError) or not all(len(w.index) for w in self.writers):
            return False
        stamp, found = utterance.stamp(), []
        for writer in self.writers:
            versions = writer.index.find("id", utterance.id)
            same = [one for one in versions if one.entry.stamp == stamp]
            if not same and writer.job[1] == 1:  # The row may have had another id.
                same = writer.index.find("stamp", stamp, 1)
            if not same:
                return False
            found.append((writer, same[0], versions))
        for writer, origin, versions in found:
            entry = entry_of(utterance, stamp, origin.entry.fingerprint)
            if origin.entry == entry:
                writer.index.mark(versions, origin)
            else:
                writer.reuse(origin, entry, without_audio(utterance))
        self.summary.already_done += 1
        self.progress.update()
        return True

    def _row_tasks(self, rows: Iterable[Utterance]) -> Iterator[Task]:
        batch: list[Utterance] = []
        known, seconds = frozenset[str](), 0.0
        for utterance in rows:
            if self._is_stored(utterance):
                continue
            batch.append(utterance)
            known |= self._known("id", utterance.id)
            seconds += _rough_seconds(utterance)
            if seconds >= BATCH_SECONDS or len(batch) == TASK_ROWS:
                yield Task(0, batch, known)
                batch, known, seconds = [], frozenset(), 0.0
        if batch:
            yield Task(0, batch, known)

    def by_rows(self, rows: Iterable[Utterance]) -> None:
        """Read the source here, and hand out those of its rows that are due."""
        for result in self.engine(self._row_tasks(rows)):
            self._store(result, result.utterance)

    def _replay(self, stamp: str, ids: DistinctIds) -> None:
        """Keep the rows of an unchanged shard. An earlier shard may have taken their ids."""
        stored: list[list[Stored]] = [w.index.whole_shard(stamp) or [] for w in self.writers]
        self.progress.update(len(stored[0]))
        for versions in zip(*stored, strict=True):
            entry = versions[0].entry
            claimed = ids.claim(entry.short_id, entry.long_id)
            if claimed is None:
                self._fail(entry.short_id, ids.repeat_error(entry.short_id))
                continue
            for writer, origin in zip(self.writers, versions, strict=True):
                name = claimed if writer.job[1] == 1 else origin.entry.id
                writer.reuse(origin, origin.entry._replace(id=name), None)
            self.summary.already_done += 1

    def by_shards(self, shards: Sequence[Shard]) -> None:
        """Hand out whole shards. One that is unchanged, and stored whole, is not opened."""
        ids, unchanged = DistinctIds(self.source), deque[tuple[int, str]]()

        def tasks() -> Iterator[Task]:
            for number, shard in enumerate(shards):
                stamp = shard.stamp() if all(len(w.index) for w in self.writers) else None
                if stamp and all(writer.index.whole_shard(stamp) for writer in self.writers):
                    unchanged.append((number, stamp))
                else:
                    yield Task(number, shard, self._known("shard", shard.file_name))

        for result in self.engine(tasks()):
            while unchanged and unchanged[0][0] < result.task:
                self._replay(unchanged.popleft()[1], ids)
            self._store(result, ids.check(result.utterance))
        for _, stamp in unchanged:
            self._replay(stamp, ids)

    def save_errors(self, folder: Path, split: str, job: tuple[int, int]) -> None:
        """Replace this job's list of skipped rows; a whole run replaces those of all jobs."""
        name = f"{split}-{job[0]}-of-{job[1]}.jsonl"
        stale = rf"{split}-\d+-of-\d+\.jsonl" if job[1] == 1 else re.escape(name)
        for old in filter(re.compile(stale).fullmatch, contents(folder / "errors")[0]):
            (folder / "errors" / old).unlink()
        self.progress.close()
        with self.errors:
            self.errors.seek(0)
            if self.summary.failed:
                write_file(folder / "errors" / name, self.errors.read())
