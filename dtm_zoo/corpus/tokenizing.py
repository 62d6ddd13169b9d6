"""Tokenize a corpus into a token dataset; the same call resumes."""

import itertools
import json
import logging
import os
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from dtm_zoo.audio import Clip, Wave, read_if_short, stream_audio
from dtm_zoo.codecs.base import Codec
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest
from dtm_zoo.corpus import store
from dtm_zoo.corpus.diskmap import DiskMap
from dtm_zoo.corpus.prefetch import prefetched
from dtm_zoo.corpus.sources import read_source
from dtm_zoo.corpus.utterance import Utterance
from dtm_zoo.tokens.sequence import Tokens

PRELOAD_SECONDS = 60
"""Longer audio is not decoded ahead: the codec streams it."""
WINDOW = 32
"""Utterances that are decoded ahead, and then batched by length."""
BATCH_SECONDS = 300
PART_SECONDS, PART_TOKENS = 60, 4_000_000
"""A file is written this often at least, which bounds memory and what a kill can lose."""
log = logging.getLogger(__name__)


@dataclass
class Summary:
    """What one process did."""

    written: int = 0
    already_done: int = 0
    failed: int = 0
    audio_seconds: float = 0.0
    wall_seconds: float = 0.0


def source_digest(source: Any) -> str:
    """Tells sources apart without recording a local path."""
    if not isinstance(source, str | os.PathLike):
        name = getattr(source, "_fingerprint", None) or repr(source)
    elif (path := Path(source).expanduser()).exists():
        name = str(path.resolve())
    else:
        name = str(source)
    return digest(name)


def _preload(utterance: Utterance, sample_rate: int) -> Wave | Clip:
    clip = utterance.clip()
    wave = read_if_short(stream_audio(clip, sample_rate), PRELOAD_SECONDS * sample_rate)
    return clip if wave is None else wave


def _batches(waves: dict[int, Wave], limit: int) -> Iterator[list[int]]:
    batch: list[int] = []
    samples = 0
    for index in sorted(waves, key=lambda index: len(waves[index])):
        if batch and samples + len(waves[index]) > limit:
            yield batch
            batch, samples = [], 0
        batch.append(index)
        samples += len(waves[index])
    if batch:
        yield batch


def _encode_window(
    codec: Codec, audios: dict[int, Wave | Clip], variants: Sequence[dict[str, Any]]
) -> Iterator[tuple[int, list[Tokens] | InputError]]:
    rate = codec.sample_rate
    waves = {i: a for i, a in audios.items() if not isinstance(a, Clip) and len(variants) == 1}
    for batch in _batches(waves, BATCH_SECONDS * rate):
        encoded = codec.encode([waves[index] for index in batch], rate, **variants[0])
        yield from ((index, [tokens]) for index, tokens in zip(batch, encoded, strict=True))
    for index in audios.keys() - waves.keys():
        try:
            yield index, codec.encode_variants(audios[index], rate, variants)
        except InputError as error:
            yield index, error


def encode_corpus(
    codec: Codec, utterances: Iterable[Utterance], variants: Sequence[dict[str, Any]], jobs: int
) -> Iterator[tuple[Utterance, list[Tokens] | InputError]]:
    """Each utterance's tokens in each variant, or its fault, in order. Decoding runs ahead."""
    loaded = prefetched(lambda one: _preload(one, codec.sample_rate), utterances, jobs, WINDOW)
    while window := list(itertools.islice(loaded, WINDOW)):
        results: dict[int, list[Tokens] | InputError] = {}
        audios = {}
        for index, (_, future) in enumerate(window):
            try:
                audios[index] = future.result()
            except InputError as error:
                results[index] = error
        results.update(_encode_window(codec, audios, variants))
        yield from ((utterance, results[index]) for index, (utterance, _) in enumerate(window))


class _SplitWriter:
    """One dataset being filled: what it has already, and the rows that await the next file."""

    def __init__(self, writer: store.PartWriter, split: str, rows_per_file: int) -> None:
        self.writer, self.rows_per_file = writer, rows_per_file
        self.keys, self.ids = DiskMap(), DiskMap()
        for key, stored_id in store.stored(writer.folder, split):
            self.keys.add(key)
            self.ids.add(stored_id)
        self.rows: list[tuple[Utterance, Tokens]] = []
        self.tokens, self.saved = 0, time.monotonic()

    def add(self, utterance: Utterance, tokens: Tokens) -> None:
        if utterance.key in self.keys:
            return
        # A file that was added since may want an id that an earlier run gave out.
        name = utterance.key if utterance.id in self.ids else utterance.id
        self.rows.append((replace(utterance, id=name, audio=Clip(b"")), tokens))
        self.tokens += len(tokens)
        due = time.monotonic() - self.saved > PART_SECONDS
        if due or len(self.rows) >= self.rows_per_file or self.tokens >= PART_TOKENS:
            self.flush()

    def flush(self) -> None:
        self.writer.write(self.rows)
        self.rows, self.tokens, self.saved = [], 0, time.monotonic()


def tokenize_variants(
    source: Any,
    variants: Mapping[Path, dict[str, Any]],
    codec: Codec,
    *,
    split: str = "train",
    shard: tuple[int, int] = (0, 1),
    jobs: int = 1,
    rows_per_file: int = 5000,
    audio_root: Path | None = None,
    allow_pipes: bool = False,
) -> Summary:
    """Fill one dataset for each set of `encode` options. The first one gets the error log."""
    split, summary, started = store.split_name(split), Summary(), time.monotonic()
    if not 0 <= shard[0] < shard[1]:
        raise InputError(f"there is no shard {shard[0]}/{shard[1]}: i/n counts i from 0 to n - 1")
    # A bad source or a bad option fails before anything is written.
    rows = read_source(source, audio_root=audio_root, allow_pipes=allow_pipes)
    utterances = itertools.chain([next(rows)], rows)
    options = list(variants.values())
    codec.encode_variants(np.zeros(codec.sample_rate // 4, np.float32), codec.sample_rate, options)

    with ExitStack() as stack:
        outputs = []
        for out, variant in variants.items():
            info = store.DatasetInfo(
                model=codec.name,
                space=codec.space,
                settings={"token_rate": None} | codec.settings | variant,
                sources={split: source_digest(source)},
            )
            writer = stack.enter_context(store.open_writer(out, info, shard))
            outputs.append(_SplitWriter(writer, split, rows_per_file))
        errors = next(iter(variants)) / "errors" / f"{split}-{shard[0]}-of-{shard[1]}.jsonl"
        errors.unlink(missing_ok=True)

        def is_due(utterance: Utterance) -> bool:
            if zlib.crc32(utterance.key.encode(errors="replace")) % shard[1] != shard[0]:
                return False
            done = all(utterance.key in output.keys for output in outputs)
            summary.already_done += done
            return not done

        results = encode_corpus(codec, filter(is_due, utterances), options, jobs)
        for utterance, result in tqdm(results, unit=" files", disable=None):
            if isinstance(result, InputError):
                summary.failed += 1
                log.warning("skipped %s", result)
                errors.parent.mkdir(exist_ok=True)
                with errors.open("a", encoding="utf-8") as file:
                    file.write(json.dumps({"id": utterance.id, "error": str(result)}) + "\n")
                continue
            summary.written += 1
            summary.audio_seconds += result[0].seconds
            for output, tokens in zip(outputs, result, strict=True):
                output.add(utterance, tokens)
        for output in outputs:
            output.flush()
    summary.wall_seconds = time.monotonic() - started
    return summary


def tokenize(
    source: Any,
    out_dir: str | os.PathLike[str],
    codec: Codec,
    *,
    token_rate: float | None = None,
    **options: Any,
) -> Summary:
    """Add what `out_dir` lacks of `source`. Bad files are skipped, and listed in `errors/`.

    `options` are those of `tokenize_variants`.
    """
    variant = {} if token_rate is None else {"token_rate": token_rate}
    return tokenize_variants(source, {Path(out_dir).expanduser(): variant}, codec, **options)
