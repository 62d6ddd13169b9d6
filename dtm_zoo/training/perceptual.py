"""Losses on one magnitude spectrogram, weighted as hearing weights it.

They need no waveform, so a magnitude head trains on them without recovering any phase.
"""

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


def compressed_loss(log_power: Tensor, target: Tensor) -> Tensor:
    """Error of each bin's magnitude to the power 0.3, which keeps the harmonics."""
    return _rms((log_power * 0.15).exp() - _power_law(target + 1e-12, 0.15), (1, 2)).mean()


def loudness_loss(bands: Tensor, target: Tensor) -> Tensor:
    """Error of each band's loudness. Added sound is more audible than lost sound."""
    error = _power_law(bands + 1e-4, 0.23) - _power_law(target + 1e-4, 0.23)
    return _rms(error + 0.3 * error.relu(), (1, 2)).mean()


def log_band_loss(bands: Tensor, target: Tensor) -> Tensor:
    """L1 on log band energies, which keeps quiet consonants and the background."""
    return ((bands + 1e-5).log10() - (target + 1e-5).log10()).abs().mean() / 2


def envelope_loss(bands: Tensor, target: Tensor, frames: int) -> Tensor:
    """1 - correlation of band envelopes over `frames`, counted where there is speech."""
    frames = min(frames, bands.shape[1])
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


class PerceptualLosses(nn.Module):
    """All four, after scaling each crop to unit mean power so that quiet ones count alike."""

    mel: Tensor
    octaves: Tensor

    def __init__(self, bins: int, hop: int, sample_rate: int) -> None:
        super().__init__()
        mel = melscale_fbanks(bins, 0, sample_rate / 2, min(64, bins // 4), sample_rate)
        self.register_buffer("mel", mel, persistent=False)
        self.register_buffer("octaves", third_octave_bands(bins, sample_rate), persistent=False)
        self.envelope_frames = round(ENVELOPE_SECONDS * sample_rate / hop)

    def forward(self, log_magnitude: Tensor, target_power: Tensor) -> dict[str, Tensor]:
        """Both [batch, frames, bins]."""
        level = target_power.mean((1, 2), keepdim=True) + 1e-6
        log_power, target = 2 * log_magnitude - level.log(), target_power / level
        power = log_power.exp()
        mel, target_mel = power @ self.mel, target @ self.mel
        return {
            "compressed": compressed_loss(log_power, target),
            "loudness": loudness_loss(mel, target_mel),
            "log_band": log_band_loss(mel, target_mel),
            "envelope": envelope_loss(
                power @ self.octaves, target @ self.octaves, self.envelope_frames
            ),
        }
