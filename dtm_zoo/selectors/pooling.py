"""Exact searches for the spans whose means stand best for their frames."""

import numba
import numpy as np
from numpy.typing import NDArray

from dtm_zoo.selectors.frames import Frames, Starts
from dtm_zoo.selectors.partition import cheapest_partition, check_size


@numba.njit(cache=True, fastmath={"reassoc", "contract"})
def _gaps(features: NDArray[np.float32], longest: int) -> NDArray[np.float64]:
    """gaps[t, lag] = |x_t - x_{t - lag}|^2."""
    gaps = np.zeros((len(features), longest))
    for t in range(len(features)):
        for lag in range(1, min(longest, t + 1)):
            here, there, total = features[t], features[t - lag], np.float32(0)
            for i in range(len(here)):
                total += (here[i] - there[i]) * (here[i] - there[i])
            gaps[t, lag] = total
    return gaps


@numba.njit(cache=True, error_model="numpy")
def _span_costs(gaps: NDArray[np.float64], squared: bool) -> NDArray[np.float64]:
    """In a span of n, |x_i - mean|^2 = sum_j gap_ij / n - sum_{j<k} gap_jk / n^2."""
    frames, longest = gaps.shape
    costs, sums = np.full((longest, frames), np.inf), np.empty(longest)
    for start in range(frames):
        pairs = 0.0
        for last in range(min(longest, frames - start)):
            sums[last] = 0.0
            for i in range(last):
                sums[i] += gaps[start + last, last - i]
                sums[last] += gaps[start + last, last - i]
            pairs += sums[last]
            share, cost = 1 / (last + 1), 0.0
            for i in range(0 if squared else last + 1):
                cost += np.sqrt(max((sums[i] - pairs * share) * share, 0.0))
            costs[last, start] = pairs * share if squared else cost
    return costs


def _search(frames: Frames, count: int, longest: int, squared: bool) -> Starts:
    check_size(
        len(frames),
        count,
        longest,
        len(frames) * longest * (frames.features.shape[1] + 4 * longest),
    )
    return cheapest_partition(_span_costs(_gaps(frames.features, longest), squared), count)


def codecslime(frames: Frames, count: int, longest: int) -> Starts:
    """A span costs the sum of its frames' distances to its mean."""
    return _search(frames, count, longest, squared=False)


def optimal(frames: Frames, count: int, longest: int) -> Starts:
    """A span costs the sum of the squared distances, so no partition has a lower NMSE."""
    return _search(frames, count, longest, squared=True)


def span_means(features: NDArray, starts: Starts) -> NDArray:
    """[frames, dim] -> [spans, dim]."""
    lengths = np.diff(starts, append=len(features)).astype(features.dtype)
    return np.add.reduceat(features, starts) / lengths[:, None]


def nmse(features: NDArray, starts: Starts) -> float:
    """mean((x - its span's mean)^2) / mean(x^2)."""
    features = np.asarray(features, np.float64)
    pooled = np.repeat(span_means(features, starts), np.diff(starts, append=len(features)), axis=0)
    return float(np.square(features - pooled).sum() / max(np.square(features).sum(), 1e-30))
