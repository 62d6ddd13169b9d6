"""Stage 2: training speech as one file of 16-bit samples, for fast random crops."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from pydantic import PositiveInt
from tqdm import tqdm

from dtm_zoo.audio import Wave
from dtm_zoo.audio.writing import to_pcm
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import atomic, read_json, remove_scratch, sole_writer, write_json
from dtm_zoo.core.settings import Settings
from dtm_zoo.corpus import Utterance
from dtm_zoo.corpus.prefetch import prefetched

INDEX, SAMPLES, ENDS = "cache.json", "samples.pcm", "ends.npy"
SILENCE = 1e-4
log = logging.getLogger(__name__)


class CacheInfo(Settings):
    sample_rate: PositiveInt
    utterances: PositiveInt
    samples: PositiveInt
    speakers: list[str]
    digest: str
    """Of the ids and lengths that it holds."""
    inputs: str
    """Of the files and options that it was made from."""


def _signature(utterances: Iterable[Utterance], *options: object) -> str:
    digest = hashlib.sha256(repr(options).encode())
    for utterance in utterances:
        source = getattr(utterance.audio, "source", None)
        stat = source.stat() if isinstance(source, Path) and source.exists() else None
        digest.update(ascii((utterance, stat and (stat.st_size, stat.st_mtime_ns))).encode())
    return digest.hexdigest()[:16]


def build_cache(
    read: Callable[[], Iterable[Utterance]],
    folder: Path,
    sample_rate: int,
    min_seconds: float,
    jobs: int,
) -> CacheInfo:
    """Leaves out what is unreadable, silent or too short. An up-to-date cache is left alone."""
    inputs = _signature(read(), sample_rate, min_seconds)
    with sole_writer(folder / ".lock", f"{folder}: another process is writing this cache"):
        if (folder / INDEX).is_file() and read_json(folder / INDEX).get("inputs") == inputs:
            return Cache(folder).info
        remove_scratch(folder)
        lengths, speakers, digest, dropped = [], set(), hashlib.sha256(), 0
        waves = prefetched(lambda utterance: utterance.read(sample_rate), read(), jobs, 4 * jobs)
        with atomic(folder / SAMPLES) as scratch, scratch.open("wb") as file:
            for utterance, future in tqdm(waves, desc=folder.name, unit=" files", disable=None):
                try:
                    wave = future.result()
                except InputError as error:
                    log.warning("left out: %s", error)
                    dropped += 1
                    continue
                if len(wave) < min_seconds * sample_rate or np.abs(wave).max() < SILENCE:
                    dropped += 1
                    continue
                file.write(to_pcm(wave).data)
                lengths.append(len(wave))
                speakers.add(utterance.speaker)
                digest.update(f"{utterance.id} {len(wave)}\n".encode())
            if not lengths:
                raise InputError(f"{folder}: no readable speech of {min_seconds} s or more")
            (folder / INDEX).unlink(missing_ok=True)
        with atomic(folder / ENDS) as scratch, scratch.open("wb") as file:
            np.save(file, np.cumsum(lengths))
        info = CacheInfo(
            sample_rate=sample_rate,
            utterances=len(lengths),
            samples=sum(lengths),
            speakers=sorted(filter(None, speakers)),
            digest=digest.hexdigest()[:16],
            inputs=inputs,
        )
        write_json(folder / INDEX, info.model_dump())
    log.info("%s: left out %d unreadable, silent or short utterances", folder.name, dropped)
    return info


class Cache:
    """Reads with plain seeks: a memory map would grow the process by every page it touched."""

    def __init__(self, folder: Path) -> None:
        if not (folder / INDEX).is_file():
            raise InputError(f"{folder}: no audio cache here; run stage 2 (dtm-zoo cache)")
        self.folder = folder
        self.info = CacheInfo.parse(read_json(folder / INDEX), folder / INDEX)
        self.ends = np.load(folder / ENDS)
        if (folder / SAMPLES).stat().st_size != 2 * self.info.samples:
            raise InputError(f"{folder}: the cache is damaged; delete it and run stage 2")

    def crop(self, samples: int, rng: np.random.Generator) -> Wave:
        """From one utterance, chosen in proportion to its length; zeros fill out a short one."""
        index = int(np.searchsorted(self.ends, rng.integers(self.info.samples), side="right"))
        start, end = int(self.ends[index - 1]) if index else 0, int(self.ends[index])
        start += int(rng.integers(max(end - start - samples, 0) + 1))
        count = min(samples, end - start)
        pcm = np.fromfile(self.folder / SAMPLES, "<i2", count, offset=2 * start)
        wave = np.zeros(samples, np.float32)
        wave[:count] = pcm * np.float32(2**-15)
        return wave
