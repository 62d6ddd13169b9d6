"""What a model heard in training, so that it is neither validated nor scored on it."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from dtm_zoo.audio import Wave
from dtm_zoo.audio.writing import to_pcm
from dtm_zoo.codecs.zoo.catalog import HEARD
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import atomic, digest

UNREADABLE = (OSError, ValueError, EOFError, KeyError, BadZipFile, NotImplementedError)
"""What NumPy raises on a missing or damaged array file."""


def training_samples(wave: Wave) -> NDArray[np.int16]:
    """Audio as a training cache holds it. What passes full scale is turned down, not clipped."""
    return to_pcm(wave / max(np.abs(wave).max(), 1))


def recording_hash(pcm: NDArray[np.int16]) -> int:
    """Names a recording by its samples, whatever its file is called."""
    return len(pcm) % 2**31 << 32 | zlib.crc32(pcm.data)


def _speaker_hash(speaker: str) -> int:
    return int(digest(speaker)[:15], 16)


@dataclass(frozen=True)
class Heard:
    """Hashes of the recordings and speakers in a model's training sets, and its ancestors'."""

    recordings: NDArray[np.int64]
    speakers: NDArray[np.int64]
    rates: NDArray[np.int64]
    """The sample rates at which the recordings were hashed."""

    @classmethod
    def of(cls, recordings: NDArray[np.int64], speakers: Iterable[str], rate: int) -> Self:
        return cls(
            recordings, np.fromiter(map(_speaker_hash, speakers), np.int64), np.array([rate])
        )

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """That of the model in `folder`; None if it does not say."""
        if not (folder / HEARD).is_file():
            return None
        try:
            with np.load(folder / HEARD) as stored:
                return cls(stored["recordings"], stored["speakers"], stored["rates"])
        except UNREADABLE:
            raise InputError(f"{folder / HEARD}: damaged; export the model again") from None

    def write(self, folder: Path) -> None:
        with atomic(folder / HEARD) as scratch, scratch.open("wb") as file:
            np.savez(file, **asdict(self))

    def __or__(self, other: Self) -> Self:
        return type(self)(*map(np.union1d, vars(self).values(), vars(other).values()))

    def has_speaker(self, speaker: str | None) -> bool:
        """Goes by the name alone, so two corpora that number their speakers may share some."""
        return bool(speaker and _speaker_hash(speaker) in self.speakers)

    def has_recording(self, read: Callable[[int], Wave]) -> bool:
        """Whether the same samples were heard. `read` takes a rate, as `Utterance.read` does."""
        waves = (read(rate) for rate in self.rates.tolist())
        return any(recording_hash(training_samples(wave)) in self.recordings for wave in waves)
