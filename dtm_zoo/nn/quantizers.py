"""Single-codebook bottlenecks. All run in float32, whatever the precision around them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtm_zoo.nn.kernels import Linear
from dtm_zoo.nn.prepared import prepared


class Quantized(NamedTuple):
    vectors: Tensor
    """[tokens, width], with a straight-through gradient."""
    codes: Tensor
    """[tokens]"""
    loss: Tensor


class Quantizer(nn.Module):
    """Project down, snap to a code, project up."""

    def __init__(self, width: int, dim: int) -> None:
        super().__init__()
        self.down, self.up = Linear(width, dim), Linear(dim, width)

    def snap(self, latent: Tensor) -> Quantized:
        raise NotImplementedError

    def points(self, codes: Tensor) -> Tensor:
        """Where codes lie in the narrow space: [tokens] -> [tokens, dim]."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Quantized:
        with torch.autocast(x.device.type, enabled=False):
            points, codes, loss = self.snap(self.down(x.float()))
            return Quantized(self.up(points), codes, loss)

    def embed(self, codes: Tensor) -> Tensor:
        """[tokens] -> [tokens, width]."""
        with torch.autocast(codes.device.type, enabled=False):
            return self.up(self.points(codes))


def _directions(codebook: Tensor) -> Tensor:
    return F.normalize(codebook.detach(), dim=1).T.contiguous()


class VQ(Quantizer):
    """A learned codebook, searched by cosine."""

    COMMITMENT = 0.5

    def __init__(self, width: int, dim: int, size: int) -> None:
        super().__init__(width, dim)
        self.codebook = nn.Parameter(torch.randn(size, dim))

    def points(self, codes: Tensor) -> Tensor:
        return F.embedding(codes, self.codebook)

    def split(self, size: int) -> None:
        """Grow to `size` codes, by scattering copies of each over its own neighbourhood."""
        codes = self.codebook.detach().repeat(size // len(self.codebook), 1)
        reach = 0.2 * codes.square().mean(1, keepdim=True).sqrt()
        self.codebook = nn.Parameter(codes + reach * torch.randn_like(codes))

    def nearest(self, latent: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return (latent @ _directions(self.codebook)).argmax(1)
        if (directions := prepared(self.codebook, _directions)) is None:
            directions = _directions(self.codebook)
        if not latent.is_cpu:
            return torch.cat([(part @ directions).argmax(1) for part in latent.split(4096)])
        # A few rows at a time stay in the cache, and NumPy's argmax is the faster one.
        codes = [
            (F.pad(part, (0, 0, 0, 16 - len(part))) @ directions).numpy()[: len(part)].argmax(1)
            for part in latent.split(16)
        ]
        return torch.from_numpy(np.concatenate(codes))

    def snap(self, latent: Tensor) -> Quantized:
        codes = self.nearest(latent.detach())
        points = self.points(codes)
        codebook_term = F.mse_loss(points, latent.detach())
        commitment_term = F.mse_loss(latent, points.detach())
        loss = codebook_term + self.COMMITMENT * commitment_term
        return Quantized(latent + (points - latent).detach(), codes, loss)


class SphericalVQ(VQ):
    """VQ with latents and codes on one sphere, so that no code is stranded at a wrong length."""

    COMMITMENT, RMS = 0.1, 0.6

    def _on_sphere(self, x: Tensor) -> Tensor:
        return F.normalize(x, dim=1) * (self.RMS * x.shape[1] ** 0.5)

    def points(self, codes: Tensor) -> Tensor:
        return self._on_sphere(super().points(codes))

    def snap(self, latent: Tensor) -> Quantized:
        return super().snap(self._on_sphere(latent))


class FSQ(Quantizer):
    """Finite scalar quantization: each dimension is squashed into (-1, 1) and cut into cells."""

    levels: Tensor
    place_values: Tensor

    def __init__(self, width: int, levels: Sequence[int]) -> None:
        super().__init__(width, len(levels))
        self.register_buffer("levels", torch.tensor(levels), persistent=False)
        place_values = torch.tensor([1, *levels[:-1]]).cumprod(0)
        self.register_buffer("place_values", place_values, persistent=False)

    def points(self, codes: Tensor) -> Tensor:
        digits = codes[:, None] // self.place_values % self.levels
        return (2 * digits + 1) / self.levels - 1

    def snap(self, latent: Tensor) -> Quantized:
        bounded = latent.tanh()
        digits = ((bounded.detach() + 1) / 2 * self.levels).long().clamp(min=0)
        codes = (digits.minimum(self.levels - 1) * self.place_values).sum(1)
        points = bounded + (self.points(codes) - bounded).detach()
        return Quantized(points, codes, latent.new_zeros(()))
