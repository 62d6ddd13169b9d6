"""What a selector is given."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dtm_zoo.core.errors import InputError
from dtm_zoo.selectors.ple import cosine_distances

Starts = NDArray[np.int64]


def _floats(values: Any) -> NDArray[np.float32]:
    if isinstance(values, Tensor):
        values = values.float().numpy(force=True)
    return np.ascontiguousarray(values, np.float32)


class Frames:
    """One clip's `features` [frames, dim], and its `waveform` [samples] where that is known."""

    def __init__(self, features: Any, waveform: Any = None, seed: int = 0) -> None:
        self.features, self.seed = _floats(features), seed
        self.waveform = None if waveform is None else _floats(waveform)
        if self.features.ndim != 2 or not self.features.size:
            raise InputError(f"features have shape {self.features.shape}, not [frames, dim]")
        self.norms = np.sqrt(np.vecdot(self.features, self.features), dtype=np.float64)
        if not math.isfinite(self.norms @ self.norms):
            raise InputError("features hold NaN or infinite values")
        self._shared: dict[object, Any] = {}

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def dots(self) -> NDArray[np.float32]:
        """Each frame's dot product with the next, [frames - 1]."""
        return np.vecdot(self.features[1:], self.features[:-1])

    @cached_property
    def distances(self) -> NDArray[np.float64]:
        """PLE's steps, [frames]."""
        return cosine_distances(self.norms, self.dots)

    def shared[Result](self, compute: Callable[["Frames"], Result]) -> Result:
        """`compute(self)`, done once however many thresholds are tried."""
        if compute not in self._shared:
            self._shared[compute] = compute(self)
        return self._shared[compute]
