"""Input stems: waveform [batch, samples] -> frames [batch, frames, width].

A stem's `context` is the number of frames on each side that can change an output frame.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtm_zoo.nn.kernels import Linear
from dtm_zoo.nn.stft import STFT
from dtm_zoo.nn.transformer import RMSNorm


class ComplexStem(nn.Module):
    """The paper's: real and imaginary parts through two convolutions, one frame for two hops."""

    def __init__(self, stft: STFT, width: int, eps: float) -> None:
        super().__init__()
        self.stft, self.context = stft, stft.overlap + 2
        self.project = nn.Conv1d(2 * stft.bins, width, 3, padding=1)
        self.downsample = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.norm = RMSNorm(width, eps)

    def forward(self, wave: Tensor) -> Tensor:
        spectrum = self.stft(wave)
        parts = torch.cat([spectrum.real, spectrum.imag], dim=-1)
        return self.norm(F.silu(self.downsample(self.project(parts.mT))).mT)


class MagnitudeStem(nn.Module):
    """Compressed magnitudes relative to the level nearby, and that level: one frame a hop.

    Loud and quiet speech then look alike, and a pause is nearly constant, so PLE passes over it.
    """

    LEVEL_REACH = 100
    EXPONENT = 0.3

    def __init__(self, stft: STFT, width: int) -> None:
        super().__init__()
        self.stft, self.context = stft, stft.overlap + self.LEVEL_REACH
        self.project = Linear(stft.bins, width)
        self.level = nn.Parameter(torch.randn(width) * 0.1)

    def forward(self, wave: Tensor) -> Tensor:
        spectrum = self.stft(wave)
        power = spectrum.real.square() + spectrum.imag.square()
        reach = self.LEVEL_REACH
        level = F.avg_pool1d(power.mean(-1), 2 * reach + 1, 1, reach, count_include_pad=False)
        level = level[..., None] + 1e-8
        compressed = ((power / level + 1e-8).log() * (self.EXPONENT / 2)).exp()
        return self.project(3 * (compressed - 0.4)) + level.log10() / 2 * self.level
