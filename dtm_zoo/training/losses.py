"""The paper's losses on waveforms."""

import warnings

import torch
from torch import Tensor, nn
from torchaudio.transforms import MelSpectrogram

Features = list[list[Tensor]]
"""For each sub-discriminator, its layers' outputs; the last is its score."""


class MultiScaleMel(nn.Module):
    """L1 between log10 mel magnitudes, summed over windows of 32 to 2048 samples."""

    def __init__(self, sample_rate: int) -> None:
        super().__init__()
        with warnings.catch_warnings(action="ignore"):  # Short windows leave some bands empty.
            self.scales = nn.ModuleList(
                MelSpectrogram(
                    sample_rate,
                    n_fft=32 << octave,
                    hop_length=8 << octave,
                    n_mels=5 << octave,
                    power=1.0,
                    pad_mode="constant",
                    norm="slaney",
                    mel_scale="slaney",
                )
                for octave in range(7)
            )

    def forward(self, wave: Tensor, target: Tensor) -> Tensor:
        errors = [
            (mel(wave).clamp(min=1e-5).log10() - mel(target).clamp(min=1e-5).log10()).abs().mean()
            for mel in self.scales
        ]
        return torch.stack(errors).sum()


def _least_squares(features: Features, target: float) -> Tensor:
    return torch.stack([(layers[-1].float() - target).square().mean() for layers in features]).sum()


def discriminator_loss(real: Features, fake: Features) -> Tensor:
    return _least_squares(real, 1) + _least_squares(fake, 0)


def adversarial_loss(fake: Features) -> Tensor:
    return _least_squares(fake, 1)


def feature_matching_loss(real: Features, fake: Features) -> Tensor:
    distances = [
        (made.float() - true.float()).abs().mean()
        for true_layers, made_layers in zip(real, fake, strict=True)
        for true, made in zip(true_layers[:-1], made_layers[:-1], strict=True)
    ]
    return torch.stack(distances).sum()
