"""Entropy-Mass: spans that hold equal shares of the waveform's entropy."""

import math
from functools import cache

import numba
import numpy as np
from numpy.typing import NDArray

from dtm_zoo.core.errors import InputError
from dtm_zoo.selectors.frames import Frames, Starts
from dtm_zoo.selectors.partition import cheapest_partition, check_size

CENTRES, ORDERS = 64, 12


@cache
def _series() -> NDArray[np.float64]:
    """[nearest centre, order, centre]: Taylor coefficients of the Gaussian around each centre.

    The width is the centres' spacing, so a sample lies at most half a width from one, and twelve
    orders are right to 1e-8. A frame then needs sums of powers, not 64 exponentials a sample.
    """
    gap = np.arange(CENTRES)[None, :] - np.arange(CENTRES)[:, None]
    hermite = np.polynomial.hermite_e.hermevander(gap, ORDERS - 1)
    factorials = [math.factorial(order) for order in range(ORDERS)]
    return (hermite * np.exp(-(gap**2) / 2)[..., None] / factorials).transpose(0, 2, 1).copy()


@numba.njit(cache=True, fastmath={"contract"})
def _histograms(wave: NDArray, frames: int, series: NDArray) -> NDArray[np.float64]:
    histograms, moments = np.zeros((frames, CENTRES)), np.zeros((CENTRES, ORDERS))
    longest = len(wave) // frames + 1
    nearest, offsets = np.empty(longest, np.uint8), np.empty(longest)
    for frame in range(frames):
        moments[:] = 0
        samples = wave[frame * len(wave) // frames : (frame + 1) * len(wave) // frames]
        for i in range(len(samples)):  # Apart from the sums below, this loop vectorises.
            place = (min(max(np.float64(samples[i]), -1.0), 1.0) + 1) * ((CENTRES - 1) / 2)
            nearest[i] = np.int32(place + 0.5)
            offsets[i] = place - nearest[i]
        for i in range(len(samples)):
            sums, x = moments[nearest[i]], offsets[i]
            square, power = x * x, 1.0
            for order in range(0, ORDERS, 2):
                sums[order] += power
                sums[order + 1] += power * x
                power *= square
        histogram = histograms[frame]
        for near in range(CENTRES):
            for order in range(ORDERS if moments[near, 0] else 0):
                weight, terms = moments[near, order], series[near, order]
                for centre in range(CENTRES):
                    histogram[centre] += weight * terms[centre]
    return histograms


def frame_entropies(frames: Frames) -> NDArray[np.float64]:
    """In bits, of each frame's soft histogram. The waveform is shared evenly among the frames."""
    wave = frames.waveform
    if wave is None or wave.ndim != 1 or not np.isfinite(wave).all():
        raise InputError("entropy-mass needs waveform=, a finite 1-D array in [-1, 1]")
    histograms = np.maximum(_histograms(wave, len(frames), _series()), 1e-300)
    shares = histograms / histograms.sum(1, keepdims=True)
    return -(shares * np.log2(shares)).sum(1)


def entropy_mass(frames: Frames, count: int, longest: int) -> Starts:
    check_size(len(frames), count, longest)
    mass = np.append(0, frames.shared(frame_entropies).cumsum())
    ends = np.minimum(np.arange(len(frames)) + np.arange(1, longest + 1)[:, None], len(frames))
    return cheapest_partition(np.square(mass[ends] - mass[:-1] - mass[-1] / count), count)
