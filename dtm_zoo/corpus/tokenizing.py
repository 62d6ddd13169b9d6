"""Tokenize a corpus into a token dataset; the same call resumes."""

import itertools
import json
import logging
import os
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from dtm_zoo.audio import Clip, Wave, stream_audio
from dtm_zoo.codecs.base import Codec
from dtm_zoo.corpus import store
from dtm_zoo.corpus.diskmap import DiskMap
from dtm_zoo.corpus.prefetch import prefetched
from dtm_zoo.corpus.sources import read_source
from dtm_zoo.corpus.utterance import Utterance
from dtm_zoo.errors import InputError
from dtm_zoo.files import digest
from dtm_zoo.tokens import Tokens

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
    clip, blocks, samples = utterance.clip(), [], 0
    for block in stream_audio(clip, sample_rate):
        blocks.append(block)
        samples += len(block)
        if samples > PRELOAD_SECONDS * sample_rate:
            return clip
    return np.concatenate(blocks)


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


def encode_corpus(
    codec: Codec, utterances: Iterable[Utterance], jobs: int, **options: Any
) -> Iterator[tuple[Utterance, Tokens | InputError]]:
    """Each utterance's tokens, or what is wrong with it, in order. Decoding runs ahead."""
    rate = codec.sample_rate
    loaded = prefetched(lambda one: _preload(one, rate), utterances, jobs, WINDOW)
    while window := list(itertools.islice(loaded, WINDOW)):
        results: dict[int, Tokens | InputError] = {}
        waves: dict[int, Wave] = {}
        for index, (_, future) in enumerate(window):
            try:
                audio = future.result()
                if isinstance(audio, Clip):
                    results[index] = codec.encode(audio, **options)
                else:
                    waves[index] = audio
            except InputError as error:
                results[index] = error
        for batch in _batches(waves, BATCH_SECONDS * rate):
            encoded = codec.encode([waves[index] for index in batch], rate, **options)
            results.update(zip(batch, encoded, strict=True))
        yield from ((utterance, results[index]) for index, (utterance, _) in enumerate(window))


def _remaining(
    utterances: Iterable[Utterance], out: Path, split: str, shard: tuple[int, int], summary: Summary
) -> Iterator[Utterance]:
    keys, ids = DiskMap(), DiskMap()
    for key, stored_id in store.stored(out, split):
        keys.add(key)
        ids.add(stored_id)
    for utterance in utterances:
        if zlib.crc32(utterance.key.encode(errors="replace")) % shard[1] != shard[0]:
            continue
        if utterance.key in keys:
            summary.already_done += 1
        else:  # A file that was added since may want an id that an earlier run gave out.
            yield replace(utterance, id=utterance.key) if utterance.id in ids else utterance


def tokenize(
    source: Any,
    out_dir: str | os.PathLike[str],
    codec: Codec,
    *,
    split: str = "train",
    token_rate: float | None = None,
    shard: tuple[int, int] = (0, 1),
    jobs: int = 1,
    rows_per_file: int = 5000,
    audio_root: Path | None = None,
    allow_pipes: bool = False,
) -> Summary:
    """Add what `out_dir` lacks of `source`. Bad files are skipped, and listed in `errors/`."""
    out, split, summary = Path(out_dir).expanduser(), store.split_name(split), Summary()
    if not 0 <= shard[0] < shard[1]:
        raise InputError(f"there is no shard {shard[0]}/{shard[1]}: i/n counts i from 0 to n - 1")
    codec.check_token_rate(token_rate)
    started = saved = time.monotonic()
    rows = read_source(source, audio_root=audio_root, allow_pipes=allow_pipes)
    utterances = itertools.chain([next(rows)], rows)  # A bad source fails before any writing.
    info = store.DatasetInfo(
        model=codec.name,
        space=codec.space,
        settings=codec.settings | {"token_rate": token_rate},
        sources={split: source_digest(source)},
    )
    with store.open_writer(out, info, shard) as writer:
        errors = out / "errors" / f"{split}-{shard[0]}-of-{shard[1]}.jsonl"
        errors.unlink(missing_ok=True)
        todo = _remaining(utterances, out, split, shard, summary)
        results = encode_corpus(codec, todo, jobs, token_rate=token_rate)
        part: list[tuple[Utterance, Tokens]] = []
        part_tokens = 0
        for utterance, result in tqdm(results, unit=" files", disable=None):
            if isinstance(result, InputError):
                summary.failed += 1
                log.warning("skipped %s", result)
                errors.parent.mkdir(exist_ok=True)
                with errors.open("a", encoding="utf-8") as file:
                    file.write(json.dumps({"id": utterance.id, "error": str(result)}) + "\n")
                continue
            part.append((replace(utterance, audio=Clip(b"")), result))
            part_tokens += len(result)
            summary.written += 1
            summary.audio_seconds += result.seconds
            due = time.monotonic() - saved > PART_SECONDS
            if due or len(part) >= rows_per_file or part_tokens >= PART_TOKENS:
                writer.write(part)
                part, part_tokens, saved = [], 0, time.monotonic()
        writer.write(part)
    summary.wall_seconds = time.monotonic() - started
    return summary
