"""The paper's multi-period and multi-scale STFT discriminators, and a cheap one for CPUs."""

import math
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Annotated, Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dtm_zoo.core.settings import Settings
from dtm_zoo.nn.stft import STFT


class DiscriminatorConfig(Settings):
    start_step: NonNegativeInt = 0
    design: Literal["normalized", "paper"] = "normalized"
    """Of the period and window discriminators: with weight norm, or as docs/paper.md describes."""
    periods: list[PositiveInt]
    period_channels: list[PositiveInt] = Field(min_length=1)
    windows: list[Annotated[int, Field(ge=4)]]
    window_channels: list[PositiveInt] = Field(min_length=1)
    patches: list[tuple[Annotated[int, Field(ge=32, multiple_of=8)], PositiveInt]] = Field([])
    """The window and hop of each patch discriminator."""
    share: float = Field(default=1, gt=0, le=1)
    """Of each batch that the discriminators judge."""


class Verdict(NamedTuple):
    features: list[Tensor]
    """The hidden layers' outputs."""
    scores: list[Tensor]
    """Near 1 where the audio seems real, and near 0 where it seems made."""


def least_squares(verdict: Verdict, target: float) -> Tensor:
    return torch.stack([(score.float() - target).square().mean() for score in verdict.scores]).sum()


class ConvJudge(nn.Module):
    """Convolutions over an image [batch, 1, height, width]."""

    def __init__(self, convs: Sequence[nn.Conv2d], paper: bool, slope: float = 0.1) -> None:
        super().__init__()
        self.convs = nn.ModuleList(convs if paper else map(weight_norm, convs))
        self.slope, self.padding = slope, "reflect" if paper else "constant"

    def judge(self, image: Tensor) -> Verdict:
        outputs = []
        for conv in self.convs:
            image = conv(image) if conv is self.convs[-1] else F.leaky_relu(conv(image), self.slope)
            outputs.append(image)
        return Verdict(outputs[:-1], outputs[-1:])


class PeriodDiscriminator(ConvJudge):
    """Sees the waveform folded into rows of one period."""

    def __init__(self, period: int, channels: Sequence[int], paper: bool) -> None:
        last_stride, score_kernel = (1, 2) if paper else (3, 3)
        strides = [3] * (len(channels) - 1) + [last_stride]
        layers = zip(pairwise([1, *channels]), strides, strict=True)
        convs = [nn.Conv2d(a, b, (5, 1), (stride, 1), (2, 0)) for (a, b), stride in layers]
        convs.append(nn.Conv2d(channels[-1], 1, (score_kernel, 1), padding=(1, 0)))
        super().__init__(convs, paper)
        self.period = period

    def forward(self, wave: Tensor, level: Tensor) -> Verdict:
        padded = F.pad(wave[:, None], (0, -wave.shape[1] % self.period), self.padding)
        return self.judge(padded.unflatten(2, (-1, self.period)))


class SpectrumDiscriminator(ConvJudge):
    """Sees the magnitude spectrogram at one window."""

    window: Tensor

    def __init__(self, window: int, channels: Sequence[int], paper: bool) -> None:
        widths = [1, *channels]
        convs = [nn.Conv2d(a, b, 5, 2, 2) for a, b in pairwise(widths[:-1])]
        convs += [nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise([*widths[-2:], 1])]
        for conv in convs if paper else ():
            nn.init.normal_(conv.weight, std=0.02)
        super().__init__(convs, paper, 0.2 if paper else 0.1)
        self.limits = (1e-7**0.5, 1e3**0.5) if paper else (0.0, math.inf)
        self.register_buffer("window", torch.hann_window(window), persistent=False)

    def forward(self, wave: Tensor, level: Tensor) -> Verdict:
        size = len(self.window)
        spectrum = torch.stft(
            wave, size, size // 2, window=self.window, pad_mode=self.padding, return_complex=True
        )
        return self.judge(spectrum.abs().clamp(*self.limits)[:, None])


class PatchDiscriminator(nn.Module):
    """Sees a spectrogram relative to the speech's level, as patches of a few bins.

    Patches make the first layer wide and the image small, which a CPU runs many times faster. It
    scores the image twice: early, for texture, and at the end, for harmonics and their movement.
    """

    def __init__(self, window: int, hop: int) -> None:
        super().__init__()
        self.stft, patches = STFT(window, hop), window // 8
        shapes = [(8, 32, (1, 1)), (32, 48, (1, 2)), (48, 64, (2, 2)), (64, 64, (1, 2))]
        self.convs = nn.ModuleList(nn.Conv2d(a, b, 3, stride, 1) for a, b, stride in shapes)
        for conv in self.convs:
            nn.init.kaiming_normal_(conv.weight, 0.2)  # type: ignore[arg-type]
        self.frequency = nn.Parameter(torch.randn(32, 1, patches) * 0.1)
        self.texture, self.structure = nn.Conv2d(48, 1, 1), nn.Conv2d(64, 1, 1)

    def forward(self, wave: Tensor, level: Tensor) -> Verdict:
        power = self.stft.power(wave)[..., :-1] / (0.375 * self.stft.n_fft * level[:, None, None])
        log_power = (power + 2e-6).log().unflatten(2, (-1, 4))
        image = torch.cat([2 * (0.15 * log_power).exp() - 1, 0.2 * log_power + 1], 3)
        image, features = self.convs[0](image.permute(0, 3, 1, 2)), []
        features.append(F.leaky_relu(image + self.frequency.to(image.dtype), 0.2))
        for conv in self.convs[1:]:
            features.append(F.leaky_relu(conv(features[-1]), 0.2))
        return Verdict(features, [self.texture(features[1]), self.structure(features[-1])])


class Discriminators(nn.Module):
    def __init__(self, config: DiscriminatorConfig) -> None:
        super().__init__()
        self.share, paper = config.share, config.design == "paper"
        self.judges = nn.ModuleList(
            [PeriodDiscriminator(p, config.period_channels, paper) for p in config.periods]
            + [SpectrumDiscriminator(w, config.window_channels, paper) for w in config.windows]
            + [PatchDiscriminator(window, hop) for window, hop in config.patches]
        )

    def forward(self, target: Tensor, *waves: Tensor) -> list[Verdict]:
        """A verdict on each of `waves`: `target` [batch, samples] itself, or copies of it."""
        crops = math.ceil(self.share * len(target))
        level, verdicts = target[:crops].square().mean(1) + 1e-8, []
        for wave in waves:
            features, scores = zip(*(j(wave[:crops], level) for j in self.judges), strict=True)
            verdicts.append(Verdict([*chain(*features)], [*chain(*scores)]))
        return verdicts
