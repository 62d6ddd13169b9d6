"""The study's two experiments: selectors on the 12.5 Hz grid, and a sweep of layers."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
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
log = logging.getLogger(__name__)


@dataclass
class Run:
    """A segmenter on one encoder's features: a cut for each test utterance."""

    encoder: str
    segmenter: Segmenter
    layer: int | None = None
    cuts: list[Segmentation] = field(default_factory=list)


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

    @property
    def dev_seconds(self) -> float:
        return sum(reference.seconds for reference in self.dev)

    def compare_selectors(
        self, encoder: CachedEncoder, selectors: Sequence[str], rates: Sequence[float]
    ) -> None:
        dev = [on_codec_grid(encoder, one) for one in tqdm(self.dev, "dev", disable=None)]
        runs = [
            Run(encoder.name, Segmenter.calibrated(name, rate, CODEC_GRID, dev, self.dev_seconds))
            for rate in dict.fromkeys(rates)
            for name in dict.fromkeys([BASELINE, *selectors])
        ]
        for reference in tqdm(self.test, encoder.name, disable=None):
            frames = on_codec_grid(encoder, reference)
            for run in runs:
                run.cuts.append(
                    segment_and_measure(run.segmenter, frames, reference, self.tolerance)
                )
        self.selectors += runs

    def sweep_layers(self, encoder: CachedEncoder, rate: float) -> None:
        """On the encoder's own grid, as in the paper, and on the codecs' 12.5 Hz."""

        def layer_of(reference: Reference, layer: int, grid: Grid) -> Frames:
            features = encoder.layers(reference.utterance, reference.audio_key)[layer]
            if grid != encoder.grid:
                features = encoder.grid.interpolate(features, grid, grid.frames(reference.seconds))
            return Frames(features)

        def run(selector: str, layer: int | None, grid: Grid) -> Run:
            dev = [] if layer is None else [layer_of(one, layer, grid) for one in self.dev]
            segmenter = Segmenter.calibrated(selector, rate, grid, dev, self.dev_seconds)
            cuts = [
                segment(segmenter, layer_of(one, layer or 0, grid), one, self.tolerance)
                for one in self.test
            ]
            return Run(encoder.name, segmenter, layer, cuts)

        depth = len(encoder.layers(self.test[0].utterance, self.test[0].audio_key))
        for grid in dict.fromkeys([encoder.grid, CODEC_GRID]):
            self.layers.append(run(BASELINE, None, grid))
            for layer in tqdm(range(depth), "layers", disable=None):
                self.layers.append(run(SWEEP_SELECTOR, layer, grid))
