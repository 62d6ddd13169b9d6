"""Selectors that merge neighbours."""

import heapq

import numba
import numpy as np
from numpy.typing import NDArray

from dtm_zoo.selectors.frames import Frames, Starts
from dtm_zoo.selectors.partition import cheapest_partition, meet_budget


def atome(frames: Frames, count: int, longest: int) -> Starts:
    """A-ToMe: in each stage, the disjoint pairs of the greatest total cosine become averages."""
    level, starts = frames, np.arange(len(frames))
    while len(starts) > count:
        lengths = np.diff(starts, append=len(frames))
        costs = np.zeros((2, len(starts)))
        costs[1, :-1] = np.where(lengths[:-1] + lengths[1:] > longest, np.inf, level.distances[1:])
        kept = cheapest_partition(costs, max(count, -(-len(starts) // 2)))
        if not len(kept):  # The span limit forbids so many pairs.
            break
        if len(kept) > count:
            partners = np.append(kept[1:], len(starts)) - 1
            level = Frames((level.features[kept] + level.features[partners]) / 2)
        starts = starts[kept]
    return meet_budget(frames.distances, starts, count, longest)


@numba.njit(cache=True, fastmath={"reassoc", "contract"})
def _distance(a: NDArray[np.float32], b: NDArray[np.float32]) -> float:
    ab = aa = bb = np.float32(0)
    for i in range(len(a)):
        ab, aa, bb = ab + a[i] * b[i], aa + a[i] * a[i], bb + b[i] * b[i]
    if aa == 0 or bb == 0:
        return 0.0 if aa == bb else 1.0
    return 1 - ab / np.sqrt(np.float64(aa) * np.float64(bb))


@numba.njit(cache=True)
def _merge(features: NDArray[np.float32], count: int, threshold: float, longest: int) -> Starts:
    frames = len(features)
    sums, alive = features.copy(), np.ones(frames, np.bool_)
    before, end = np.arange(frames) - 1, np.arange(frames) + 1
    # A candidate: distance, then the start, the joint and the end of the two spans.
    heap = [(_distance(sums[t - 1], sums[t]), t - 1, t, t + 1) for t in range(1, frames)]
    heapq.heapify(heap)
    spans = frames
    while heap and spans > count:
        distance, left, right, stop = heapq.heappop(heap)
        if not alive[left] or end[left] != right or end[right] != stop or stop - left > longest:
            continue
        if 1 - distance <= threshold:
            break
        for i in range(sums.shape[1]):
            sums[left, i] += sums[right, i]
        alive[right], end[left], spans = False, stop, spans - 1
        if left:
            heapq.heappush(
                heap, (_distance(sums[before[left]], sums[left]), before[left], left, stop)
            )
        if stop < frames:
            before[stop] = left
            heapq.heappush(heap, (_distance(sums[left], sums[stop]), left, stop, end[stop]))
    return np.flatnonzero(alive)


def greedy(frames: Frames, threshold: float, longest: int) -> Starts:
    """Merge the two neighbouring spans whose means are most alike, while their cosine is above."""
    return _merge(frames.features, 1, threshold, longest)


def greedy_by_budget(frames: Frames, count: int, longest: int) -> Starts:
    return meet_budget(
        frames.distances, _merge(frames.features, count, -np.inf, longest), count, longest
    )
