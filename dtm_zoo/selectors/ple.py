"""Path Length Equalization: cut wherever the features have travelled another `tau`."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Distances = NDArray[np.float64]
Array = TypeVar("Array", NDArray[Any], Tensor)


def cosine_distances(norms: Array, dots: Array) -> Array:
    """d_0 = 0 and d_t = 1 - cos(x_{t-1}, x_t), from each frame's length [..., frames] and its dot
    product with the next. Two zero vectors are alike."""
    before, after, distances = norms[..., :-1], norms[..., 1:], norms * 0
    scale = before * after
    steps = (before + after > 0) * 1 - dots / (scale + (scale == 0))
    distances[..., 1:] = steps * (steps >= 1e-12)
    return distances


def _dots(a: Tensor, b: Tensor) -> Tensor:
    if a.is_cpu and not torch.compiler.is_compiling():  # NumPy needs no array of the products.
        return torch.from_numpy(np.vecdot(a.numpy(), b.numpy()))
    return (a * b).sum(-1).cpu()


def neighbour_distances(features: Tensor) -> Tensor:
    """PLE's steps, in float64 on the CPU: [..., frames, dim] -> [..., frames]."""
    x = features.detach().float()
    return cosine_distances(_dots(x, x).double().sqrt(), _dots(x[..., 1:, :], x[..., :-1, :]))


def crossings(path: Array, tau: float) -> Array:
    """Keep frame 0, and frame t where floor(S_t / tau) rises. `path` is S, [..., frames]."""
    levels = path / tau // 1
    keep = levels >= 0
    keep[..., 1:] = levels[..., 1:] > levels[..., :-1]
    return keep


@dataclass
class PathState:
    """What PLE remembers of a stream. The sum S is never reset."""

    last: Tensor | None = None
    """The newest frame."""
    length: float | None = None
    """S at that frame."""

    def distances(self, features: Tensor) -> Tensor:
        """The steps to the next frames, [frames, dim] -> [frames]."""
        known = 0 if self.last is None else len(self.last)
        features = features if self.last is None else torch.cat([self.last, features])
        self.last = features[-1:].clone()
        return neighbour_distances(features)[known:]

    def crossings(self, distances: Tensor, tau: float) -> Tensor:
        """The keep-mask of the frames that those steps lead to."""
        known = distances.new_tensor([] if self.length is None else [self.length])
        path = torch.cat([known, distances]).cumsum(0)
        self.length = float(path[-1]) if len(path) else None
        return crossings(path, tau)[len(known) :]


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
