"""Losses on one magnitude spectrogram, weighted as hearing weights it.

They need no waveform, so a magnitude head trains on them without recovering any phase.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

ENVELOPE_SECONDS = 0.384


def _rms(x: Tensor, dim: int | tuple[int, ...]) -> Tensor:
    return (x.square().mean(dim) + 1e-8).sqrt()


def _power_law(x: Tensor, exponent: float) -> Tensor:
    return (x.log() * exponent).exp()


def third_octave_bands(bins: int, sample_rate: int) -> Tensor:
    """[bins, 17]: third octaves whose centres run from 150 Hz to 6 kHz."""
    edges = 150 * 2 ** ((torch.arange(18) - 0.5) / 3)
    edges = (edges / (sample_rate / 2) * (bins - 1)).round()
    index = torch.arange(bins)[:, None]
    return ((index >= edges[:-1]) & (index < edges[1:])).float()


def compressed_loss(power: Tensor, target: Tensor) -> Tensor:
    """Error of each bin's magnitude to the power 0.3, which keeps the harmonics."""
    return _rms(_power_law(power + 1e-12, 0.15) - _power_law(target + 1e-12, 0.15), (1, 2)).mean()


def loudness_loss(bands: Tensor, target: Tensor) -> Tensor:
    """Error of each band's loudness. Added sound is more audible than lost sound."""
    error = _power_law(bands + 1e-4, 0.23) - _power_law(target + 1e-4, 0.23)
    return _rms(error + 0.3 * error.relu(), (1, 2)).mean()


def log_band_loss(bands: Tensor, target: Tensor) -> Tensor:
    """L1 on log band energies, which keeps quiet consonants and the background."""
    return ((bands + 1e-5).log10() - (target + 1e-5).log10()).abs().mean() / 2


def envelope_loss(bands: Tensor, target: Tensor, frame_rate: float) -> Tensor:
    """1 - correlation of band envelopes over short segments, counted where there is speech."""
    frames = min(round(ENVELOPE_SECONDS * frame_rate), bands.shape[1])
    starts = torch.arange(0, bands.shape[1] - frames + 1, max(frames // 4, 1), device=bands.device)
    offsets = torch.arange(bands.shape[1], device=bands.device) - starts[:, None]
    mean = ((offsets >= 0) & (offsets < frames)) / frames  # [segments, frames]
    x, y = (bands + 1e-8).sqrt(), (target + 1e-8).sqrt()
    mean_x, mean_y = mean @ x, mean @ y
    var_x = (mean @ x.square() - mean_x.square()).clamp(min=0) + 1e-5
    var_y = (mean @ y.square() - mean_y.square()).clamp(min=0) + 1e-5
    correlation = (mean @ (x * y) - mean_x * mean_y + 1e-5) * (var_x * var_y).rsqrt()
    active = mean @ (target.sum(-1, keepdim=True) > 0.2).float()
    return ((1 - correlation) * active).mean() / (active.mean() + 1e-3)


class Spectra(NamedTuple):
    """Power [batch, frames, n] in each bin, mel band and third octave."""

    power: Tensor
    mel: Tensor
    octaves: Tensor


class Bands(nn.Module):
    """Scales each crop so that its target has unit mean power, and quiet ones count alike."""

    filters: Tensor

    def __init__(self, bins: int, sample_rate: int) -> None:
        super().__init__()
        mel = melscale_fbanks(bins, 0, sample_rate / 2, min(64, bins // 4), sample_rate)
        octaves = third_octave_bands(bins, sample_rate)
        self.sizes = [mel.shape[1], octaves.shape[1]]
        self.register_buffer("filters", torch.cat([mel, octaves], 1), persistent=False)

    def _spectra(self, power: Tensor) -> Spectra:
        return Spectra(power, *(power @ self.filters).split(self.sizes, -1))

    def forward(self, power: Tensor, target: Tensor) -> tuple[Spectra, Spectra]:
        """Both [batch, frames, bins]."""
        level = target.mean((1, 2), keepdim=True) + 1e-6
        return self._spectra(power / level), self._spectra(target / level)
