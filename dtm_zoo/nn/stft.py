"""An STFT that gives exactly one frame a hop, its inverse, and phase recovery."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class STFT(nn.Module):
    """Periodic Hann window, with (n_fft - hop) / 2 zeros on each side. Always float32."""

    window: Tensor

    def __init__(self, n_fft: int, hop: int) -> None:
        super().__init__()
        self.n_fft, self.hop, self.margin = n_fft, hop, (n_fft - hop) // 2
        self.bins = n_fft // 2 + 1
        self.overlap = -(-n_fft // hop)
        self.reach = -(-self.margin // hop)
        """Hops on each side that a frame covers."""
        self.register_buffer("window", torch.hann_window(n_fft), persistent=False)

    def forward(self, wave: Tensor) -> Tensor:
        """[batch, samples] -> complex [batch, samples / hop, bins]."""
        padded = F.pad(wave.float(), (self.margin, self.margin))
        return torch.fft.rfft(padded.unfold(-1, self.n_fft, self.hop) * self.window)

    def power(self, wave: Tensor) -> Tensor:
        """[batch, samples] -> [batch, samples / hop, bins]."""
        squares = torch.view_as_real(self(wave)).square()
        return squares[..., 0] + squares[..., 1]

    def inverse(self, spectrum: Tensor, envelope: Tensor | None = None) -> Tensor:
        """Complex [batch, frames, bins] -> [batch, frames * hop]."""
        if envelope is None:
            envelope = self.envelope(spectrum.shape[1])
        return self._overlap_add(torch.fft.irfft(spectrum, self.n_fft) * self.window) / envelope

    def envelope(self, frames: int) -> Tensor:
        """The overlapped squared window, [1, frames * hop]."""
        return self._overlap_add(self.window.square().expand(1, frames, -1))

    def _overlap_add(self, frames: Tensor) -> Tensor:
        batch, count, _ = frames.shape
        total = frames.new_zeros(batch, count + self.overlap - 1, self.hop)
        for shift, part in enumerate(frames.split(self.hop, dim=-1)):
            total[:, shift : shift + count, : part.shape[-1]] += part
        return total.flatten(1)[:, self.margin : self.margin + count * self.hop]


def griffin_lim(
    stft: STFT, magnitude: Tensor, phase: Tensor, iterations: int, momentum: float
) -> Tensor:
    """Fast Griffin-Lim: improve unit phasors [batch, frames, bins] until they suit `magnitude`."""
    envelope = stft.envelope(magnitude.shape[1])
    previous = torch.zeros_like(phase)
    for _ in range(iterations):
        rebuilt = stft(stft.inverse(magnitude * phase, envelope))
        phase = torch.sgn(torch.sub(rebuilt, previous, alpha=momentum / (1 + momentum)))
        previous = rebuilt
    return phase
