"""The two sources of the source-filter head: a pulse train at the voice's pitch, and noise."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dtm_zoo.nn.stft import STFT

LOG_PITCHES = torch.linspace(math.log(55), math.log(550), 96, dtype=torch.float32, device="cpu")
"""The classes of the pitch predictor, in log hertz."""
CYCLE = 1 << 32
"""Phase is summed in integers, so it is exact however long a stream is and wherever it is cut."""
NOISE_HOPS = 1024


def likeliest_pitch(logits: Tensor, log_pitches: Tensor) -> Tensor:
    """Hertz: the mean of the classes around the likeliest one. [..., pitches] -> [...]."""
    shares = logits.float().softmax(-1)
    padded = F.pad(shares, (1, 1))
    peak = (padded[..., :-2] + shares + padded[..., 2:]).argmax(-1, keepdim=True)
    shares = shares * ((torch.arange(len(log_pitches), device=peak.device) - peak).abs() <= 3)
    return ((shares * log_pitches).sum(-1) / shares.sum(-1)).exp()


def pulse_train(cycles: Tensor, phase: Tensor, hop: int) -> Tensor:
    """Equal harmonics up to the Nyquist frequency, of unit power: [batch, hops * hop].

    `cycles` [batch, hops] is the pitch in cycles a hop, and `phase` is in cycles; both hold at a
    hop's centre. The pitch glides in a straight line from one centre to the next.
    """
    time = (torch.arange(hop, device=cycles.device) + 0.5) / hop - 0.5
    change = F.pad(cycles.diff(), (1, 1))
    slope = torch.where(time < 0, change[:, :-1, None], change[:, 1:, None])
    cycles = cycles[..., None]
    half_angle = ((phase[..., None] + time * (cycles + time / 2 * slope)) % 1 - 0.5) * math.pi
    harmonics = (0.49 * hop / (cycles + time * slope)).floor()
    terms, sine = 2 * harmonics + 1, half_angle.sin()
    dirichlet = torch.where(sine.abs() < 1e-6, terms, (terms * half_angle).sin() / sine)
    return ((dirichlet - 1) / (2 * harmonics).sqrt()).flatten(1)


def planes(stft: STFT, wave: Tensor) -> Tensor:
    """The STFT of a source of unit power, as real parts, imaginary parts and a log-magnitude to
    show a network: [batch, samples] -> [3, batch, hops, bins]."""
    spectrum = torch.view_as_real(stft(wave / (0.375 * stft.n_fft) ** 0.5))
    real, imaginary = spectrum.movedim(-1, 0).contiguous()
    shown = 0.5 * (real * real + imaginary * imaginary + 0.02).log() + 0.4
    return torch.stack([real, imaginary, shown])


def noise_loop(stft: STFT) -> Tensor:
    """The `planes` of fixed white noise that repeats without a seam: [3, NOISE_HOPS, bins]."""
    noise = np.random.RandomState(0).standard_normal(NOISE_HOPS * stft.hop)  # NumPy froze these.
    looped = torch.from_numpy(np.pad(noise, stft.reach * stft.hop, "wrap")).float()
    return planes(stft, looped[None].to(stft.window.device))[:, 0, stft.reach : -stft.reach].clone()


def minimum_phase_map(stft: STFT, sample_rate: int) -> Tensor:
    """[bins, bins]: from log-magnitudes to the minimum phase of their smooth envelope."""
    quefrency, longest = torch.arange(stft.n_fft), 0.00175 * sample_rate
    lifter = 2 * (quefrency / longest * math.pi / 2).cos() * (quefrency > 0) * (quefrency < longest)
    cepstra = torch.fft.irfft(torch.eye(stft.bins), stft.n_fft)
    return torch.fft.rfft(cepstra * lifter).imag.T.contiguous()
