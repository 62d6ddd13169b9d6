"""How the merging codec cuts a clip into spans, chunk by chunk."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dtm_zoo.codecs.base import token_budget
from dtm_zoo.codecs.merging.config import MergingConfig, SpanOptions
from dtm_zoo.codecs.merging.encoding import EncodedChunk
from dtm_zoo.core.errors import InputError
from dtm_zoo.selectors import select
from dtm_zoo.selectors.frames import Starts
from dtm_zoo.selectors.partition import limit_spans
from dtm_zoo.tokens.space import TokenSpace


class Segmenter:
    """Cuts and quantizes one clip's chunks, in order, under the options of `encode`."""

    def __init__(self, config: MergingConfig, space: TokenSpace, options: dict[str, Any]) -> None:
        asked = SpanOptions.parse(options, "encode")
        self.config, self.space, self.threshold = config, space, asked.threshold
        self.rate = asked.token_rate or config.token_rate
        self.selector = asked.selector or config.selector
        self.boundaries = asked.boundaries
        self.tokens = self.samples = 0
        by_budget = self.threshold is None and self.boundaries is None
        if space.stride and (asked.selector or not by_budget):
            raise InputError("a fixed-rate codec takes no selector or boundaries; use mimi-merge")
        if by_budget:
            config.check_rate(self.rate, space.frame_rate)
        if self.selector is None and self.threshold is not None:
            raise InputError("a threshold needs a selector")
        # At the frame rate an unfinished last frame is kept too, as the backbone keeps it.
        self.keeps_all = by_budget and (bool(space.stride) or self.rate == space.frame_rate)

    def _starts(self, chunk: EncodedChunk) -> Starts:
        frames, longest = len(chunk.latents), self.config.max_span
        if self.keeps_all:
            return np.arange(frames)
        if self.boundaries is not None:
            edges = np.rint(np.multiply(self.boundaries, self.space.frame_rate))
            first = self.space.frames(self.samples)
            return limit_spans(np.isin(first + np.arange(frames), edges), longest)
        if self.threshold is not None and self.selector:
            return select(self.selector, chunk.frames, threshold=self.threshold, max_span=longest)
        samples, space = self.samples + len(chunk.wave), self.space
        count = (
            token_budget(samples, space.sample_rate, space.frame_samples, self.rate) - self.tokens
        )
        count = min(max(count, -(-frames // longest)), frames)
        if self.selector is None:
            return chunk.candidates.best_starts(chunk.padded_wave, count)
        return select(self.selector, chunk.frames, num_tokens=count, max_span=longest)

    @torch.no_grad()
    def cut(self, chunk: EncodedChunk) -> tuple[Tensor, Tensor]:
        """The next chunk's codes [spans, codebooks] and durations [spans]."""
        codes, durations = chunk.quantize(self._starts(chunk))
        self.tokens += len(codes)
        self.samples += len(chunk.wave)
        return codes, durations

    def finish(self) -> None:
        """Refuse boundaries that lay outside the clip, such as times given in samples."""
        seconds = self.samples / self.space.sample_rate
        if not all(0 <= time <= seconds + 0.1 for time in self.boundaries or ()):
            raise InputError(f"boundaries must be seconds within the clip's {seconds:.2f}")
