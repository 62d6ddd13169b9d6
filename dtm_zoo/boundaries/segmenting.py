"""Running a selector over a corpus at a target rate."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtm_zoo.boundaries.features import CachedEncoder
from dtm_zoo.boundaries.matching import Matches, match
from dtm_zoo.boundaries.tracks import TRACKS, Reference
from dtm_zoo.core.errors import InputError
from dtm_zoo.pretrained.encoders.base import CODEC_GRID, RATE, Grid
from dtm_zoo.selectors import Frames, calibrate, select
from dtm_zoo.selectors.frames import Starts
from dtm_zoo.selectors.pooling import nmse
from dtm_zoo.selectors.registry import find_selector

MAX_SPAN_SECONDS = 0.64


def max_span(grid: Grid) -> int:
    return round(MAX_SPAN_SECONDS / grid.hop)


def check_rates(rates: Sequence[float]) -> None:
    lowest, highest = 1 / MAX_SPAN_SECONDS, 1 / CODEC_GRID.hop
    if not all(lowest <= rate <= highest for rate in rates):
        raise InputError(f"--rate must be from {lowest:g} to the codecs' frame rate, {highest:g}")


def on_codec_grid(encoder: CachedEncoder, reference: Reference) -> Frames:
    """The last layer on the codecs' grid, with the waveform padded to whole frames."""
    last = encoder.layers(reference.utterance, reference.audio_key)[-1]
    features = encoder.grid.interpolate(last, CODEC_GRID, CODEC_GRID.frames(reference.seconds))
    wave = reference.utterance.read(RATE)
    return Frames(features, np.pad(wave, (0, -len(wave) % round(CODEC_GRID.hop * RATE))))


@dataclass(frozen=True)
class Segmenter:
    """A selector at a rate: by a frozen threshold if it has one, or else by a budget."""

    selector: str
    rate: float
    grid: Grid
    threshold: float | None = None

    @classmethod
    def calibrated(
        cls, selector: str, rate: float, grid: Grid, dev: Sequence[Frames], seconds: float
    ) -> "Segmenter":
        """Without development speech, every selector gets a budget."""
        if not (dev and find_selector(selector).by_threshold):
            return cls(selector, rate, grid)
        threshold = calibrate(selector, dev, seconds=seconds, rate=rate, max_span=max_span(grid))
        return cls(selector, rate, grid, threshold)

    def recalibrated(self, clips: Sequence[Frames], seconds: float) -> "Segmenter":
        """With the threshold for these clips; or with a budget, if no threshold gives the rate."""
        try:
            return self.calibrated(self.selector, self.rate, self.grid, clips, seconds)
        except InputError:
            return Segmenter(self.selector, self.rate, self.grid)

    @property
    def name(self) -> str:
        return f"{self.selector} {self.rate:g} Hz"

    def __call__(self, frames: Frames, seconds: float) -> Starts:
        budget = round(seconds * self.rate) if self.threshold is None else None
        longest = max_span(self.grid)
        return select(
            self.selector, frames, num_tokens=budget, threshold=self.threshold, max_span=longest
        )


@dataclass
class Segmentation:
    """One segmenter's result on one utterance."""

    starts: Starts
    matches: dict[str, Matches]
    nmse: float = float("nan")
    milliseconds: float = float("nan")


def segment(
    segmenter: Segmenter, frames: Frames, reference: Reference, tolerance: float
) -> Segmentation:
    starts = segmenter(frames, reference.seconds)
    edges, tracks = segmenter.grid.edges(starts), reference.tracks
    matches = {name: match(edges, tracks[name], tolerance) for name in TRACKS if name in tracks}
    return Segmentation(starts, matches)


def segment_and_measure(
    segmenter: Segmenter, frames: Frames, reference: Reference, tolerance: float
) -> Segmentation:
    """With its distortion, and the time of a second run that reuses none of the first's scoring."""
    result = segment(segmenter, frames, reference, tolerance)
    started = time.perf_counter()
    segmenter(Frames(frames.features, frames.waveform), reference.seconds)
    result.milliseconds = 1000 * (time.perf_counter() - started)
    result.nmse = nmse(frames.features, result.starts)
    return result
