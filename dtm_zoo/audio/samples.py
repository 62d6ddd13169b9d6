"""Checking and resampling mono samples, the same way for files and arrays."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dtm_zoo.core.errors import InputError

Wave = NDArray[np.float32]

MAX_SECONDS = 48 * 3600
"""The longest single clip."""
RATES = range(1_000, 768_001)
MAX_AMPLITUDE = 32.0
BLOCK, ARRAY_BLOCK = 1 << 16, 1 << 19
"""Samples. An utterance in memory is one block, which need not be joined again."""


def _one_dimensional(wave: Any) -> NDArray[Any]:
    array = np.asarray(wave)
    if array.ndim == 0 or sum(length != 1 for length in array.shape) > 1:
        raise InputError(
            f"audio of shape {array.shape} is ambiguous: pass a 1-D array (average the channels "
            "of stereo), or a list of 1-D arrays for a batch"
        )
    if array.dtype.kind != "f" and array.dtype.name not in ("uint8", "int8", "int16", "int32"):
        raise InputError(
            f"audio of type {array.dtype} has no known full scale: pass floats in [-1, 1], "
            "or uint8, int16 or int32"
        )
    return array.reshape(-1)


class Resampler:
    """Check mono audio and convert its rate, as the blocks arrive.

    However the input is split, the output is the same `round(seconds * target)` samples.

    Args:
        rate: The input's sample rate in Hz.
        target: The output's sample rate in Hz.
        name: What error messages call the audio.

    Raises:
        InputError: If `rate` is not a whole number from 1,000 to 768,000.

    Example:
        >>> resampler = Resampler(48_000, 16_000)
        >>> len(resampler.push(np.zeros(4800, np.int16))) + len(resampler.flush())
        1600
    """

    def __init__(self, rate: int, target: int, name: str = "audio") -> None:
        if rate not in RATES:
            raise InputError(
                f"{name}: the sample rate is {rate}; it must be a whole number of hertz "
                f"from {RATES[0]} to {RATES[-1]}"
            )
        self.rate, self.target, self.name = rate, target, name
        self._read = self._written = 0
        self._filter = None
        if rate != target:
            import soxr

            self._filter = soxr.ResampleStream(rate, target, 1)

    def push(self, block: Any) -> Wave:
        """Take the next samples, and return those that are ready, which may be none.

        Args:
            block: A 1-D array, which may be empty: floats in [-1, 1], or uint8, int16 or int32.

        Raises:
            InputError: For several channels, NaN, floats far past full scale, or over 48 hours.
        """
        array = _one_dimensional(block)
        wave = array.astype(np.float32)
        if array.dtype.kind != "f":
            middle = 128.0 if array.dtype.kind == "u" else 0.0
            wave = (wave - middle) * 2.0 ** (1 - 8 * array.dtype.itemsize)
        peak = np.maximum(wave.max(initial=0), -wave.min(initial=0))
        if not np.isfinite(peak):
            raise InputError(f"{self.name}: holds NaN or infinite samples")
        if peak > MAX_AMPLITUDE:
            raise InputError(
                f"{self.name}: float samples reach {peak:.0f}, but full scale is 1; "
                "scale them, or pass integers"
            )
        self._read += len(wave)
        if self._read > MAX_SECONDS * self.rate:
            raise InputError(f"{self.name}: longer than the limit of {MAX_SECONDS // 3600} hours")
        wave = self._filter.resample_chunk(wave) if self._filter else wave
        self._written += len(wave)
        return wave

    def flush(self) -> Wave:
        """End the input, and return the samples that the filter still held.

        Raises:
            InputError: If no sample was pushed.
        """
        if not self._read:
            raise InputError(f"{self.name}: holds no samples")
        tail = np.zeros(0, np.float32)
        if not self._filter:
            return tail
        tail = self._filter.resample_chunk(tail, last=True)
        missing = max(round(self._read * self.target / self.rate), 1) - self._written
        return np.pad(tail, (0, max(missing - len(tail), 0)))[:missing]


def conform(blocks: Iterable[Any], rate: int, target: int, name: str) -> Iterator[Wave]:
    """Pass mono blocks at `rate` through a `Resampler`."""
    resampler = Resampler(rate, target, name)
    yield from map(resampler.push, blocks)
    if len(tail := resampler.flush()):
        yield tail


def stream_array(wave: Any, rate: int, target: int) -> Iterator[Wave]:
    """A 1-D array, or one with a single channel, as blocks at `target`. Integers are scaled."""
    array = _one_dimensional(wave)
    blocks = (array[start : start + ARRAY_BLOCK] for start in range(0, len(array), ARRAY_BLOCK))
    return conform(blocks, rate, target, "audio")


def read_if_short(blocks: Iterable[Wave], limit: int) -> Wave | None:
    """The blocks joined; None as soon as they pass `limit` samples."""
    held = []
    for block in blocks:
        held.append(block)
        if (limit := limit - len(block)) < 0:
            return None
    return np.concatenate(held)


def resample(wave: Any, rate: int, target: int) -> Wave:
    return np.concatenate(list(stream_array(wave, rate, target)))
