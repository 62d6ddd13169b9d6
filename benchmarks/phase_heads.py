"""Ways to find the phase for the zoo model's magnitudes, each trained for the same time.

python benchmarks/phase_heads.py CACHE DEV_SOURCE
"""

import math
import time
from pathlib import Path

import numpy as np
import pesq
import pystoi
import torch
import torch.nn.functional as F
import typer
from torch import Tensor, nn

from dtm_zoo import DTMCodec
from dtm_zoo.corpus import read_source
from dtm_zoo.corpus.sampling import take
from dtm_zoo.nn.mel import MultiScaleMel
from dtm_zoo.nn.stft import STFT, griffin_lim
from dtm_zoo.nn.transformer import Stack
from dtm_zoo.report.tables import Table
from dtm_zoo.training.augment import AugmentConfig
from dtm_zoo.training.cache import Cache
from dtm_zoo.training.crops import Crops

RATE, N_FFT, HOP, BINS, WIDTH, BANDS = 16_000, 512, 160, 257, 256, 8
LAGS = torch.arange(40, 230)
stft, mel = STFT(N_FFT, HOP), MultiScaleMel(RATE)


class Head(nn.Module):
    """Two more blocks on the frozen decoder's features and its magnitudes [batch, frames, bins]."""

    outputs = 0

    def __init__(self) -> None:
        super().__init__()
        self.hear, self.say = nn.Linear(BINS, WIDTH), nn.Linear(WIDTH, self.outputs)
        self.stack = Stack(layers=2, width=WIDTH, heads=4, hidden=512, window=0, kernel=7, eps=1e-5)

    def forward(self, features: Tensor, magnitude: Tensor) -> Tensor:
        x = features + self.hear((magnitude / (magnitude.mean(-1, True) + 1e-7)) ** 0.3 - 0.8)
        x = self.stack(x.flatten(0, 1), [x.shape[1]] * len(x))
        return self.say(x.unflatten(0, (len(features), -1)))


def _phasors(pairs: Tensor) -> Tensor:
    real, imag = pairs.chunk(2, dim=-1)
    return torch.complex(real, imag) * (real.square() + imag.square() + 1e-6).rsqrt()


class Direct(Head):
    """The phase itself, as in the paper, learned through the inverse STFT."""

    outputs = 2 * BINS

    def loss(self, out: Tensor, magnitude: Tensor, wave: Tensor) -> Tensor:
        return mel(stft.inverse(magnitude * _phasors(out)), wave)

    def phase(self, out: Tensor, magnitude: Tensor) -> Tensor:
        return _phasors(out)


class Derivatives(Head):
    """The phase's steps along time and along frequency, integrated frame by frame."""

    outputs = 4 * BINS
    advance = torch.exp(2j * math.pi * HOP / N_FFT * torch.arange(BINS))

    def _steps(self, out: Tensor) -> tuple[Tensor, Tensor]:
        in_time, in_frequency = map(_phasors, out.chunk(2, dim=-1))
        return in_time * self.advance, in_frequency[..., 1:]

    def loss(self, out: Tensor, magnitude: Tensor, wave: Tensor) -> Tensor:
        (in_time, in_frequency), true = self._steps(out), stft(wave).sgn()
        weight = magnitude.sqrt() / magnitude.sqrt().mean((1, 2), True)
        later = (in_time[:, 1:] * true[:, :-1] * true[:, 1:].conj()).real * weight[:, 1:]
        higher = (in_frequency * true[..., :-1] * true[..., 1:].conj()).real * weight[..., 1:]
        return 2 - later.mean() - higher.mean()

    def phase(self, out: Tensor, magnitude: Tensor) -> Tensor:
        in_time, in_frequency = self._steps(out)
        phases = [torch.ones_like(in_time[:, 0])]
        for frame in range(out.shape[1]):
            z, up = phases[-1] * in_time[:, frame], in_frequency[:, frame]
            for _ in range(3):  # Strong bins pull their neighbours into line.
                z = z * (magnitude[:, frame] + 1e-9)
                z = (z + F.pad(z[:, :-1] * up, (1, 0)) + F.pad(z[:, 1:] * up.conj(), (0, 1))).sgn()
            phases.append(z)
        return torch.stack(phases[1:], 1)


class HarmonicPlusNoise(Head):
    """Pitch, and each band's periodicity. Pulses and noise in that mixture give the phase."""

    outputs = len(LAGS) + BANDS
    band = (torch.arange(BINS) * BANDS // BINS)[:, None] == torch.arange(BANDS)
    waves = torch.cos(2 * math.pi * LAGS[:, None] * torch.arange(BINS) / N_FFT)
    taper = torch.fft.irfft(torch.fft.rfft(stft.window).abs().square())

    def loss(self, out: Tensor, magnitude: Tensor, wave: Tensor) -> Tensor:
        spectrum, taper = stft(wave).abs() + 1e-9, self.taper[LAGS] / self.taper[0]
        strength, lag = (spectrum @ self.waves.T / spectrum.sum(-1, True) / taper.sqrt()).max(-1)
        bands = self.band.float()
        periodic = (spectrum * self.waves[lag]) @ bands / (spectrum @ bands) / taper[lag, None]
        pitch, voicing = out.split([len(LAGS), BANDS], dim=-1)
        wrong_pitch = F.cross_entropy(pitch.mT, lag, reduction="none") * strength.clamp(min=0)
        return wrong_pitch.mean() + F.binary_cross_entropy_with_logits(
            voicing, (1.5 * periodic).clamp(0, 1)
        )

    def phase(self, out: Tensor, magnitude: Tensor) -> Tensor:
        pitch, voicing = out.split([len(LAGS), BANDS], dim=-1)
        near = (LAGS - LAGS[pitch.argmax(-1), None]).abs() <= 3
        lag = pitch.masked_fill(~near, -math.inf).softmax(-1) @ LAGS.float()
        cycles = F.interpolate(1 / lag[:, None], scale_factor=HOP, mode="linear")[:, 0].double()
        orders = torch.arange(1, LAGS[-1] // 2)[:, None, None]
        pulses = (torch.cos(2 * math.pi * orders * cycles.cumsum(1)) * (orders * cycles < 0.5)).sum(
            0
        )
        sources = [pulses * 2 * cycles.sqrt(), torch.randn_like(pulses)]
        share = voicing.sigmoid() @ self.band.float().T
        return (share.sqrt() * stft(sources[0]) + (1 - share).sqrt() * stft(sources[1])).sgn()


@torch.no_grad()
def decoded(codec: DTMCodec, wave: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The decoder's last features, its magnitudes, and the audio that they stand for."""
    seen = []
    with codec.head.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs)):
        magnitude = codec(wave, synthesize=False).spectrum.log_magnitude.exp()
    return seen[0], magnitude, F.pad(wave, (0, -wave.shape[1] % HOP))


def train(head: Head, batches: list[tuple[Tensor, Tensor, Tensor]], seconds: float) -> int:
    optimizer, started, step = torch.optim.AdamW(head.parameters()), time.monotonic(), 0
    while (left := 1 - (time.monotonic() - started) / seconds) > 0:
        features, magnitude, wave = batches[step % len(batches)]
        optimizer.param_groups[0]["lr"] = 3e-3 * min(left, (step + 1) / 20)
        optimizer.zero_grad()
        head.loss(head(features, magnitude), magnitude, wave).backward()
        optimizer.step()
        step += 1
    return step


@torch.no_grad()
def scores(head: Head | None, clips: list[tuple[Tensor, Tensor, Tensor]]) -> list[float]:
    """PESQ and STOI with the head's phase as it is, and after 32 iterations from it."""
    rows = []
    for features, magnitude, wave in clips:
        if head is None:
            start = (1 - 2 * (torch.arange(BINS) % 2)).expand_as(magnitude).cfloat()
        else:
            start = head.phase(head(features, magnitude), magnitude)
        row, original = [], wave[0].numpy()
        for phase in (start, griffin_lim(stft, magnitude, start, 32, 0.99)):
            made = stft.inverse(magnitude * phase)[0].numpy()
            row += [pesq.pesq(RATE, original, made, "wb"), pystoi.stoi(original, made, RATE)]
        rows.append(row)
    return np.mean(rows, 0).tolist()


def main(cache: Path, dev: str, seconds: float = 150, batches: int = 250, limit: int = 24) -> None:
    torch.manual_seed(0)
    codec = DTMCodec.from_pretrained()
    crops = Crops([Cache(cache)], 128 * HOP, RATE, range(8), 0, AugmentConfig())
    held = [decoded(codec, crops[step]) for step in range(batches)]
    waves = [torch.from_numpy(one.read(RATE))[None] for one in take(read_source(dev), limit)]
    clips = [decoded(codec, wave) for wave in waves]
    rows = [["None", 0, *scores(None, clips)]]
    for head in (Direct(), Derivatives(), HarmonicPlusNoise()):
        rows.append([type(head).__name__, train(head, held, seconds), *scores(head, clips)])
    columns = ["head", "steps", "PESQ", "STOI", "PESQ after Griffin-Lim", "STOI after Griffin-Lim"]
    print(Table("", columns, rows).text())


if __name__ == "__main__":
    typer.run(main)
