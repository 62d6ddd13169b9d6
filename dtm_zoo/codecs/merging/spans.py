"""How the merging codec cuts a clip into spans, window by window."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dtm_zoo.audio import Wave
from dtm_zoo.codecs.base import token_budget
from dtm_zoo.codecs.merging.config import MergingConfig
from dtm_zoo.core.errors import InputError
from dtm_zoo.pretrained.backbones.base import Backbone
from dtm_zoo.selectors import Frames, select
from dtm_zoo.selectors.frames import Starts
from dtm_zoo.selectors.partition import limit_spans
from dtm_zoo.tokens.sequence import Tokens
from dtm_zoo.tokens.space import TokenSpace


@dataclass
class EncodedChunk:
    """A stretch of a clip after the encoder. What it computes serves every way of cutting it."""

    config: MergingConfig
    backbone: Backbone
    outside_features: Callable[[Wave, int], np.ndarray] | None
    latents: Tensor
    wave: Wave
    first: int
    """Its first frame's place in the clip."""

    @cached_property
    def padded_wave(self) -> Wave:
        return np.pad(self.wave, (0, -len(self.wave) % self.backbone.frame_samples))

    @cached_property
    def frames(self) -> Frames:
        if self.outside_features:
            return Frames(self.outside_features(self.wave, len(self.latents)), self.padded_wave)
        return Frames(self.backbone.features(self.latents), self.padded_wave)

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


class Segmenter:
    """One clip's tokens so far, under the options of one call to `encode`."""

    def __init__(
        self,
        config: MergingConfig,
        space: TokenSpace,
        token_rate: float | None = None,
        selector: str | None = None,
        threshold: float | None = None,
        boundaries: Any = None,
    ) -> None:
        self.config, self.space, self.threshold = config, space, threshold
        self.rate, self.selector = token_rate or config.token_rate, selector or config.selector
        self.codes: list[list[int]] = []
        self.durations: list[int] = []
        self.boundaries = None if boundaries is None else np.asarray(boundaries, float).ravel()
        if sum(option is not None for option in (token_rate, threshold, boundaries)) > 1:
            raise InputError("pass only one of token_rate, threshold and boundaries")
        if space.stride and any(option is not None for option in (selector, threshold, boundaries)):
            raise InputError("a fixed-rate codec takes no selector or boundaries; use mimi-merge")
        # At the frame rate an unfinished last frame is kept too, as the backbone keeps it.
        self.keeps_all = self.rate == space.frame_rate and threshold is None and boundaries is None
        if threshold is None and boundaries is None:
            config.check_rate(self.rate, space.frame_rate)
        if self.selector is None and threshold is not None:
            raise InputError("a threshold needs a selector")

    def _starts(self, window: EncodedChunk, samples: int) -> Starts:
        frames, longest = len(window.latents), self.config.max_span
        if self.keeps_all:
            return np.arange(frames)
        if self.boundaries is not None:
            edges = np.rint(self.boundaries * self.space.frame_rate) - window.first
            return limit_spans(np.isin(np.arange(frames), edges), longest)
        if self.threshold is not None and self.selector:
            return select(self.selector, window.frames, threshold=self.threshold, max_span=longest)
        count = token_budget(samples, self.space, self.rate) - len(self.durations)
        count = min(max(count, -(-frames // longest)), frames)
        if self.selector is None:
            return window.candidates.best_starts(window.padded_wave, count)
        return select(self.selector, window.frames, num_tokens=count, max_span=longest)

    def add(self, window: EncodedChunk, samples: int) -> None:
        """`samples` counts the clip up to this window's end."""
        codes, durations = window.quantize(self._starts(window, samples))
        self.codes += codes.tolist()
        self.durations += durations.tolist()

    def tokens(self, samples: int) -> Tokens:
        tokens = Tokens(self.codes, self.durations, samples, space=self.space)
        times = self.boundaries
        if times is not None and not ((times >= 0) & (times <= tokens.seconds + 0.1)).all():
            raise InputError(f"boundaries must be seconds within the clip's {tokens.seconds:.2f}")
        return tokens
