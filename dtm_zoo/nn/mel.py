"""The multi-scale mel distance: the paper's loss, and a score."""

import warnings

import torch
from torch import Tensor, nn
from torchaudio.transforms import MelSpectrogram


class MultiScaleMel(nn.Module):
    """L1 between log10 mel magnitudes, summed over windows of 32 to 2048 samples."""

    def __init__(self, sample_rate: int, padding: str = "constant") -> None:
        super().__init__()
        with warnings.catch_warnings(action="ignore"):  # Short windows leave some bands empty.
            self.scales = nn.ModuleList(
                MelSpectrogram(
                    sample_rate,
                    n_fft=32 << octave,
                    hop_length=8 << octave,
                    n_mels=5 << octave,
                    power=1.0,
                    pad_mode=padding,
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
