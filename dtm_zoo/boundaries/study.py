"""The study's two experiments: selectors on the 12.5 Hz grid, and a sweep of layers."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tqdm import tqdm

from dtm_zoo.boundaries.features import CachedEncoder
from dtm_zoo.boundaries.lookup import AlignmentIndex
from dtm_zoo.boundaries.segmenting import (
    Segmentation,
    Segmenter,
    on_codec_grid,
    segment,
    segment_and_measure,
)
from dtm_zoo.boundaries.tracks import Reference, load_bpe, references
from dtm_zoo.core.errors import InputError
from dtm_zoo.corpus import Utterance
from dtm_zoo.pretrained.encoders.base import CODEC_GRID, Grid
from dtm_zoo.selectors import Frames

PAPER_ENCODERS = (
    "FunAudioLLM/SenseVoiceSmall",
    "openai/whisper-small",
    "facebook/hubert-base-ls960",
    "microsoft/wavlm-base-plus",
)
BASELINE, SWEEP_SELECTOR = "uniform", "similarity"
RATE_TOLERANCE, RECALIBRATION_CLIPS = 0.02, 300
FramesOf = Callable[[Reference], Frames]
log = logging.getLogger(__name__)


@dataclass
class Run:
    """A segmenter on one encoder's features: a cut for each test utterance."""

    encoder: str
    segmenter: Segmenter
    layer: int | None = None
    cuts: list[Segmentation] = field(default_factory=list)


def _layer(encoder: CachedEncoder, layer: int, grid: Grid, reference: Reference) -> Frames:
    features = encoder.layers(reference.utterance, reference.audio_key)[layer]
    if grid != encoder.grid:
        features = encoder.grid.interpolate(features, grid, grid.frames(reference.seconds))
    return Frames(features)


@dataclass
class Study:
    test: list[Reference]
    dev: list[Reference]
    tolerance: float
    aligner: str
    faults: list[tuple[str, str]]
    """Utterances whose audio or alignment is bad, with the cause."""
    absent: dict[str, str] = field(default_factory=dict)
    """What could not run, and why."""
    selectors: list[Run] = field(default_factory=list)
    layers: list[Run] = field(default_factory=list)
    recalibrated: list[tuple[Run, float]] = field(default_factory=list)
    """Runs whose threshold from the development speech missed its rate, and the rate it gave."""
    _runs: list[Run] = field(default_factory=list)

    @classmethod
    def prepare(
        cls,
        test: Sequence[Utterance],
        dev: Sequence[Utterance],
        alignments: Path | None,
        aligner: str | None,
        tolerance: float,
    ) -> "Study":
        index, absent = AlignmentIndex(alignments, test), {}
        try:
            bpe = load_bpe()
        except InputError as error:
            bpe, absent["BPE track"] = None, str(error)
        (scored, faults), (calibration, dev_faults) = (
            references(test, index, bpe),
            references(dev, None, None),
        )
        if not any({"word", "phoneme"} & one.tracks.keys() for one in scored):
            raise InputError(
                f"no utterance has a usable alignment ({': '.join(faults[0])}); "
                "make some with `dtm-zoo align`, and pass --alignments"
            )
        if {one.audio_key for one in scored} & {one.audio_key for one in calibration}:
            raise InputError("--dev shares audio with the test speech; calibrate on other speech")
        maker = aligner or index.maker or "not recorded (name it with --aligner)"
        study = cls(scored, calibration, tolerance, maker, faults + dev_faults, absent)
        for name, cause in study.faults:
            log.warning("left out %s: %s", name, cause)
        return study

    def load_encoders(
        self, names: Sequence[str], cache: Path, device: str, dtype: str
    ) -> list[CachedEncoder]:
        """Those that load; the others are named before the long work starts."""
        encoders = []
        for name in dict.fromkeys(names):
            try:
                encoders.append(CachedEncoder(name, cache, device, dtype))
            except InputError as error:
                self.absent[name] = str(error)
        for name, cause in self.absent.items():
            log.warning("Not measured: %s: %s", name, cause)
        if not encoders:
            raise InputError("no encoder could be loaded")
        return encoders

    def rate(self, run: Run) -> float:
        """Spans a second, over all the test speech."""
        return sum(len(cut.starts) for cut in run.cuts) / sum(one.seconds for one in self.test)

    def _segment(self, runs: Sequence[Run], frames_of: FramesOf) -> None:
        """Fill in the runs' cuts. An utterance that a selector refuses leaves the whole study."""
        how = segment_and_measure if runs[0].layer is None else segment
        for reference in tqdm(list(self.test), runs[0].encoder, disable=None, leave=False):
            try:
                frames = frames_of(reference)
                cuts = [how(run.segmenter, frames, reference, self.tolerance) for run in runs]
            except InputError as error:
                if len(self.test) == 1:
                    raise
                self._leave_out(len(runs[0].cuts), error)
                continue
            for run, cut in zip(runs, cuts, strict=True):
                run.cuts.append(cut)

    def _leave_out(self, index: int, error: InputError) -> None:
        self.faults.append((self.test.pop(index).utterance.id, str(error)))
        log.warning("left out %s: %s", *self.faults[-1])
        for run in self._runs:
            del run.cuts[index : index + 1]

    def run(
        self,
        encoder: str,
        wanted: Sequence[tuple[str, float]],
        frames_of: FramesOf,
        grid: Grid = CODEC_GRID,
        layer: int | None = None,
    ) -> list[Run]:
        """Segment the test speech by each selector at its rate.

        Thresholds are calibrated on the development speech. One that then misses its rate would
        make every comparison unfair, so it is calibrated again, on the test features.
        """

        def calibration(references: Sequence[Reference]) -> tuple[list[Frames], float]:
            return list(map(frames_of, references)), sum(one.seconds for one in references)

        dev = calibration(self.dev)
        runs = [Run(encoder, Segmenter.calibrated(*one, grid, *dev), layer) for one in wanted]
        self._runs += runs
        self._segment(runs, frames_of)
        missed = [
            run
            for run in runs
            if run.segmenter.threshold is not None
            and abs(self.rate(run) / run.segmenter.rate - 1) > RATE_TOLERANCE
        ]
        if missed:
            sample = calibration(self.test[:: -(-len(self.test) // RECALIBRATION_CLIPS)])
            for run in missed:
                self.recalibrated.append((run, self.rate(run)))
                run.segmenter, run.cuts = run.segmenter.recalibrated(*sample), []
            self._segment(missed, frames_of)
        return runs

    def compare_selectors(
        self, encoder: CachedEncoder, selectors: Sequence[str], rates: Sequence[float]
    ) -> None:
        wanted = dict.fromkeys((name, rate) for rate in rates for name in [BASELINE, *selectors])
        self.selectors += self.run(encoder.name, list(wanted), partial(on_codec_grid, encoder))

    def sweep_layers(self, encoder: CachedEncoder, rate: float) -> None:
        """On the encoder's own grid, as in the paper, and on the codecs'."""
        depth = len(encoder.layers(self.test[0].utterance, self.test[0].audio_key))
        for grid in dict.fromkeys([encoder.grid, CODEC_GRID]):
            for layer in tqdm([None, *range(depth)], "layers", disable=None):
                wanted = [(BASELINE if layer is None else SWEEP_SELECTOR, rate)]
                frames_of = partial(_layer, encoder, layer or 0, grid)
                self.layers += self.run(encoder.name, wanted, frames_of, grid, layer)
