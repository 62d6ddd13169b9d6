"""Tokenize a corpus into a token dataset; the same call resumes, and follows the corpus."""

import itertools
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from dtm_zoo.codecs.base import Codec
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest
from dtm_zoo.corpus.encoding import CorpusEncoder, stored_as
from dtm_zoo.corpus.shards import Shard, SourceOptions, read_shards
from dtm_zoo.corpus.sources import open_source, source_name
from dtm_zoo.corpus.storage import explained, is_local, locate
from dtm_zoo.corpus.store import layout
from dtm_zoo.corpus.store.opening import held_info, record_source, sole_job
from dtm_zoo.corpus.store.parts import Entry
from dtm_zoo.corpus.store.writer import SplitWriter, job_of
from dtm_zoo.corpus.updating import Engine, Summary, Update
from dtm_zoo.corpus.utterance import Utterance

ENGINES = ("plain", "ray")
ROWS_TRIED = 1000
"""In a source at a new place, so many rows are compared with stored ones of any id."""


def _place(source: Any) -> str:
    """Where a source lies, without revealing a local path. An object lies nowhere."""
    if not isinstance(source, str | os.PathLike):
        return ""
    path = locate(source)
    return digest(str(path.resolve() if is_local(path) and path.exists() else source))


def _refuse_another_source(writer: SplitWriter, rows: Iterator[Utterance]) -> None:
    """A corpus that has moved has some of the stored audio. Any other would replace the split."""
    index, rate = writer.index, writer.info.space.sample_rate
    for number, utterance in enumerate(rows):
        known = index.fingerprints("id", utterance.id)
        with suppress(InputError):
            if known or number < ROWS_TRIED:
                fingerprint = utterance.fingerprint()
                if index.find("fingerprint", fingerprint, 1) or stored_as(
                    utterance, fingerprint, known, rate
                ):
                    return
    raise InputError(
        f"{writer.folder}: its split '{writer.split}' came from another source: this one has none "
        "of its rows. Name a new --split, or replace them with --prune"
    )


def _open_writer(
    folder: Path, info: layout.DatasetInfo, job: tuple[int, int], rows_per_file: int
) -> tuple[SplitWriter, bool]:
    """The writer, and whether its rows are known to come from the source's present place."""
    held, writer = held_info(folder, info), SplitWriter(folder, info, job, rows_per_file)
    place = info.sources[writer.split]
    same = held and place and held.sources.get(writer.split) == place
    return writer, not len(writer.index) or bool(same and not writer.index.has_format_1)


def _finish(update: Update, others: Sequence[Shard] | None, prune: bool | None) -> None:
    """Close every dataset, and raise if one still differs from what a fresh run would make.

    `others` are the shards of other array jobs, or None if the jobs divide the rows.
    """
    first, failed, refusals = update.writers[0], update.summary.failed, []
    index, count = first.job
    theirs = {shard.file_name for shard in others or ()}

    def owns(entry: Entry) -> bool:
        ours = job_of(entry.id, count) == index if others is None else entry.shard not in theirs
        return ours and prune is not False

    update.save_errors(first.folder, first.split, first.job)
    for writer in update.writers:
        if count > 1:
            if left := writer.finish_job(failed, owns):
                advice = "when all jobs have ended, run the command once without --shard"
                refusals.append(
                    UnsettledError(f"{writer.folder}: {left}; {advice}", update.summary)
                )
        elif (vanished := writer.finish(failed, bool(prune))) and prune is None:
            refusals.append(
                UnsettledError(
                    f"{writer.folder}: {len(vanished)} of its rows, such as '{vanished[0]}', are "
                    "no longer in the source or can no longer be read. All others are up to date. "
                    "Delete them with --prune, or keep them with --keep",
                    update.summary,
                )
            )
        elif prune:
            update.summary.removed = len(vanished)
    if refusals:
        raise refusals[0]


class UnsettledError(InputError):
    """The run did its work, but the dataset still holds rows that a fresh run would not make."""

    def __init__(self, message: str, summary: Summary) -> None:
        super().__init__(message)
        self.summary = summary


def tokenize_variants(
    source: Any,
    variants: Mapping[Path, dict[str, Any]],
    codec: Codec,
    *,
    split: str = "train",
    max_seconds: float | None = None,
    prune: bool | None = None,
    shard: tuple[int, int] = (0, 1),
    engine: str = "plain",
    workers: int | None = None,
    device: str = "auto",
    jobs: int = 1,
    rows_per_file: int = 5000,
    audio_root: Path | str | None = None,
    allow_pipes: bool = False,
) -> Summary:
    """Fill one dataset for each set of `encode` options. The first one gets the error log."""
    split = layout.split_name(split)
    if not 0 <= shard[0] < shard[1]:
        raise InputError(f"there is no shard {shard[0]}/{shard[1]}: i/n counts i from 0 to n - 1")
    if engine not in ENGINES:
        raise InputError(f"the engine is '{engine}'; it must be {' or '.join(ENGINES)}")
    if max_seconds is not None and not 1 <= max_seconds < math.inf:
        raise InputError(f"max_seconds is {max_seconds:g}; it must be at least 1")
    # A bad source or a bad option fails before anything is written.
    options = SourceOptions(locate(audio_root) if audio_root else None, allow_pipes)
    shards, name = open_source(source, options), source_name(source)
    rows = read_shards(shards, name)
    rows = itertools.chain([next(rows)], rows)
    encoder = CorpusEncoder(codec, list(variants.values()), max_seconds, jobs)
    encoder.warm_up()
    started = time.monotonic()

    with ExitStack() as stack:
        writers, cut = [], {"max_seconds": max_seconds} if max_seconds else {}
        for folder, variant in variants.items():
            if not is_local(folder):
                stack.enter_context(explained(folder))
            settings = {"token_rate": None} | codec.settings | variant | cut
            info = layout.DatasetInfo(
                model=codec.name,
                space=codec.space,
                settings=settings,
                sources={split: _place(source)},
            )
            stack.enter_context(sole_job(folder, split, shard))
            writer, is_same_source = _open_writer(folder, info, shard, rows_per_file)
            if not is_same_source and not prune:
                _refuse_another_source(writer, read_shards(shards, name))
            writers.append(writer)

        run: Engine = encoder.run
        actors = 1
        if engine == "ray":
            from dtm_zoo.corpus.cluster import ray_engine

            before = time.monotonic()
            run, actors = stack.enter_context(ray_engine(encoder, workers, device))
            started += time.monotonic() - before
        for writer in writers:
            record_source(writer.folder, writer.info)
            writer.start()

        update, others = Update(writers, run, name), None
        # With too few shards, some would idle. Format 1 does not say where a row came from.
        enough = len(shards) >= (shard[1] if shard[1] > 1 else actors)
        is_old = any(writer.index.has_format_1 for writer in writers)
        if enough and all(one.files for one in shards) and not is_old:
            for writer in writers:
                writer.divides = "shards"
            others = [one for n, one in enumerate(shards) if n % shard[1] != shard[0]]
            update.by_shards(shards[shard[0] :: shard[1]])
        else:
            update.by_rows(row for row in rows if job_of(row.id, shard[1]) == shard[0])
        update.summary.wall_seconds = time.monotonic() - started
        _finish(update, others, prune)
        update.summary.wall_seconds = time.monotonic() - started
    return update.summary


def tokenize(
    source: Any,
    out_dir: str | os.PathLike[str],
    codec: Codec,
    *,
    token_rate: float | None = None,
    **options: Any,
) -> Summary:
    """Bring one split of a token dataset up to date with a corpus.

    New and changed rows are encoded, and the others stay. Bad rows are skipped, and listed in
    `errors/`.

    Args:
        source: Anything that `read_source` takes.
        out_dir: A folder or a URL; new, empty, or a token dataset of the same settings.
        codec: The model.
        token_rate: Exactly this many tokens a second, in place of the model's threshold.
        **options: `split`; `max_seconds`, to cut longer recordings at pauses; `prune`, True to
            delete stored rows that the source has lost and False to keep them; `shard=(i, n)`,
            for one of n array jobs; `engine="ray"`, with its `workers` and their `device`;
            `jobs`, the threads that decode; `rows_per_file`; and `read_source`'s options.

    Returns:
        The counts of this call.

    Raises:
        InputError: If the source cannot be read, or the split came from another source or other
            settings. Also, once the work is done, if rows have vanished and `prune` is not given.

    Example:
        >>> tokenize("shards/*.tar", "tokens", load("vfr-ple-small"), max_seconds=30).written
    """
    variant = {} if token_rate is None else {"token_rate": token_rate}
    return tokenize_variants(source, {locate(out_dir): variant}, codec, **options)
