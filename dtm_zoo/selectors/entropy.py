"""Entropy-Mass: spans that hold equal shares of the waveform's entropy."""

from functools import cache

import numba
import numpy as np
from numpy.typing import NDArray

from dtm_zoo.core.errors import InputError
from dtm_zoo.selectors.frames import Frames, Starts
from dtm_zoo.selectors.partition import cheapest_partition, check_size

CENTRES, STEPS, REACH = 64, 16, 8
"""The histogram's centres; fine bins between two centres; centres that a sample reaches a side."""


@cache
def _cubics() -> NDArray[np.float64]:
    """[centre, step x power]: Gaussian weights, as cubics of a sample's place in its fine bin.

    They are right to 2e-8, so a frame needs only four sums a bin, not 64 exponentials a sample.
    """
    nodes = (np.polynomial.chebyshev.chebpts1(4) + 1) / 2
    places = (np.arange(STEPS)[:, None] + nodes) / STEPS
    weights = np.exp(-np.square(places[..., None] - np.arange(1 - REACH, 1 + REACH)) / 2)
    cubics = np.linalg.solve(np.vander(nodes, increasing=True), weights)
    return cubics.reshape(4 * STEPS, 2 * REACH).T.astype(np.float64, order="C")


@numba.njit(cache=True, fastmath=True)
def _entropy(histogram: NDArray[np.float64]) -> float:
    total, weighted = 0.0, 0.0
    for count in histogram:
        if count > 0:
            total, weighted = total + count, weighted + count * np.log2(count)
    return np.log2(total) - weighted / total if total else np.log2(CENTRES)


@numba.njit(cache=True, fastmath=True)
def _entropies(wave: NDArray, frames: int, cubics: NDArray) -> NDArray[np.float64]:
    entropies, sums = np.empty(frames), np.zeros((CENTRES * STEPS, 4))
    by_centre, longest = sums.reshape(CENTRES, 4 * STEPS), len(wave) // frames + 1
    bins, offsets = np.empty(longest, np.uint32), np.empty(longest)
    for frame in range(frames):
        samples = wave[frame * len(wave) // frames : (frame + 1) * len(wave) // frames]
        low, high = np.int32(CENTRES * STEPS), np.int32(0)
        for i in range(len(samples)):  # Apart from the sums below, this loop vectorises.
            sample = np.float64(min(max(samples[i], np.float32(-1)), np.float32(1)))
            place = (sample + 1) * ((CENTRES - 1) * STEPS / 2)
            fine = np.int32(place)
            bins[i], offsets[i] = fine, place - fine
            low, high = min(low, fine), max(high, fine)
        for i in range(len(samples)):
            at, x = bins[i], offsets[i]
            sums[at, 0] += 1.0
            sums[at, 1] += x
            sums[at, 2] += x * x
            sums[at, 3] += x * x * x
        histogram = np.zeros(CENTRES + 2 * REACH)
        for centre in range(low // STEPS, high // STEPS + 1):
            for reached in range(2 * REACH):
                weight = 0.0
                for term in range(4 * STEPS):
                    weight += by_centre[centre, term] * cubics[reached, term]
                histogram[centre + reached] += weight
            by_centre[centre] = 0
        entropies[frame] = _entropy(histogram[REACH - 1 : REACH - 1 + CENTRES])
    return entropies


def frame_entropies(frames: Frames) -> NDArray[np.float64]:
    """In bits, of each frame's soft histogram. The waveform is shared evenly among the frames."""
    wave = frames.waveform
    if wave is None or wave.ndim != 1 or not np.isfinite(wave).all():
        raise InputError("entropy-mass needs waveform=, a finite 1-D array in [-1, 1]")
    return _entropies(wave, len(frames), _cubics())


def entropy_mass(frames: Frames, count: int, longest: int) -> Starts:
    check_size(len(frames), count, longest)
    mass = np.append(0, frames.shared(frame_entropies).cumsum())
    ends = np.minimum(np.arange(len(frames)) + np.arange(1, longest + 1)[:, None], len(frames))
    return cheapest_partition(np.square(mass[ends] - mass[:-1] - mass[-1] / count), count)
