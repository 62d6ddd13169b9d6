"""Path Length Equalization: cut wherever the features have travelled another `tau`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

Distances = NDArray[np.float64]
EXPORTED_DOUBLINGS = 24
"""A graph cannot count its own loops. This many follow 16 million tokens: days of speech."""


def cosine_distances[Array: (NDArray[Any], Tensor)](norms: Array, dots: Array) -> Array:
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


def crossings[Array: (NDArray[Any], Tensor)](path: Array, tau: float) -> Array:
    """Keep frame 0, and frame t where floor(S_t / tau) rises. `path` is S, [..., frames]."""
    levels = path / tau // 1
    keep = levels >= 0
    keep[..., 1:] = levels[..., 1:] > levels[..., :-1]
    return keep


def restarts(distances: Tensor, tau: float, longest: int) -> Tensor:
    """The keep-mask [..., frames] of a path that restarts at each kept frame.

    A span ends where its own path reaches tau, or after `longest` frames. Each frame points to the
    end of the span that it would start, and the pointers are followed in leaps that double.
    """
    frames = distances.shape[-1]
    padded = F.pad(distances, (0, longest))
    ahead = torch.stack([padded[..., k : k + frames + 1] for k in range(1, longest)], -1)
    places = torch.arange(frames + 1)
    leaps = (places + 1 + (ahead.cumsum(-1) < tau).sum(-1)).clamp(max=frames)
    kept = (places == 0).expand_as(leaps).long()
    for _ in range(EXPORTED_DOUBLINGS if torch.compiler.is_exporting() else frames.bit_length()):
        kept, leaps = kept.scatter_add(-1, leaps, kept), leaps.gather(-1, leaps)
    return kept[..., :frames] > 0


@dataclass
class PathState:
    """What PLE remembers of a stream."""

    frames: int = 0
    last: Tensor | None = None
    """The newest frame."""
    length: float | None = None
    """S at that frame."""
    open_span: Tensor | None = None
    """Of a path that restarts: the steps to the newest kept frame and to those after it."""

    def distances(self, features: Tensor) -> Tensor:
        """The steps to the next frames, [frames, dim] -> [frames]."""
        self.frames += features.shape[0]
        known = 0 if self.last is None else self.last.shape[0]
        features = features if self.last is None else torch.cat([self.last, features])
        self.last = features[-1:].clone()
        return neighbour_distances(features)[known:]

    def crossings(self, distances: Tensor, tau: float) -> Tensor:
        """The keep-mask of the frames that those steps lead to."""
        known = distances.new_tensor([] if self.length is None else [self.length])
        path = torch.cat([known, distances]).cumsum(0)
        self.length = float(path[-1]) if len(path) else None
        return crossings(path, tau)[len(known) :]

    def restarts(self, distances: Tensor, tau: float, longest: int) -> Tensor:
        """The same for a path that restarts."""
        steps = distances if self.open_span is None else torch.cat([self.open_span, distances])
        keep = restarts(steps, tau, longest)
        self.open_span = steps[keep.flip(0).cumsum(0).flip(0) - keep.long() == 0]
        return keep[steps.shape[0] - distances.shape[0] :]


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
