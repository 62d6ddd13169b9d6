"""Running a selector over a corpus at a target rate."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dtm_zoo.boundaries.features import CachedEncoder
from dtm_zoo.boundaries.matching import Matches, match
from dtm_zoo.boundaries.tracks import TRACKS, Reference
from dtm_zoo.pretrained.encoders.base import CODEC_GRID, RATE, Grid
from dtm_zoo.selectors import Frames, calibrate, select
from dtm_zoo.selectors.frames import Starts
from dtm_zoo.selectors.pooling import nmse
from dtm_zoo.selectors.registry import find_selector

MAX_SPAN_SECONDS = 0.64


def max_span(grid: Grid) -> int:
    return round(MAX_SPAN_SECONDS / grid.hop)


def final_features(encoder: CachedEncoder, reference: Reference) -> NDArray[np.float32]:
    """The last layer on the 12.5 Hz grid."""
    last = encoder.layers(reference.utterance, reference.audio_key)[-1]
    return encoder.grid.interpolate(last, CODEC_GRID, CODEC_GRID.frames(reference.seconds))


def on_codec_grid(encoder: CachedEncoder, reference: Reference) -> Frames:
    """With the waveform, padded to whole frames."""
    features, wave = final_features(encoder, reference), reference.utterance.read(RATE)
    return Frames(features, np.pad(wave, (0, -len(wave) % round(CODEC_GRID.hop * RATE))))


@dataclass(frozen=True)
class Cutter:
    """A selector at a rate: by a frozen threshold if it has one, or else by a budget."""

    selector: str
    rate: float
    grid: Grid
    threshold: float | None = None

    @classmethod
    def calibrated(
        cls, selector: str, rate: float, grid: Grid, dev: Sequence[Frames], seconds: float
    ) -> "Cutter":
        """Without development speech, every selector gets a budget."""
        if not (dev and find_selector(selector).by_threshold):
            return cls(selector, rate, grid)
        threshold = calibrate(selector, dev, seconds=seconds, rate=rate, max_span=max_span(grid))
        return cls(selector, rate, grid, threshold)

    def __call__(self, frames: Frames, seconds: float) -> Starts:
        budget = round(seconds * self.rate) if self.threshold is None else None
        longest = max_span(self.grid)
        return select(
            self.selector, frames, num_tokens=budget, threshold=self.threshold, max_span=longest
        )


@dataclass
class Cut:
    """One cutter's result on one utterance."""

    starts: Starts
    matches: dict[str, Matches]
    nmse: float = float("nan")
    milliseconds: float = float("nan")


def cut(cutter: Cutter, frames: Frames, reference: Reference, tolerance: float) -> Cut:
    starts = cutter(frames, reference.seconds)
    edges, tracks = cutter.grid.edges(starts), reference.tracks
    return Cut(starts, {n: match(edges, tracks[n], tolerance) for n in TRACKS if n in tracks})


def measured_cut(cutter: Cutter, frames: Frames, reference: Reference, tolerance: float) -> Cut:
    """With its distortion, and the time of a second run that reuses none of the first's scoring."""
    result = cut(cutter, frames, reference, tolerance)
    started = time.perf_counter()
    cutter(Frames(frames.features, frames.waveform), reference.seconds)
    result.milliseconds = 1000 * (time.perf_counter() - started)
    result.nmse = nmse(frames.features, result.starts)
    return result
