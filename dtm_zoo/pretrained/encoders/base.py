"""Time grids, and what every encoder offers."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from dtm_zoo.audio import Wave

RATE = 16_000


class Grid(NamedTuple):
    """Frame i is centred at `first + i * hop` seconds."""

    hop: float
    first: float

    @classmethod
    def of_codec(cls, frame_rate: float) -> "Grid":
        """Frames that tile the audio from its start."""
        return cls(1 / frame_rate, 0.5 / frame_rate)

    def edges(self, starts: ArrayLike) -> NDArray[np.float64]:
        """The boundaries of spans: each start but the first lies between two frames."""
        return self.first + (np.asarray(starts)[1:] - 0.5) * self.hop

    def frames(self, seconds: float) -> int:
        return max(math.ceil(seconds / self.hop - 1e-9), 1)

    def interpolate(self, features: NDArray, onto: "Grid", frames: int) -> NDArray[np.float32]:
        """[any, dim] on this grid -> [frames, dim] on another, linearly."""
        places = (onto.first + np.arange(frames) * onto.hop - self.first) / self.hop
        places = places.clip(0, len(features) - 1)
        low, high = np.floor(places).astype(int), np.ceil(places).astype(int)
        share = (places - low).astype(np.float32)[:, None]
        return features[low] * (1 - share) + features[high] * share


CODEC_GRID = Grid.of_codec(12.5)
"""The boundary study's grid."""


class Encoder:
    grid: Grid
    window = 30 * RATE
    """Longer audio is encoded in windows of this many samples, a whole number of hops."""
    overhang = 0
    """Samples past a window that its last frame needs."""

    def _layers(self, wave: Wave) -> Tensor:
        """[layers, frames, dim] for one window. Frames past its end are dropped."""
        raise NotImplementedError

    def __call__(self, wave: Wave, layers: slice = slice(None)) -> NDArray[np.float32]:
        """Every layer's output for 16 kHz audio, [layers, frames, dim]; the last is the final."""
        parts = []
        for start in range(0, max(len(wave) - self.overhang, 1), self.window):
            frames = self.grid.frames(min(self.window, len(wave) - start) / RATE)
            with torch.no_grad():
                found = self._layers(wave[start : start + self.window + self.overhang])
            parts.append(found[layers, :frames].float().cpu())
        return torch.cat(parts, 1).numpy()
