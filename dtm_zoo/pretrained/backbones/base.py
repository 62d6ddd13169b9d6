"""What a backbone offers."""

import hashlib
from collections.abc import Iterable, Iterator

from torch import Tensor, nn

from dtm_zoo.audio import Wave


class Backbone(nn.Module):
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

    def latents(self, blocks: Iterable[Wave]) -> Iterator[Tensor]:
        """Audio -> one latent for each frame begun, [frames, dim] at a time."""
        raise NotImplementedError

    def features(self, latents: Tensor) -> Tensor:
        """The part of the latents that a selector sees by default."""
        return latents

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

    def synthesize_stream(self, frames: Iterable[Tensor]) -> Iterator[Tensor]:
        raise NotImplementedError

    def fingerprint(self) -> str:
        """Of all weights but the decoder's. Names are left out: libraries rename them."""
        skipped = {id(weight) for weight in self.decoder.parameters()}
        weights = [w for w in self.state_dict(keep_vars=True).values() if id(w) not in skipped]
        hashes = [
            hashlib.sha256(w.detach().float().cpu().numpy().tobytes()).digest() for w in weights
        ]
        return hashlib.sha256(b"".join(sorted(hashes))).hexdigest()[:16]
