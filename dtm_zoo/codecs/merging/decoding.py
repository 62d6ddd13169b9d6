"""From a merging codec's tokens to the frames that its backbone decodes."""

from collections.abc import Iterator

import torch
from torch import Tensor

from dtm_zoo.codecs.merging.config import MergingConfig
from dtm_zoo.nn.packing import span_means
from dtm_zoo.pretrained.backbones.base import Backbone

BLOCK = 1024
"""Tokens or frames at a time."""


class Decoder:
    """One stream's state. Codes are [tokens], or [tokens, codebooks]."""

    def __init__(self, config: MergingConfig, backbone: Backbone) -> None:
        self.config, self.backbone, self.stream = config, backbone, backbone.decoder_stream()
        self.held: list[tuple[Tensor, Tensor]] = []
        """The tokens of a backbone that must see them all."""

    def _vectors(self, codes: Tensor, durations: Tensor) -> tuple[Tensor, Tensor]:
        """The backbone's distinct inputs in order, and the frames that each is repeated for."""
        codes = codes.reshape(len(codes), -1)
        if self.config.pooling != "shared":
            return self.backbone.embed(codes), durations
        from dtm_zoo.codecs.merging.sharing import shared_frames

        return shared_frames(self.backbone, codes, durations)  # type: ignore[arg-type]

    def embed(self, codes: Tensor, durations: Tensor) -> Tensor:
        """[tokens, dim]. With shared codes a token's frames differ, so this is their mean."""
        vectors, repeats = self._vectors(codes, durations)
        if self.config.pooling != "shared":
            return vectors
        coded = durations.clamp(max=self.config.codebooks)
        return span_means(vectors * repeats[:, None], coded) * (coded / durations)[:, None]

    def frames(self, codes: Tensor, durations: Tensor) -> Iterator[Tensor]:
        """[frames, dim], in blocks of a bounded size: one span may be hours long."""
        size = BLOCK if self.backbone.causal else len(codes)
        for part in zip(codes.split(size), durations.split(size), strict=True):
            vectors, repeats = self._vectors(*part)
            ends = repeats.cumsum(0)
            for start in range(0, total := int(ends[-1]), BLOCK):
                index = torch.arange(start, min(start + BLOCK, total), device=ends.device)
                yield vectors[torch.searchsorted(ends, index, right=True)]

    def push(self, codes: Tensor, durations: Tensor, last: bool) -> Iterator[Tensor]:
        """Take the next tokens, and yield the samples that became final."""
        if len(codes):
            self.held.append((codes, durations))
        if self.held and (last or self.backbone.causal):
            columns, self.held = zip(*self.held, strict=True), []
            for block in self.frames(*map(torch.cat, columns)):
                yield from self.stream.push(block, last=False)
        yield from self.stream.push(torch.zeros(0), last)
