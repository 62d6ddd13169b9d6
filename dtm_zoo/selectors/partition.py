"""Partitions into spans: the exact dynamic programme, span limits and budgets."""

import numba
import numpy as np
from numpy.typing import NDArray

from dtm_zoo.core.errors import InputError
from dtm_zoo.selectors.frames import Starts
from dtm_zoo.selectors.ple import Distances

MOST_BYTES, MOST_STEPS = 1.2e9, 4e10


def check_size(frames: int, count: int, longest: int, extra_steps: float = 0) -> None:
    """Refuse at once what the programme, and `extra_steps` of scoring, cannot do in bounds."""
    cells = count * (min(frames - count, count * (longest - 1)) + 1)
    memory = cells * (1 if longest < 256 else 4) + 16 * frames * longest
    if memory > MOST_BYTES or cells * longest + extra_steps > MOST_STEPS:
        raise InputError(
            f"{count} spans of up to {longest} in {frames} frames is past the limit of an exact "
            f"search ({MOST_BYTES / 1e9:g} GB, {MOST_STEPS:.0e} steps); "
            "pass a smaller max_span, or cut the audio"
        )


@numba.njit(cache=True)
def _programme(costs: NDArray, count: int, choices: NDArray) -> Starts:
    longest, frames = costs.shape
    best, following = np.full(frames + 1, np.inf), np.empty(frames + 1)
    best[0] = 0.0
    lows = np.zeros(count + 1, np.int64)
    high = 0
    for k in range(1, count + 1):  # best[t]: the least cost of k spans that end before frame t.
        low_before, high_before = lows[k - 1], high
        low, high = max(k, frames - (count - k) * longest), min(k * longest, frames - count + k)
        lows[k] = low
        following[low : high + 1] = np.inf
        for length in range(1, longest + 1):
            first, stop = max(low - length, low_before), min(high - length, high_before) + 1
            if first >= stop:
                continue
            before, cost = best[first:stop], costs[length - 1, first:stop]
            totals = following[first + length : stop + length]
            chosen = choices[k - 1, first + length - low : stop + length - low]
            for i in range(stop - first):
                total = before[i] + cost[i]
                better = total < totals[i]
                totals[i] = total if better else totals[i]
                chosen[i] = length if better else chosen[i]
        best, following = following, best
    starts = np.empty(count if best[frames] < np.inf else 0, np.int64)
    end = frames
    for k in range(len(starts), 0, -1):
        end -= choices[k - 1, end - lows[k]]
        starts[k - 1] = end
    return starts


def cheapest_partition(costs: NDArray[np.float64], count: int) -> Starts:
    """The `count` spans of least total cost; `costs[length - 1, start]` is that of one span.

    The result is empty if every partition has an infinite cost.
    """
    longest, frames = costs.shape
    check_size(frames, count, longest)
    width = min(frames - count, count * (longest - 1)) + 1
    return _programme(
        costs, count, np.empty((count, width), np.uint8 if longest < 256 else np.int32)
    )


def best_cuts(scores: NDArray[np.float64], count: int, longest: int) -> Starts:
    """The `count` starts of the greatest total score, with no span over `longest`."""
    starts = np.sort(np.append(0, 1 + np.argsort(-scores[1:], kind="stable")[: count - 1]))
    if np.diff(starts, append=len(scores)).max() <= longest:
        return starts
    check_size(len(scores), count, longest)
    return cheapest_partition(np.tile(-scores, (longest, 1)), count)


@numba.njit(cache=True)
def limit_spans(keep: NDArray[np.bool_], longest: int) -> Starts:
    """The starts of a keep-mask, with longer gaps cut every `longest` frames."""
    starts = np.zeros(len(keep), np.int64)
    count = 1
    for frame in range(1, len(keep)):
        if keep[frame] or frame - starts[count - 1] == longest:
            starts[count] = frame
            count += 1
    return starts[:count]


@numba.njit(cache=True)
def is_partition(starts: Starts, frames: int, longest: int) -> bool:
    lengths = np.diff(np.append(starts, frames))
    return len(starts) > 0 and starts[0] == 0 and lengths.min() > 0 and lengths.max() <= longest


def meet_budget(steps: Distances, starts: Starts, count: int, longest: int) -> Starts:
    """Exactly `count` spans that keep as many of `starts` as can be, then the sharpest changes."""
    if len(starts) == count:
        return starts
    scores = steps / (2 * len(steps))
    scores[starts] += 1
    return best_cuts(scores, count, longest)
