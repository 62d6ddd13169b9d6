"""VARSTok's temporal-aware density peak clustering."""

from collections.abc import Iterator

import numba
import numpy as np
from numpy.typing import NDArray

from dtm_zoo.core.errors import InputError
from dtm_zoo.selectors.frames import Frames, Starts

NEIGHBOURS, PENALTY = 10, 0.2
MOST_FRAMES, BLOCK = 100_000, 1024


@numba.njit(cache=True)
def _separations(cosines: NDArray, densities: NDArray, first: int) -> NDArray[np.float64]:
    """delta: the least 1 - phi among denser frames, or the greatest if there is none."""
    separations = np.empty(len(cosines))
    for i in range(len(cosines)):
        row, own, nearest = cosines[i], densities[first + i], np.float32(-2)
        for j in range(len(row)):
            nearest = max(nearest, row[j] if densities[j] > own else np.float32(-2))
        separations[i] = (1 - (nearest if nearest > -2 else row.min())) / 2
    return separations


def _peaks(frames: Frames) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Unit vectors, and each frame's score g = rho * delta, where phi = (1 + cos) / 2."""
    if len(frames) > MOST_FRAMES:
        raise InputError(f"tadpc compares all pairs of frames, so its limit is {MOST_FRAMES}")
    unit = (
        frames.features * (1 / np.where(frames.norms, frames.norms, 1)).astype(np.float32)[:, None]
    )
    whole = [(0, unit @ unit.T)] if len(unit) <= BLOCK else None

    def blocks() -> Iterator[tuple[int, NDArray]]:
        yield from whole or ((i, unit[i : i + BLOCK] @ unit.T) for i in range(0, len(unit), BLOCK))

    neighbours, densities = max(min(NEIGHBOURS, len(unit) - 1), 1), np.empty(len(unit))
    for first, cosines in blocks():
        others = cosines.copy()
        np.fill_diagonal(others[:, first:], -1)
        others.partition(-neighbours)
        nearest = others[:, -neighbours:].sum(1, dtype=np.float64) / neighbours
        densities[first : first + BLOCK] = np.exp((1 + nearest) / 2)
    separations = [_separations(cosines, densities, first) for first, cosines in blocks()]
    return unit, densities * np.concatenate(separations)


@numba.njit(cache=True, fastmath={"reassoc", "contract"})
def _grow(unit: NDArray, scores: NDArray, order: NDArray, threshold: float, longest: int) -> Starts:
    free, opens = np.ones(len(unit), np.bool_), np.zeros(len(unit), np.bool_)
    for seed in order:
        if not free[seed]:
            continue
        free[seed], size, start = False, 1, seed
        for direction in (1, -1):
            t = seed + direction
            while 0 <= t < len(unit) and free[t] and size < longest:
                cosine = np.float32(0)
                for i in range(unit.shape[1]):
                    cosine += unit[seed, i] * unit[t, i]
                if (1 + cosine) / 2 - PENALTY * scores[t] <= threshold:
                    break
                free[t], size, start, t = False, size + 1, min(start, t), t + direction
        opens[start] = True
    return np.flatnonzero(opens)


def tadpc(frames: Frames, threshold: float, longest: int) -> Starts:
    """The free frame of the highest score seeds a span, which grows right and then left."""
    unit, scores = frames.shared(_peaks)
    return _grow(unit, scores, np.argsort(-scores, kind="stable"), threshold, longest)
