"""Input stems: samples [frames, samples a frame] -> features [frames, width].

A frame is `hops` hops of the STFT.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtm_zoo.nn.kernels import Linear
from dtm_zoo.nn.stft import STFT
from dtm_zoo.nn.streams import Local, Reach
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

    def compute(self, x: Tensor, first: int) -> Tensor:
        spectrum = self.stft(x.flatten(1))
        parts = torch.cat([spectrum.real, spectrum.imag], dim=-1)
        return self.norm(F.silu(self.downsample(self.project(parts.mT))).mT)


class MagnitudeStem(Local):
    """Compressed magnitudes relative to the level nearby, and that level.

    Loud and quiet speech then look alike, and a pause is nearly constant, so PLE passes over it.
    The level is the mean power over `level` hops before and after.
    """

    EXPONENT = 0.3

    def __init__(self, stft: STFT, hops: int, width: int, level: Reach) -> None:
        super().__init__()
        self.stft, self.hops, self.outputs, self.level_reach = stft, hops, width, level
        self.reach = Reach.of(stft.reach + level.behind, stft.reach + level.ahead, hops)
        self.project = Linear(hops * stft.bins, width)
        self.level = nn.Parameter(torch.randn(width) * 0.1)

    def _level(self, power: Tensor) -> Tensor:
        """[batch, hops] -> [batch, hops]. Near an end, the mean is over fewer hops."""
        padded = F.pad(torch.stack([power, torch.ones_like(power)], 1), self.level_reach)
        window = (1, sum(self.level_reach) + 1)
        total, count = F.avg_pool2d(padded, window, 1, divisor_override=1).unbind(1)
        return total / count

    def compute(self, x: Tensor, first: int) -> Tensor:
        power = self.stft.power(x.flatten(1))
        level = self._level(power.mean(-1))[..., None] + 1e-8
        compressed = ((power / level + 1e-8).log() * (self.EXPONENT / 2)).exp()
        frames = (3 * (compressed - 0.4)).unflatten(1, (-1, self.hops)).flatten(2)
        return self.project(frames) + level[:, :: self.hops].log10() / 2 * self.level
