"""Path Length Equalization: cut wherever the features have travelled another `tau`."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Distances = NDArray[np.float64]


def cosine_distances(norms: Distances, dots: NDArray[np.float32]) -> Distances:
    """d_0 = 0 and d_t = 1 - cos(x_{t-1}, x_t), from each frame's length [..., frames] and its dot
    product with the next. Two zero vectors are alike."""
    scale, distances = norms[..., 1:] * norms[..., :-1], np.zeros(norms.shape)
    if np.count_nonzero(scale) == scale.size:
        np.subtract(1, dots / scale, out=distances[..., 1:])
    else:
        both_zero = norms[..., 1:] + norms[..., :-1] == 0
        distances[..., 1:] = 1 - dots / np.where(scale, scale, 1) - both_zero
    distances[distances < 1e-12] = 0
    return distances


def _dots(a: Tensor, b: Tensor) -> NDArray[np.float32]:
    if a.is_cpu:  # NumPy needs no array of the products.
        return np.vecdot(a.numpy(), b.numpy())
    return (a * b).sum(-1).numpy(force=True)


def neighbour_distances(features: Tensor) -> Distances:
    """PLE's steps: [..., frames, dim] -> [..., frames]."""
    x = features.detach().float()
    norms = np.sqrt(_dots(x, x), dtype=np.float64)
    return cosine_distances(norms, _dots(x[..., 1:, :], x[..., :-1, :]))


def crossings(path: Distances, tau: float) -> NDArray[np.bool_]:
    """Keep frame 0, and frame t where floor(S_t / tau) rises. `path` is S, [..., frames]."""
    levels, keep = np.floor(path / tau), np.empty(path.shape, bool)
    keep[..., 0] = True
    np.greater(levels[..., 1:], levels[..., :-1], out=keep[..., 1:])
    return keep


def tau_for_count(distances: Distances, count: float) -> float:
    """The tau at which `count` crossings are expected: sum(min(d / tau, 1)) = count.

    A step longer than tau keeps one frame however long it is, hence the minimum. More than
    `count` of the distances must be positive.
    """
    ascending = np.sort(distances)
    saturated = np.arange(len(ascending))[::-1]
    open_slots = count - saturated
    feasible = open_slots > 0
    return float((np.cumsum(ascending)[feasible] / open_slots[feasible]).min())


def ple_by_budget(distances: Distances, num_tokens: int) -> NDArray[np.bool_]:
    """A keep-mask [frames] with exactly `num_tokens` frames, from 1 to all of them.

    Each step is capped at tau, so it crosses at most once, and the path is scaled to end
    between crossing `num_tokens - 1` and the next. A flat path is cut evenly.
    """
    if num_tokens >= len(distances):
        return np.ones(len(distances), dtype=bool)
    steps = distances[1:] + 1e-12
    shares = np.minimum(steps / tau_for_count(steps, num_tokens - 0.5), 1.0)
    unit = 1 << 32  # Integer sums, so that rounding cannot add or lose a crossing.
    path = np.cumsum(np.concatenate([[0], np.rint(shares * unit).astype(np.int64)]))
    return np.diff(path // unit, prepend=-1) > 0
