"""Checking and resampling mono samples, the same way for files and arrays."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from dtm_zoo.core.errors import InputError

Wave = NDArray[np.float32]

MAX_SECONDS = 48 * 3600
"""The longest single clip."""
RATES = range(1_000, 768_001)
MAX_AMPLITUDE = 32.0
BLOCK = 1 << 16


def conform(blocks: Iterable[Wave], rate: int, target: int, name: str) -> Iterator[Wave]:
    """Check mono blocks at `rate`, and yield round(seconds * target) samples at `target`."""
    if rate not in RATES:
        raise InputError(
            f"{name}: the sample rate is {rate}; it must be a whole number of hertz "
            f"from {RATES[0]} to {RATES[-1]}"
        )
    resampler = soxr.ResampleStream(rate, target, 1) if rate != target else None
    read = written = 0
    for block in blocks:
        peak = np.abs(block).max(initial=0)
        if not np.isfinite(peak):
            raise InputError(f"{name}: holds NaN or infinite samples")
        if peak > MAX_AMPLITUDE:
            raise InputError(
                f"{name}: float samples reach {peak:.0f}, but full scale is 1; "
                "scale them, or pass integers"
            )
        read += len(block)
        if read > MAX_SECONDS * rate:
            raise InputError(f"{name}: longer than the limit of {MAX_SECONDS // 3600} hours")
        block = resampler.resample_chunk(block) if resampler else block
        written += len(block)
        yield block
    if not read:
        raise InputError(f"{name}: holds no samples")
    if resampler:
        tail = resampler.resample_chunk(np.zeros(0, np.float32), last=True)
        missing = max(round(read * target / rate), 1) - written
        yield np.pad(tail, (0, max(missing - len(tail), 0)))[:missing]


def stream_array(wave: Any, rate: int, target: int) -> Iterator[Wave]:
    """A 1-D array, or one with a single channel, as blocks at `target`. Integers are scaled."""
    array = np.asarray(wave)
    if array.ndim == 0 or (array.ndim > 1 and array.size != max(array.shape)):
        raise InputError(
            f"audio of shape {array.shape} is ambiguous: pass a 1-D array (average the channels "
            "of stereo), or a list of 1-D arrays for a batch"
        )
    if array.dtype.kind != "f" and array.dtype.name not in ("uint8", "int8", "int16", "int32"):
        raise InputError(
            f"audio of type {array.dtype} has no known full scale: pass floats in [-1, 1], "
            "or uint8, int16 or int32"
        )
    array = array.reshape(-1)
    scale = 1.0 if array.dtype.kind == "f" else 2.0 ** (1 - 8 * array.dtype.itemsize)
    middle = 128.0 if array.dtype.kind == "u" else 0.0
    blocks = (
        (array[start : start + BLOCK].astype(np.float32) - middle) * scale
        for start in range(0, len(array), BLOCK)
    )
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
