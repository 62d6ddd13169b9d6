"""Stage 2: making an audio cache from a corpus."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from tqdm import tqdm

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import atomic, digest, read_json, remove_scratch, sole_writer, write_json
from dtm_zoo.core.overwriting import claim_file
from dtm_zoo.corpus import Utterance
from dtm_zoo.corpus.heard import training_samples
from dtm_zoo.corpus.prefetch import prefetched
from dtm_zoo.corpus.spelling import spelled
from dtm_zoo.training.cache import (
    CHECKSUMS,
    ENDS,
    INDEX,
    SAMPLES,
    TEXTS,
    Cache,
    CacheInfo,
    compute_checksums,
)

SILENCE = 1e-4
log = logging.getLogger(__name__)


def _signature(utterances: Iterable[Utterance], *options: object) -> str:
    inputs = hashlib.sha256(repr(options).encode())
    for one in utterances:
        inputs.update(ascii((one.id, one.speaker, one.text, one.stamp())).encode())
    return inputs.hexdigest()[:16]


def _stored_info(folder: Path) -> CacheInfo | None:
    with suppress(InputError, FileNotFoundError):
        return CacheInfo.parse(read_json(folder / INDEX), folder)
    return None


def _is_whole(folder: Path) -> bool:
    try:
        Cache(folder).verify()
    except InputError:
        log.warning("%s: damaged, so it is made again", folder)
        return False
    return True


def _write(
    utterances: Iterable[Utterance],
    folder: Path,
    rate: int,
    min_seconds: float,
    jobs: int,
    inputs: str,
) -> CacheInfo:
    """Write all but the index, which is deleted until the caller writes it."""
    lengths, speakers, texts, contents, dropped = [], [], [], hashlib.sha256(), 0
    waves = prefetched(lambda utterance: utterance.read(rate), utterances, jobs, 4 * jobs)
    with atomic(folder / SAMPLES) as scratch, scratch.open("wb") as file:
        for utterance, future in tqdm(waves, desc=folder.name, unit=" files", disable=None):
            try:
                wave = future.result()
            except InputError as error:
                log.warning("left out: %s", error)
                dropped += 1
                continue
            if len(wave) < min_seconds * rate or np.abs(wave).max() < SILENCE:
                dropped += 1
                continue
            file.write(training_samples(wave).data)
            lengths.append(len(wave))
            speakers.append(utterance.speaker or "")
            texts.append(spelled(utterance.text or ""))
            contents.update(f"{utterance.id} {len(wave)}\n".encode())
        if not lengths:
            raise InputError(f"{folder}: no readable speech of {min_seconds} s or more")
        (folder / INDEX).unlink(missing_ok=True)
    log.info("%s: left out %d unreadable, silent or short utterances", folder.name, dropped)

    places = {name: place for place, name in enumerate(sorted(set(speakers) - {""}))}
    ends = np.cumsum(lengths)
    checksums = compute_checksums(folder / SAMPLES, ends, [places.get(s, -1) for s in speakers])
    with atomic(folder / ENDS) as scratch, scratch.open("wb") as file:
        np.save(file, ends)
    with atomic(folder / CHECKSUMS) as scratch, scratch.open("wb") as file:
        np.savez(file, **checksums._asdict())
    write_json(folder / TEXTS, texts)
    return CacheInfo(
        sample_rate=rate,
        utterances=len(lengths),
        samples=sum(lengths),
        speakers=list(places),
        digest=contents.hexdigest()[:16],
        inputs=inputs,
        checksum=checksums.digest(ends),
        texts=digest((folder / TEXTS).read_bytes()),
    )


def build_cache(
    read: Callable[[], Iterable[Utterance]],
    folder: Path,
    sample_rate: int = 16_000,
    min_seconds: float = 1.0,
    jobs: int = 1,
    *,
    license: str | None = None,
    credit: str | None = None,
    force: bool = False,
) -> CacheInfo:
    """Cache what `read` yields, but for unreadable, silent and short utterances.

    A cache that is whole and up to date is left alone. `license` and `credit` go on the cards of
    models that train on it; a rerun on the same utterances keeps them.
    """
    old = _stored_info(folder)
    if not (old or (folder / ".lock").exists()):
        for name in (INDEX, SAMPLES, ENDS, CHECKSUMS, TEXTS):
            claim_file(folder / name, "dtm-zoo cache", force=force)
    inputs = _signature(read(), sample_rate, min_seconds)
    with sole_writer(folder / ".lock", f"{folder}: another process is writing this cache"):
        info = _stored_info(folder)
        if not (info and info.inputs == inputs and _is_whole(folder)):
            remove_scratch(folder)
            info = _write(read(), folder, sample_rate, min_seconds, jobs, inputs)
        same = old if old and old.digest == info.digest else info
        terms = {"license": license or same.license, "credit": credit or same.credit}
        write_json(folder / INDEX, info.model_dump() | terms)
    return info.model_copy(update=terms)
