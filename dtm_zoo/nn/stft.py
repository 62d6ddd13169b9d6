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
        frames = padded.unfold(-1, self.n_fft, self.hop) * self.window
        if torch.compiler.is_exporting():
            return torch.view_as_complex((frames @ self._basis().flatten(1)).unflatten(2, (-1, 2)))
        return torch.fft.rfft(frames)

    def _basis(self) -> Tensor:
        """The DFT as a matrix, [n_fft, bins, 2]. ONNX Runtime's own DFT is many times slower."""
        turns = torch.arange(self.n_fft)[:, None] * torch.arange(self.bins) % self.n_fft
        angles = turns * (-2 * torch.pi / self.n_fft)
        return torch.stack([angles.cos(), angles.sin()], -1)

    def power(self, wave: Tensor) -> Tensor:
        """[batch, samples] -> [batch, samples / hop, bins]."""
        parts = torch.view_as_real(self(wave))
        squares = parts * parts
        return squares[..., 0] + squares[..., 1]

    def inverse(self, spectrum: Tensor, envelope: Tensor | None = None) -> Tensor:
        """Complex [batch, frames, bins] -> [batch, frames * hop]."""
        if envelope is None:
            envelope = self.envelope(spectrum.shape[1])
        if torch.compiler.is_exporting():
            mirrored = 1 + (torch.arange(self.bins) % (self.bins - 1) > 0)[:, None]
            basis = (self._basis() * mirrored / self.n_fft).flatten(1).T
            frames = torch.view_as_real(spectrum).flatten(2) @ basis
        else:
            frames = torch.fft.irfft(spectrum, self.n_fft)
        return self._overlap_add(frames * self.window) / envelope

    def envelope(self, frames: int) -> Tensor:
        """The overlapped squared window, [1, frames * hop]."""
        return self._overlap_add(self.window.square().expand(1, frames, -1))

    def _overlap_add(self, frames: Tensor) -> Tensor:
        count, parts = frames.shape[1], frames.split(self.hop, dim=-1)
        total = F.pad(parts[0], (0, 0, 0, self.overlap - 1))
        for shift, part in enumerate(parts[1:], 1):
            total = total + F.pad(
                part, (0, self.hop - part.shape[-1], shift, self.overlap - 1 - shift)
            )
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
