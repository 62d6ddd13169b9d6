"""Teaching the source-filter head its pitch, from the autocorrelation of the training speech."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dtm_zoo.nn.excitation import LOG_PITCHES

WINDOW_SECONDS = 0.04


def estimate_pitch(wave: Tensor, hop: int, sample_rate: int) -> tuple[Tensor, Tensor]:
    """Each hop's pitch in hertz, and how periodic it is, from about 0 to 1: two of [batch, hops].

    The spectrum is flattened and low-passed first, so that one strong harmonic cannot win. Only
    half of the window's own decay is undone, which favours the shortest of equal periods.
    """
    size = 2 * round(WINDOW_SECONDS * sample_rate / 2)
    n_fft, window = 1 << size.bit_length(), torch.hann_window(size, device=wave.device)
    frames = F.pad(wave, ((size - hop) // 2,) * 2).unfold(-1, size, hop)
    hertz = torch.fft.rfftfreq(n_fft, 1 / sample_rate, device=wave.device)
    spectrum = torch.view_as_real(torch.fft.rfft(frames * window, n_fft)).square()
    power = ((spectrum[..., 0] + spectrum[..., 1] + 1e-20).log() * 0.6).exp()
    power = power * ((hertz > 45) / (1 + (hertz / 1500) ** 4))
    longest, shortest = (sample_rate / LOG_PITCHES[[0, -1]].exp()).round().int().tolist()
    decay = torch.fft.irfft(torch.fft.rfft(window, n_fft).abs().square())[: longest + 2]
    correlation = torch.fft.irfft(power)[..., : longest + 2]
    correlation = correlation / (correlation[..., :1] + 1e-9) / (decay / decay[0]).sqrt()

    near = correlation[..., shortest - 1 :]
    inner = near[..., 1:-1]
    peak, index = (inner * ((inner > near[..., :-2]) & (inner >= near[..., 2:]))).max(-1, True)
    before, after = near.gather(-1, index), near.gather(-1, index + 2)
    shift = ((before - after) / (2 * (before - 2 * peak + after) - 1e-9)).clamp(-0.5, 0.5)
    return sample_rate / (index + shortest + shift)[..., 0], peak[..., 0]


def pitch_loss(logits: Tensor, wave: Tensor, hop: int, sample_rate: int) -> Tensor:
    """Cross-entropy of `logits` [batch, hops, pitches], counted where `wave` is periodic."""
    hertz, periodicity = estimate_pitch(wave, hop, sample_rate)
    apart = (LOG_PITCHES.to(wave.device) - hertz.log()[..., None]) / 0.025
    errors = -((-apart.square() / 2).softmax(-1) * logits.float().log_softmax(-1)).sum(-1)
    weights = ((periodicity - 0.25) / 0.3).clamp(0, 1)
    return (errors * weights).mean() / (weights.mean() + 0.01)
