"""A backbone's encoder over a clip or a live stream, in the chunks that are cut into spans."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dtm_zoo.audio import Wave
from dtm_zoo.codecs.merging.config import MergingConfig
from dtm_zoo.pretrained.backbones.base import Backbone
from dtm_zoo.pretrained.backbones.chunks import Chunker
from dtm_zoo.selectors import Frames
from dtm_zoo.selectors.frames import Starts

BLOCK_FRAMES = 128
"""The encoder gets audio in blocks of one size, so that even its rounding is always the same."""
OutsideFeatures = Callable[[Wave, int], np.ndarray]
"""From audio and its number of frames to [frames, dim] for a selector."""


@dataclass
class EncodedChunk:
    """A stretch of a clip after the encoder. What it computes serves every way of cutting it."""

    config: MergingConfig
    backbone: Backbone
    outside_features: OutsideFeatures | None
    latents: Tensor
    wave: Wave

    @cached_property
    def padded_wave(self) -> Wave:
        return np.pad(self.wave, (0, -len(self.wave) % self.backbone.frame_samples))

    @cached_property
    def frames(self) -> Frames:
        """What a selector sees."""
        if self.outside_features:
            return Frames(self.outside_features(self.wave, len(self.latents)), self.padded_wave)
        return Frames(self.backbone.features(self.latents.detach()), self.padded_wave)

    @cached_property
    def candidates(self) -> Any:
        from dtm_zoo.codecs.merging.sharing import CodeCandidates

        return CodeCandidates(self.backbone, self.latents, self.config.codebooks)  # type: ignore[arg-type]

    def quantize(self, starts: Starts) -> tuple[Tensor, Tensor]:
        """Codes [spans, codebooks] and durations [spans]."""
        durations = torch.tensor(np.diff(starts, append=len(self.latents))).to(self.latents.device)
        if self.config.pooling == "shared":
            return self.candidates.tokens(durations), durations
        return self.backbone.quantize(self.latents, durations, self.config.codebooks), durations


def longest_wait(backbone: Backbone) -> int:
    """The most frames that arrive before a causal backbone's chunk is complete."""
    return backbone.window + backbone.window // 8 + BLOCK_FRAMES + 1


class ChunkEncoder:
    """One stream's state. With `eager`, every push that finishes a frame makes a chunk."""

    def __init__(
        self,
        config: MergingConfig,
        backbone: Backbone,
        outside_features: OutsideFeatures | None,
        eager: bool = False,
    ) -> None:
        self.config, self.backbone, self.outside_features = config, backbone, outside_features
        self.eager, self.encoder = eager, backbone.encoder_stream()
        self.blocks = Chunker(BLOCK_FRAMES * backbone.frame_samples)
        self.windows = Chunker(backbone.window, ahead=backbone.window // 8)
        self.heard: list[Wave] = []
        """The audio that no chunk covers yet."""

    def _latents(self, wave: Tensor, last: bool) -> Iterator[Tensor]:
        if self.eager:
            yield from self.encoder.push(wave, last)
            return
        blocks = self.blocks.push(wave, last)
        for count, (block, _) in enumerate(blocks, 1):
            for latents in self.encoder.push(block, last and count == len(blocks)):
                yield from (rows[own] for rows, own in self.windows.push(latents, last=False))
        yield from (rows[own] for rows, own in self.windows.push(wave[:0], last))

    def push(self, wave: Tensor, last: bool) -> Iterator[EncodedChunk]:
        """Take the next samples, and yield the chunks that they complete."""
        self.heard.append(wave.numpy(force=True).copy())
        for latents in self._latents(wave.to(next(self.backbone.parameters()).device), last):
            heard = np.concatenate(self.heard) if len(self.heard) > 1 else self.heard[0]
            own, rest = np.split(heard, [len(latents) * self.backbone.frame_samples])
            self.heard = [rest]
            yield EncodedChunk(self.config, self.backbone, self.outside_features, latents, own)
