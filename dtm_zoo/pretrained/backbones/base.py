"""What a backbone offers."""

import hashlib
from collections.abc import Iterator
from typing import Protocol

import torch
from torch import Tensor, nn

from dtm_zoo.nn.packing import span_means


class Stream(Protocol):
    """One clip's way through an encoder or decoder."""

    def push(self, rows: Tensor, last: bool) -> Iterator[Tensor]:
        """Take the next input, and yield the output that became final, in parts that have rows."""
        ...


class Backbone(nn.Module):
    causal = False
    """Whether a frame's codes and sound depend on no later frame."""
    sample_rate: int
    frame_samples: int
    code_bits: int
    """Of q1, the semantic codebook."""
    residual_bits: int
    most_codebooks: int
    window: int
    """Frames that are cut into spans together. Longer audio gets a cut between windows."""

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.frame_samples

    def encoder_stream(self) -> Stream:
        """From audio [samples] to one latent for each frame begun, [frames, dim]."""
        raise NotImplementedError

    def decoder_stream(self) -> Stream:
        """From [frames, dim] to audio [samples]."""
        raise NotImplementedError

    def latents(self, wave: Tensor) -> Tensor:
        """A whole clip's [frames, dim]."""
        return torch.cat(list(self.encoder_stream().push(wave, last=True)))

    def features(self, latents: Tensor) -> Tensor:
        """The part of the latents that a selector sees by default."""
        return latents

    def pool(self, latents: Tensor, durations: Tensor) -> Tensor:
        """Each span as the vector that its codes stand for, [spans, dim] as `embed` gives."""
        return span_means(latents, durations)

    def quantize(self, latents: Tensor, durations: Tensor, codebooks: int) -> Tensor:
        """Pool each span and quantize it, [spans, codebooks]."""
        raise NotImplementedError

    def embed(self, codes: Tensor) -> Tensor:
        """[spans, codebooks] -> what the decoder takes for a span's frames, [spans, dim]."""
        raise NotImplementedError

    def q1_vectors(self) -> Tensor:
        """[codes, dim]"""
        raise NotImplementedError

    @property
    def decoder(self) -> nn.Module:
        """All that fine-tuning may change."""
        raise NotImplementedError

    def synthesize(self, frames: Tensor) -> Tensor:
        """[batch, frames, dim] -> [batch, samples], in one differentiable pass."""
        raise NotImplementedError

    def fingerprint(self) -> str:
        """Of all weights but the decoder's. Names are left out: libraries rename them."""
        skipped = {id(weight) for weight in self.decoder.parameters()}
        weights = [w for w in self.state_dict(keep_vars=True).values() if id(w) not in skipped]
        hashes = [
            hashlib.sha256(w.detach().float().cpu().numpy().tobytes()).digest() for w in weights
        ]
        return hashlib.sha256(b"".join(sorted(hashes))).hexdigest()[:16]
