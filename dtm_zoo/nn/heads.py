"""Output heads: features [frames, width] -> samples [frames, samples a frame].

A frame is `hops` hops of the STFT. The source-filter head has a module of its own.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtm_zoo.nn.stft import STFT, griffin_lim
from dtm_zoo.nn.streams import Local, Reach
from dtm_zoo.nn.transformer import RMSNorm, linear


class Prediction(NamedTuple):
    """What a head knows before it makes any sound, for losses that need no waveform."""

    log_magnitude: Tensor | None = None
    """[batch, hops, bins], from a head that trains without synthesis."""
    pitch: Tensor | None = None
    """Logits, [batch, hops, pitches]."""


class Head(Local):
    def __init__(self, stft: STFT, hops: int, reach: Reach) -> None:
        super().__init__()
        self.stft, self.hops, self.outputs, self.reach = stft, hops, hops * stft.hop, reach

    def predict(self, x: Tensor) -> Prediction:
        """From features [batch, frames, width]."""
        return Prediction()

    def _frames(self, spectrum: Tensor) -> Tensor:
        return self.stft.inverse(spectrum).unflatten(1, (-1, self.outputs))


class ComplexHead(Head):
    """The paper's: two transposed convolutions predict log-magnitude and phase."""

    MAX_MAGNITUDE = 100.0

    def __init__(self, stft: STFT, hops: int, width: int, eps: float) -> None:
        super().__init__(stft, hops, Reach.of(stft.reach + 2, stft.reach + 2, hops))
        self.upsample = nn.ConvTranspose1d(width, width, 3, hops, 1, output_padding=hops - 1)
        self.project = nn.ConvTranspose1d(width, 2 * stft.bins, 3, padding=1)
        self.norm = RMSNorm(2 * stft.bins, eps)

    def compute(self, x: Tensor, first: int | Tensor) -> Tensor:
        log_magnitude, phase = self.norm(F.silu(self.project(self.upsample(x.mT))).mT).chunk(2, -1)
        return self._frames(torch.polar(log_magnitude.exp().clamp(max=self.MAX_MAGNITUDE), phase))


class SpectrumHead(Head):
    """The heads that start from a predicted magnitude spectrum."""

    def __init__(self, stft: STFT, hops: int, width: int, reach: Reach) -> None:
        super().__init__(stft, hops, reach)
        self.project = linear(width, hops * stft.bins, bias=True)
        self.level = nn.Parameter(torch.zeros(width))
        nn.init.constant_(self.project.bias, -2.5)

    def by_hop(self, x: Tensor) -> Tensor:
        """[batch, frames, hops * n] -> [batch, frames * hops, n]."""
        return x.unflatten(2, (self.hops, -1)).flatten(1, 2)

    def log_magnitude(self, x: Tensor) -> Tensor:
        """[..., width] -> [..., hops * bins], in float32."""
        with torch.autocast(x.device.type, enabled=False):
            return (self.project(x) + (x * self.level).sum(-1, keepdim=True)).clamp(max=6.0)


class MagnitudeHead(SpectrumHead):
    """Predicts log-magnitudes alone; Griffin-Lim finds the phase, without gradient."""

    def __init__(self, stft: STFT, hops: int, width: int, iterations: int) -> None:
        reach = iterations * (stft.overlap - 1) + stft.reach
        super().__init__(stft, hops, width, Reach.of(reach, reach, hops))
        self.iterations = iterations

    def predict(self, x: Tensor) -> Prediction:
        return Prediction(self.by_hop(self.log_magnitude(x)))

    def compute(self, x: Tensor, first: int | Tensor) -> Tensor:
        magnitude = self.by_hop(self.log_magnitude(x)).exp()
        with torch.no_grad():
            start = torch.ones_like(magnitude, dtype=torch.complex64)
            start[..., 1::2] = -1
            phase = griffin_lim(self.stft, magnitude, start, self.iterations, 0.99)
        return self._frames(magnitude * phase)
