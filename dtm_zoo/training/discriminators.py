"""The multi-period and multi-scale STFT discriminators."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dtm_zoo.training.config import DiscriminatorConfig
from dtm_zoo.training.losses import Features


class ConvJudge(nn.Module):
    """Convolutions over an image [batch, 1, height, width]; returns every layer's output."""

    def __init__(self, convs: Sequence[nn.Conv2d]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(weight_norm(conv) for conv in convs)

    def judge(self, image: Tensor) -> list[Tensor]:
        outputs = []
        for conv in self.convs:
            image = conv(image) if conv is self.convs[-1] else F.leaky_relu(conv(image), 0.1)
            outputs.append(image)
        return outputs


class PeriodDiscriminator(ConvJudge):
    """Sees the waveform folded into rows of one period."""

    def __init__(self, period: int, channels: Sequence[int]) -> None:
        convs = [nn.Conv2d(a, b, (5, 1), (3, 1), (2, 0)) for a, b in pairwise([1, *channels])]
        super().__init__([*convs, nn.Conv2d(channels[-1], 1, (3, 1), padding=(1, 0))])
        self.period = period

    def forward(self, wave: Tensor) -> list[Tensor]:
        folded = F.pad(wave, (0, -wave.shape[1] % self.period)).unflatten(1, (-1, self.period))
        return self.judge(folded[:, None])


class SpectrumDiscriminator(ConvJudge):
    """Sees the magnitude spectrogram at one window."""

    window: Tensor

    def __init__(self, window: int, channels: Sequence[int]) -> None:
        widths = [1, *channels]
        convs = [nn.Conv2d(a, b, 5, 2, 2) for a, b in pairwise(widths[:-1])]
        convs += [nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise([*widths[-2:], 1])]
        super().__init__(convs)
        self.register_buffer("window", torch.hann_window(window), persistent=False)

    def forward(self, wave: Tensor) -> list[Tensor]:
        size = len(self.window)
        spectrum = torch.stft(
            wave, size, size // 2, window=self.window, pad_mode="constant", return_complex=True
        )
        return self.judge(spectrum.abs()[:, None])


class Discriminators(nn.Module):
    def __init__(self, config: DiscriminatorConfig) -> None:
        super().__init__()
        self.judges = nn.ModuleList(
            [PeriodDiscriminator(period, config.period_channels) for period in config.periods]
            + [SpectrumDiscriminator(window, config.window_channels) for window in config.windows]
        )

    def forward(self, *waves: Tensor) -> list[Features]:
        """Features for each of several batches [batch, samples]."""
        return [[judge(wave) for judge in self.judges] for wave in waves]
