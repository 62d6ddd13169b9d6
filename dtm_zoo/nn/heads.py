"""Output heads: frames [batch, frames, width] -> a spectrum -> waveform [batch, samples].

A head's `context` is the number of frames on each side that can change an output sample.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtm_zoo.nn.stft import STFT, griffin_lim
from dtm_zoo.nn.transformer import RMSNorm, linear


class Spectrum(NamedTuple):
    log_magnitude: Tensor
    """[batch, STFT frames, bins]"""
    phase: Tensor | None


class ComplexHead(nn.Module):
    """The paper's: two transposed convolutions predict log-magnitude and phase."""

    MAX_MAGNITUDE = 100.0

    def __init__(self, stft: STFT, width: int, eps: float) -> None:
        super().__init__()
        self.stft, self.context = stft, stft.overlap + 2
        self.upsample = nn.ConvTranspose1d(width, width, 3, stride=2, padding=1, output_padding=1)
        self.project = nn.ConvTranspose1d(width, 2 * stft.bins, 3, padding=1)
        self.norm = RMSNorm(2 * stft.bins, eps)

    def forward(self, x: Tensor) -> Spectrum:
        return Spectrum(*self.norm(F.silu(self.project(self.upsample(x.mT))).mT).chunk(2, dim=-1))

    def synthesize(self, spectrum: Spectrum) -> Tensor:
        assert spectrum.phase is not None
        magnitude = spectrum.log_magnitude.exp().clamp(max=self.MAX_MAGNITUDE)
        return self.stft.inverse(torch.polar(magnitude, spectrum.phase))


class MagnitudeHead(nn.Module):
    """Predicts log-magnitudes alone; Griffin-Lim finds the phase, without gradient."""

    def __init__(self, stft: STFT, width: int, iterations: int) -> None:
        super().__init__()
        self.stft, self.iterations = stft, iterations
        self.context = (iterations + 1) * stft.overlap
        self.project = linear(width, stft.bins, bias=True)
        self.level = nn.Parameter(torch.zeros(width))
        nn.init.constant_(self.project.bias, -2.5)

    def forward(self, x: Tensor) -> Spectrum:
        shape = F.linear(x, self.project.weight).float() + self.project.bias
        level = (x * self.level).sum(-1, keepdim=True)
        return Spectrum((shape + level).clamp(max=6.0), None)

    def synthesize(self, spectrum: Spectrum) -> Tensor:
        magnitude = spectrum.log_magnitude.exp()
        with torch.no_grad():
            start = torch.ones_like(magnitude, dtype=torch.complex64)
            start[..., 1::2] = -1
            phase = griffin_lim(self.stft, magnitude, start, self.iterations, 0.99)
        return self.stft.inverse(magnitude * phase)
