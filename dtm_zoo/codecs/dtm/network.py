"""The DTM network: its parts, and the differentiable pass over a batch of equal crops."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dtm_zoo.codecs.dtm.config import CodecConfig, StackConfig
from dtm_zoo.nn.heads import ComplexHead, MagnitudeHead, Spectrum
from dtm_zoo.nn.packing import DurationEmbedding, Pack, Unpack
from dtm_zoo.nn.quantizers import FSQ, VQ, Quantized, SphericalVQ
from dtm_zoo.nn.stems import ComplexStem, MagnitudeStem
from dtm_zoo.nn.stft import STFT
from dtm_zoo.nn.transformer import Stack
from dtm_zoo.selectors.ple import Distances, crossings, neighbour_distances

Mask = NDArray[np.bool_]
CODEBOOKS = {"vq": VQ, "spherical": SphericalVQ}


class Reconstruction(NamedTuple):
    wave: Tensor | None
    """[batch, samples]; None when it was not asked for."""
    spectrum: Spectrum
    codes: Tensor
    """[tokens], the crops one after another."""
    keep: Mask
    """[batch, frames]"""
    distances: Distances
    """[batch, frames], the steps of PLE's path."""
    quantizer_loss: Tensor


def run_lengths(keep: Mask) -> Tensor:
    """A keep-mask of any shape, flattened, as durations [tokens]."""
    return torch.from_numpy(np.diff(np.flatnonzero(keep), append=keep.size))


class DTMNetwork(nn.Module):
    """stem > dense encoder > pack > packed encoder > quantizer, and the mirror image."""

    def __init__(self, config: CodecConfig, tau: float = 1.0) -> None:
        super().__init__()
        self.config = config
        self.tau = tau
        """PLE's threshold."""
        width, eps, bottleneck = config.width, config.norm_eps, config.quantizer
        stft = STFT(config.n_fft, config.hop)
        paper = config.spectrum == "complex"

        def stack(shape: StackConfig) -> Stack:
            return Stack(
                width=width, heads=config.heads, hidden=config.hidden, eps=eps, **dict(shape)
            )

        self.stem = ComplexStem(stft, width, eps) if paper else MagnitudeStem(stft, width)
        self.dense_encoder = stack(config.dense_encoder)
        self.pack = Pack(config.packing, width, config.stride or 1)
        self.encoder_durations = DurationEmbedding(config.duration_embeddings, width)
        self.packed_encoder = stack(config.packed_encoder)
        self.quantizer = (
            FSQ(width, bottleneck.levels)
            if bottleneck.kind == "fsq"
            else CODEBOOKS[bottleneck.kind](width, bottleneck.dim, 2**bottleneck.bits)
        )
        self.decoder_durations = DurationEmbedding(config.duration_embeddings, width)
        self.packed_decoder = stack(config.packed_decoder)
        self.unpack = Unpack(config.unpacking, width, config.stride or 1)
        self.dense_decoder = stack(config.dense_decoder)
        self.head = (
            ComplexHead(stft, width, eps)
            if paper
            else MagnitudeHead(stft, width, config.phase_iterations)
        )

    def select(self, distances: Distances) -> Mask:
        """The codec's own keep-mask, [..., frames]: PLE at `tau`, or the fixed grid."""
        if self.config.stride:
            grid = np.arange(distances.shape[-1]) % self.config.stride == 0
            return np.broadcast_to(grid, distances.shape)
        return crossings(distances.cumsum(-1), self.tau)

    def quantize(
        self, packed: Tensor, durations: Tensor, lengths: Sequence[int], first: int = 0
    ) -> Quantized:
        """Packed frames [tokens, width] through the packed encoder and the quantizer."""
        packed = self.encoder_durations(packed, durations)
        return self.quantizer(self.packed_encoder(packed, lengths, first))

    def expand(
        self, vectors: Tensor, durations: Tensor, lengths: Sequence[int], first: int = 0
    ) -> Tensor:
        """Code vectors [tokens, width] through the packed decoder."""
        return self.packed_decoder(self.decoder_durations(vectors, durations), lengths, first)

    def forward(
        self,
        wave: Tensor,
        select: Callable[[Distances], Mask] | None = None,
        synthesize: bool = True,
    ) -> Reconstruction:
        """Reconstruct crops [batch, samples]; `select` replaces the codec's own keep-mask."""
        samples = wave.shape[1]
        frames = self.stem(nn.functional.pad(wave, (0, -samples % self.config.frame_samples)))
        batch, count, _ = frames.shape
        dense = self.dense_encoder(frames.flatten(0, 1), [count] * batch)

        distances = neighbour_distances(dense.unflatten(0, (batch, count)))
        keep = (select or self.select)(np.nan_to_num(distances))
        durations, lengths = run_lengths(keep).to(wave.device), keep.sum(1).tolist()

        vectors, codes, loss = self.quantize(self.pack(dense, durations), durations, lengths)
        filled = self.unpack(self.expand(vectors, durations, lengths), durations, batch * count)
        spectrum = self.head(self.dense_decoder(filled, [count] * batch).unflatten(0, (batch, -1)))
        rebuilt = self.head.synthesize(spectrum)[:, :samples] if synthesize else None
        return Reconstruction(rebuilt, spectrum, codes, keep, distances, loss)
