"""Selectors that look no further than the next frame."""

import bisect
from collections.abc import Sequence

import numba
import numpy as np
from numpy.typing import NDArray

from dtm_zoo.core.errors import InputError
from dtm_zoo.selectors.frames import Frames, Starts
from dtm_zoo.selectors.partition import best_cuts, limit_spans, meet_budget
from dtm_zoo.selectors.ple import Distances, ple_by_budget


def uniform(frames: Frames, count: int, longest: int) -> Starts:
    return np.arange(count) * len(frames) // count


def random(frames: Frames, count: int, longest: int) -> Starts:
    rng = np.random.default_rng(frames.seed)
    if longest > len(frames) - count:
        return np.sort(np.append(0, 1 + rng.choice(len(frames) - 1, count - 1, replace=False)))
    spare = rng.choice(count * (longest - 1), len(frames) - count, replace=False)
    lengths = 1 + np.bincount(spare % count, minlength=count)
    return lengths.cumsum() - lengths


def similarity(frames: Frames, threshold: float, longest: int) -> Starts:
    """FlexiCodec's: a frame opens a span if its cosine with the one before is at most this."""
    return limit_spans(1 - frames.distances <= threshold, longest)


def similarity_by_budget(frames: Frames, count: int, longest: int) -> Starts:
    return best_cuts(frames.distances, count, longest)


@numba.njit(cache=True)
def _walk(norms: NDArray[np.float64], dots: NDArray[np.float32], tau: float) -> NDArray[np.bool_]:
    """`crossings` of the summed `cosine_distances`, in one pass."""
    keep, path, level = np.ones(len(norms), np.bool_), 0.0, 0.0
    for frame in range(1, len(norms)):
        here, before = norms[frame], norms[frame - 1]
        if here or before:
            step = 1 - dots[frame - 1] / (here * before) if here and before else 1.0
            path += step if step >= 1e-12 else 0.0
        reached = np.floor(path / tau)
        keep[frame], level = reached > level, reached
    return keep


def ple(frames: Frames, tau: float, longest: int) -> Starts:
    """A cut that `longest` forces leaves the running sum alone."""
    if tau <= 0:
        raise InputError(f"ple needs a threshold above 0, not {tau}")
    return limit_spans(_walk(frames.norms, frames.dots, tau), longest)


@numba.njit(cache=True)
def _restarting_walk(steps: NDArray[np.float64], tau: float, longest: int) -> Starts:
    starts, count, path = np.zeros(len(steps), np.int64), 1, 0.0
    for frame in range(1, len(steps)):
        path += steps[frame]
        if path >= tau or frame - starts[count - 1] == longest:
            starts[count], count, path = frame, count + 1, 0.0
    return starts[:count]


def ple_reset(frames: Frames, tau: float, longest: int) -> Starts:
    """PLE whose path restarts at 0 at each kept frame, forced cuts included.

    A cut then depends only on the frames since the last one, so two versions of a clip that share
    one cut share all later ones. The overshoot is lost, so a rate needs a lower tau than PLE's.
    """
    if tau <= 0:
        raise InputError(f"ple-reset needs a threshold above 0, not {tau}")
    return _restarting_walk(frames.distances, tau, longest)


def restarting_tau(clips: Sequence[Distances], count: float, longest: int) -> float:
    """The lowest tau at which restarting paths cut `clips` into at most `count` spans."""
    low, high = 0.0, float(max(steps.sum() for steps in clips)) + 1
    for _ in range(50):
        tau = (low + high) / 2
        spans = sum(len(_restarting_walk(steps, tau, longest)) for steps in clips)
        low, high = (tau, high) if spans > count else (low, tau)
    return high


def restarts_by_budget(steps: Distances, count: int, longest: int) -> Starts:
    """Those of `restarting_tau`. The sharpest changes make up the rest."""
    starts = _restarting_walk(steps, restarting_tau([steps], count, longest), longest)
    return meet_budget(steps, starts, count, longest)


def ple_reset_with_budget(frames: Frames, count: int, longest: int) -> Starts:
    return restarts_by_budget(frames.distances, count, longest)


def ple_with_budget(frames: Frames, count: int, longest: int) -> Starts:
    """Forced cuts count too, so the path gets as many steps as leave room for them."""

    def cut(steps: int) -> Starts:
        return limit_spans(ple_by_budget(frames.distances, steps), longest)

    starts = cut(count)
    if len(starts) > count:
        starts = cut(bisect.bisect(range(1, count), count, key=lambda steps: len(cut(steps))))
    return meet_budget(frames.distances, starts, count, longest)
