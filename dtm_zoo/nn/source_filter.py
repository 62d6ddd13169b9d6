"""A head that makes sound in one pass, by filtering a pulse train and noise.

The decoder gives a magnitude spectrum and a pitch. A small network then looks at that spectrum
beside those of the two sources, and says for each bin how to correct the magnitude, how to mix the
sources, and how much of their fine structure to keep. The pulses get the minimum phase of the
spectrum's envelope.
"""

from dataclasses import dataclass
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtm_zoo.nn import excitation
from dtm_zoo.nn.heads import Prediction, SpectrumHead
from dtm_zoo.nn.kernels import Linear, project
from dtm_zoo.nn.stft import STFT
from dtm_zoo.nn.streams import Overlap, Reach, Rows

PATCH = 4
"""Bins that the refiner treats as one position."""
LAYERS = 3
PITCH_BAND_HERTZ = 3000


class Refiner(nn.Module):
    """Convolutions over time and frequency, which see `lookahead` hops ahead."""

    def __init__(self, bins: int, channels: int, lookahead: int) -> None:
        super().__init__()
        self.ahead = [index < lookahead for index in range(LAYERS)]
        self.convs = nn.ModuleList(
            nn.Conv2d(channels if index else 3 * PATCH, channels, 3, padding=(2 - ahead, 1))
            for index, ahead in enumerate(self.ahead)
        )
        self.frequency = nn.Parameter(torch.randn(bins // PATCH, channels) * 0.1)
        self.out = Linear(channels, 3 * PATCH)
        self.out.weight.data *= 0.1
        nn.init.zeros_(self.out.bias)

    def forward(self, spectra: list[Tensor], context: Tensor) -> Tensor:
        """Three of [batch, hops, bins] and [batch, hops, channels] -> [3, batch, hops, bins]."""
        hops = context.shape[1]
        patches = torch.cat([x[..., :-1].unflatten(2, (-1, PATCH)) for x in spectra], 3)
        x = self.convs[0](patches.permute(0, 3, 1, 2))[:, :, :hops]
        x = x + (self.frequency + context[:, :, None]).permute(0, 3, 1, 2).to(x.dtype)
        for conv in self.convs[1:]:
            x = x + conv(F.leaky_relu(x, 0.1))[:, :, :hops]
        x = self.out(F.leaky_relu(x, 0.1).permute(0, 2, 3, 1))
        x = x.unflatten(3, (3, PATCH)).movedim(3, 0).flatten(3).float()
        return torch.cat([x, x[..., -1:]], -1)


class Mixer(nn.Module):
    """The output's spectrum as [batch, hops, bins, 2]. It is a module so that it can compile."""

    def forward(
        self, log_magnitude: Tensor, refined: Tensor, pulses: Tensor, phase: Tensor, noise: Tensor
    ) -> Tensor:
        correction, voicing, texture = refined
        prior = torch.linspace(3, -1, voicing.shape[-1], device=voicing.device)
        voiced = (2 * voicing + prior).sigmoid()
        unvoiced, cos, sin = 1 - voiced, voiced * phase.cos(), voiced * phase.sin()
        real = pulses[0] * cos - pulses[1] * sin + unvoiced * noise[0]
        imaginary = pulses[0] * sin + pulses[1] * cos + unvoiced * noise[1]
        total = voiced * voiced + unvoiced * unvoiced
        log_source = 0.5 * ((real * real + imaginary * imaginary) / total + 1e-4).log()
        wanted = (log_magnitude + correction + (2 * texture - 1).sigmoid() * log_source).clamp(
            max=6
        )
        gain = (wanted - log_source).exp() / total.sqrt()
        return torch.stack([real * gain, imaginary * gain], -1)


@dataclass
class SourceState(Overlap):
    phase: int = 0
    """Of the pulse train after the newest frame, in 1 / CYCLE of a cycle."""


class SourceFilterHead(SpectrumHead):
    log_pitches: Tensor
    noise: Tensor
    minimum_phase: Tensor

    def __init__(
        self, stft: STFT, hops: int, width: int, sample_rate: int, channels: int, lookahead: int
    ) -> None:
        around = 1 + 2 * stft.reach  # The pitch's glide, the sources' STFT, and the inverse.
        reach = Reach.of(around + 2 * LAYERS - lookahead, around + lookahead, hops)
        super().__init__(stft, hops, width, reach)
        self.hop_seconds = stft.hop / sample_rate
        self.low_bins = min(PITCH_BAND_HERTZ * stft.n_fft // sample_rate, stft.bins)
        self.pitch = nn.Sequential(
            Linear(width + hops * self.low_bins, width),
            nn.ReLU(),
            Linear(width, hops * len(excitation.LOG_PITCHES)),
        )
        self.context = Linear(width, hops * channels)
        self.refiner, self.mixer = Refiner(stft.bins, channels, lookahead), Mixer()
        self.register_buffer("log_pitches", excitation.LOG_PITCHES.clone(), persistent=False)
        self.register_buffer("noise", excitation.noise_loop(stft), persistent=False)
        minimum_phase = excitation.minimum_phase_map(stft, sample_rate)
        self.register_buffer("minimum_phase", minimum_phase, persistent=False)

    def _pitch_logits(self, x: Tensor, log_magnitude: Tensor) -> Tensor:
        low = log_magnitude.detach().unflatten(-1, (self.hops, -1))[..., : self.low_bins]
        return self.pitch(torch.cat([x, (low - low.mean(-1, keepdim=True)).flatten(-2)], -1))

    def predict(self, x: Tensor) -> Prediction:
        return Prediction(pitch=self.by_hop(self._pitch_logits(x, self.log_magnitude(x))))

    def start(self) -> SourceState:
        return SourceState(self.reach, self.outputs)

    def forward(self, x: Rows, state: Overlap | None = None) -> Rows:
        """Add to each frame the pulse train's phase, which is all that depends on the far past."""
        log_magnitude = self.log_magnitude(x.values)
        with torch.no_grad():
            logits = self._pitch_logits(x.values, log_magnitude).unflatten(1, (self.hops, -1))
            cycles = excitation.likeliest_pitch(logits, self.log_pitches) * self.hop_seconds
            steps = (cycles * excitation.CYCLE).long()
            ends = x.following(steps).map(lambda s: s.flatten(1).cumsum(1).view_as(s)).values
            if isinstance(state, SourceState):
                ends, turned = ends + state.phase, cast(int, steps.sum().item())
                state.phase = (state.phase + turned) % excitation.CYCLE
            phase = ((ends - steps // 2) % excitation.CYCLE).float() / excitation.CYCLE
        parts = [log_magnitude, self.context(x.values).float(), cycles, phase]
        controls = torch.cat([part.unflatten(1, (self.hops, -1)) for part in parts], 2).flatten(1)
        return super().forward(x.following(controls), state)

    def compute(self, x: Tensor, first: int | Tensor) -> Tensor:
        x, bins = self.by_hop(x), self.stft.bins
        log_magnitude, context = x[..., :bins].contiguous(), x[..., bins:-2]
        with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
            pulses = excitation.pulse_train(x[..., -2], x[..., -1], self.stft.hop)
            pulses = excitation.planes(self.stft, pulses)
            phase = project(log_magnitude, self.minimum_phase)
        crops = x.shape[0] if self.training else 1  # Each training crop gets noise of its own.
        places = torch.arange(crops * x.shape[1], device=x.device).view(crops, -1)
        noise = self.noise[:, (places + first * self.hops) % excitation.NOISE_HOPS]
        shape = (log_magnitude - log_magnitude.mean(-1, keepdim=True)) / 2
        refined = self.refiner([shape, pulses[2], noise[2].expand_as(shape)], context)
        spectrum = self.mixer(log_magnitude, refined, pulses, phase, noise)
        return self._frames(torch.view_as_complex(spectrum))
