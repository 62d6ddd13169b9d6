"""Input stems: samples [frames, samples a frame] -> features [frames, width].

A frame is `hops` hops of the STFT.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtm_zoo.nn.kernels import Linear, project
from dtm_zoo.nn.stft import STFT
from dtm_zoo.nn.streams import Delay, Local, Overlap, Reach, Rows
from dtm_zoo.nn.transformer import RMSNorm


class ComplexStem(Local):
    """The paper's: real and imaginary parts through two convolutions."""

    def __init__(self, stft: STFT, hops: int, width: int, eps: float) -> None:
        super().__init__()
        self.stft, self.outputs = stft, width
        self.reach = Reach.of(stft.reach + 2, stft.reach + 3 - hops, hops)
        self.project = nn.Conv1d(2 * stft.bins, width, 3, padding=1)
        self.downsample = nn.Conv1d(width, width, 3, stride=hops, padding=1)
        self.norm = RMSNorm(width, eps)

    def compute(self, x: Tensor, first: int | Tensor) -> Tensor:
        spectrum = self.stft(x.flatten(1))
        parts = torch.cat([spectrum.real, spectrum.imag], dim=-1)
        return self.norm(F.silu(self.downsample(self.project(parts.mT))).mT)


class BandPath(nn.Module):
    """Points for PLE to follow, which depend on no weight and not on the absolute level.

    They hold the loudness of a few bands and a constant, which makes the cosine distance grow with
    the square of a change in loudness. The fingerprint does not cover the constants below, so they
    must never change for a released model.
    """

    BANDS, TOP_HERTZ, EXPONENT, FLOOR, CONSTANT = 16, 4000, 0.3, 1e-4, 3.0
    bands: Tensor

    def __init__(self, stft: STFT, hops: int, sample_rate: int) -> None:
        super().__init__()
        mels = (torch.linspace(0, sample_rate / 2, stft.bins) / 700).log1p()
        places = mels / math.log1p(self.TOP_HERTZ / 700) * (self.BANDS + 1)
        bands = (1 - (places - torch.arange(1, self.BANDS + 1)[:, None]).abs()).relu()
        self.register_buffer("bands", bands.repeat(1, hops) / (hops * stft.bins), persistent=False)

    def forward(self, power: Tensor) -> Tensor:
        """Power relative to the level, [frames, hops * bins] -> [frames, BANDS + 1]."""
        with torch.autocast(power.device.type, enabled=False):
            energy = project(power, self.bands)
        return F.pad(
            ((energy + self.FLOOR).log() * self.EXPONENT).exp(), (0, 1), value=self.CONSTANT
        )


class Spectrogram(Local):
    """Samples -> the power of each bin of each hop, [frames, hops * bins]."""

    def __init__(self, stft: STFT, hops: int) -> None:
        super().__init__()
        self.stft, self.hops, self.outputs = stft, hops, hops * stft.bins
        self.reach = Reach.of(stft.reach, stft.reach, hops)

    def compute(self, x: Tensor, first: int | Tensor) -> Tensor:
        return self.stft.power(x.flatten(1)).unflatten(1, (-1, self.hops)).flatten(2)


class MovingMean(Local):
    """[frames, hops] -> the mean over the hops of `window`. Near an end, it is over fewer."""

    def __init__(self, window: Reach, hops: int) -> None:
        super().__init__()
        self.window, self.outputs, self.reach = window, hops, Reach.of(*window, hops)

    def compute(self, x: Tensor, first: int | Tensor) -> Tensor:
        padded = F.pad(torch.stack([x, torch.ones_like(x)], 1).flatten(2), self.window)
        size = (1, sum(self.window) + 1)
        total, count = F.avg_pool2d(padded, size, 1, divisor_override=1).unbind(1)
        return (total / count).view_as(x)


class MagnitudeState(NamedTuple):
    spectrogram: Overlap | None = None
    level: Overlap | None = None
    power: Delay | None = None


class MagnitudeStem(nn.Module):
    """Compressed magnitudes relative to the level nearby, and that level.

    Loud and quiet speech then look alike, and a pause is nearly constant, so PLE passes over it.
    The level is the mean power over `level` hops before and after. A `BandPath` adds its columns.
    """

    EXPONENT = 0.3

    def __init__(
        self, stft: STFT, hops: int, width: int, level: Reach, path: BandPath | None = None
    ) -> None:
        super().__init__()
        self.hops, self.path = hops, path
        self.spectrogram, self.mean = Spectrogram(stft, hops), MovingMean(level, hops)
        self.reach = Reach(*map(sum, zip(self.spectrogram.reach, self.mean.reach, strict=True)))
        self.project = Linear(hops * stft.bins, width)
        self.level = nn.Parameter(torch.randn(width) * 0.1)

    def start(self) -> MagnitudeState:
        return MagnitudeState(self.spectrogram.start(), self.mean.start(), Delay())

    def forward(self, x: Rows, state: MagnitudeState | None = None) -> Rows:
        state = state or MagnitudeState()
        power = self.spectrogram(x, state.spectrogram).values.unflatten(1, (self.hops, -1))
        level = self.mean(x.following(power.mean(-1)), state.level).values + 1e-8
        if state.power:
            power = state.power.push(power, level.shape[0])
        relative = (power / level[..., None]).flatten(1)
        compressed = ((relative + 1e-8).log() * (self.EXPONENT / 2)).exp()
        features = self.project(3 * (compressed - 0.4)) + level[:, :1].log10() / 2 * self.level
        return x.following(torch.cat([features, self.path(relative)], 1) if self.path else features)
