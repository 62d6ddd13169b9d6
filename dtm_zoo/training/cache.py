"""The audio cache: speech as one file of 16-bit samples, for fast random crops."""

import json
import logging
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from dtm_zoo.audio import Wave, resample
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest, read_json
from dtm_zoo.core.settings import Settings
from dtm_zoo.corpus.heard import UNREADABLE, Heard, recording_hash

INDEX, SAMPLES, ENDS, CHECKSUMS = "cache.json", "samples.pcm", "ends.npy", "checksums.npz"
TEXTS = "texts.json"
BLOCK = 1 << 13
"""Samples under one checksum. A crop reads and checks only the blocks that it touches."""
log = logging.getLogger(__name__)


class CacheInfo(Settings):
    """cache.json"""

    sample_rate: PositiveInt
    utterances: PositiveInt
    samples: PositiveInt
    speakers: list[str]
    digest: str
    """Of the ids and lengths that it holds."""
    inputs: str
    """Of the files and options that it was made from."""
    checksum: str | None = None
    """Of the arrays beside this file. Caches of version 0.1 have none."""
    texts: str | None = None
    """A checksum of the transcripts. Caches of version 0.1 hold none."""
    license: str | None = None
    credit: str | None = None


class Checksums(NamedTuple):
    """checksums.npz"""

    blocks: NDArray[np.uint32]
    recordings: NDArray[np.int64]
    """Each utterance's `recording_hash`."""
    speakers: NDArray[np.int64]
    """Each utterance's place in `CacheInfo.speakers`, or -1."""

    def digest(self, ends: NDArray[np.int64]) -> str:
        return digest(*(array.tobytes() for array in (ends, *self)))


def compute_checksums(path: Path, ends: NDArray[np.int64], speakers: list[int]) -> Checksums:
    with path.open("rb") as file:
        blocks = [zlib.crc32(block) for block in iter(lambda: file.read(2 * BLOCK), b"")]
        file.seek(0)
        recordings = [recording_hash(np.fromfile(file, "<i2", n)) for n in np.diff(ends, prepend=0)]
    return Checksums(np.array(blocks, "<u4"), np.array(recordings, "<i8"), np.array(speakers))


class Cache:
    """A folder from `dtm-zoo cache`. Whatever is read from it is checked.

    It reads with plain seeks: a memory map would grow the process by every page it touched.
    """

    def __init__(self, folder: Path) -> None:
        if not (folder / INDEX).is_file():
            raise InputError(f"{folder}: no audio cache here; run stage 2 (dtm-zoo cache)")
        self.folder = folder
        self.info = info = CacheInfo.parse(read_json(folder / INDEX), folder / INDEX)
        try:
            self.ends = np.load(folder / ENDS)
            sizes = {(folder / SAMPLES).stat().st_size / 2, self.ends[-1], info.samples}
            self.checksums = self._read_checksums()
        except UNREADABLE:
            raise self._damaged() from None
        if len(sizes) > 1 or info.checksum not in (None, self.checksums.digest(self.ends)):
            raise self._damaged()

    def _read_checksums(self) -> Checksums:
        if self.info.checksum:
            with np.load(self.folder / CHECKSUMS) as stored:
                return Checksums(*(stored[name] for name in Checksums._fields))
        log.info("%s: computing checksums, which `dtm-zoo cache` would store", self.folder)
        return compute_checksums(self.folder / SAMPLES, self.ends, [-1] * len(self.ends))

    def _damaged(self) -> InputError:
        return InputError(
            f"{self.folder}: the cache is damaged; run stage 2 (dtm-zoo cache) again to remake it"
        )

    @property
    def identity(self) -> str:
        """Equal for caches of the same samples in the same order."""
        arrays = self.checksums.recordings, self.checksums.blocks
        return digest(str(self.info.sample_rate), *(array.tobytes() for array in arrays))

    @property
    def heard(self) -> Heard:
        return Heard.of(self.checksums.recordings, self.info.speakers, self.info.sample_rate)

    @cached_property
    def texts(self) -> list[str]:
        """Each utterance's `spelled` transcript, which is empty if it has none."""
        if self.info.texts is None:
            return [""] * len(self.ends)
        with suppress(OSError, ValueError):
            stored = (self.folder / TEXTS).read_bytes()
            if digest(stored) == self.info.texts:
                return list(json.loads(stored))
        raise self._damaged()

    def span(self, index: int) -> tuple[int, int]:
        """Where an utterance starts and ends, in samples."""
        return int(self.ends[index - 1]) if index else 0, int(self.ends[index])

    def read(self, start: int, end: int) -> Wave:
        first, last = start // BLOCK, -(-end // BLOCK)
        count, offset = (last - first) * BLOCK, first * BLOCK
        pcm = np.fromfile(self.folder / SAMPLES, "<i2", count, offset=2 * offset)
        found = [zlib.crc32(pcm[i : i + BLOCK].data) for i in range(0, len(pcm), BLOCK)]
        if found != self.checksums.blocks[first:last].tolist():
            raise self._damaged()
        return pcm[start - offset : end - offset] * np.float32(2**-15)

    def verify(self) -> None:
        """Read all of it."""
        _ = self.texts
        for start in range(0, self.info.samples, step := 256 * BLOCK):
            self.read(start, min(start + step, self.info.samples))

    def _choose(self, rng: np.random.Generator) -> int:
        """An utterance, in proportion to its length."""
        return int(np.searchsorted(self.ends, rng.integers(self.info.samples), side="right"))

    def _excerpt(self, index: int, samples: int, rng: np.random.Generator) -> Wave:
        """At most `samples` from anywhere in an utterance."""
        start, end = self.span(index)
        start += int(rng.integers(max(end - start - samples, 0) + 1))
        return self.read(start, min(start + samples, end))

    def crop(self, samples: int, rng: np.random.Generator) -> Wave:
        """From one utterance; zeros fill out a short one."""
        wave = self._excerpt(self._choose(rng), samples, rng)
        return np.pad(wave, (0, samples - len(wave))) if len(wave) < samples else wave

    def passage(self, samples: int, rng: np.random.Generator) -> tuple[Wave, str, int]:
        """Utterances one after another, the last of them cut to fit.

        Also returns the text and the samples of the whole, transcribed ones at the start.
        """
        waves, texts, filled, spoken = [], [], 0, 0
        while filled < samples:
            start, end = self.span(index := self._choose(rng))
            waves.append(self._excerpt(index, samples - filled, rng))
            if spoken == filled and len(waves[-1]) == end - start and self.texts[index]:
                texts.append(self.texts[index])
                spoken += end - start
            filled += len(waves[-1])
        return np.concatenate(waves), " ".join(texts), spoken

    def utterances(self) -> Iterator["CachedUtterance"]:
        for index, speaker in enumerate(self.checksums.speakers.tolist()):
            yield CachedUtterance(
                self, index, self.info.speakers[speaker] if speaker >= 0 else None
            )


@dataclass(frozen=True)
class CachedUtterance:
    """Reads like a corpus's `Utterance`, but needs no decoder."""

    cache: Cache
    index: int
    speaker: str | None

    def read(self, sample_rate: int) -> Wave:
        wave = self.cache.read(*self.cache.span(self.index))
        return resample(wave, self.cache.info.sample_rate, sample_rate)
