"""A study's runs as pooled scores and tables."""

from collections.abc import Callable, Sequence
from statistics import median

import numpy as np
from numpy.typing import NDArray

from dtm_zoo.boundaries.matching import Matches
from dtm_zoo.boundaries.segmenting import Segmenter
from dtm_zoo.boundaries.study import BASELINE, Run, Study
from dtm_zoo.boundaries.tracks import HIGHER_LEVEL, TRACKS
from dtm_zoo.report.bootstrap import Estimate, pooled, resampled, resampling_groups, summarize
from dtm_zoo.report.tables import Cell, Table

CONTRAST = "higher-level gain minus phoneme gain"
RATIOS: dict[str, Callable[[Matches], tuple[int, int]]] = {
    "F1": lambda m: (2 * m.matched, m.predicted + m.reference),
    "precision": lambda m: (m.matched, m.predicted),
    "recall": lambda m: (m.matched, m.reference),
}


class Scores:
    """Every score uses the same resamples of speakers, so all differences are paired."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.groups = resampling_groups([one.utterance.speaker for one in study.test])
        self.tracks = [name for name in TRACKS if any(name in one.tracks for one in study.test)]

    def samples(self, run: Run, track: str, kind: str = "F1") -> NDArray[np.float64]:
        matches = (cut.matches.get(track, Matches(0, 0, 0)) for cut in run.cuts)
        return resampled(list(map(RATIOS[kind], matches)), self.groups)

    def _gains(self, run: Run, track: str) -> NDArray[np.float64]:
        runs = self.study.selectors if run.layer is None else self.study.layers
        uniform = Segmenter(BASELINE, run.segmenter.rate, run.segmenter.grid)
        baseline = next(
            one for one in runs if (one.encoder, one.segmenter) == (run.encoder, uniform)
        )
        return self.samples(run, track) - self.samples(baseline, track)

    def ratio(self, run: Run, track: str, kind: str = "F1") -> Estimate:
        return summarize(self.samples(run, track, kind))

    def gain(self, run: Run, track: str) -> Estimate:
        """F1 above Uniform's, at the same rate on the same grid."""
        return summarize(self._gains(run, track))

    def contrast(self, run: Run) -> Estimate | None:
        higher = [self._gains(run, name) for name in HIGHER_LEVEL if name in self.tracks]
        if not higher or "phoneme" not in self.tracks:
            return None
        return summarize(np.mean(higher, 0) - self._gains(run, "phoneme"))

    def nmse(self, run: Run) -> Estimate:
        return pooled([(cut.nmse, 1) for cut in run.cuts], self.groups)

    def f1_table(self, title: str, runs: Sequence[Run]) -> Table:
        rows: list[list[Cell]] = [
            [
                run.segmenter.selector,
                self.study.rate(run),
                *(self.ratio(run, track) for track in self.tracks),
                self.nmse(run),
                median(cut.milliseconds for cut in run.cuts),
            ]
            for run in runs
        ]
        return Table(title, ["selector", "Hz", *self.tracks, "NMSE", "ms"], rows)

    def gain_table(self, title: str, heading: str, runs: dict[str, Run]) -> Table:
        rows: list[list[Cell]] = [
            [
                name,
                self.study.rate(run),
                *(self.gain(run, t) for t in self.tracks),
                self.contrast(run),
            ]
            for name, run in runs.items()
        ]
        return Table(title, [heading, "Hz", *self.tracks, CONTRAST], rows)

    def long_table(self, runs: Sequence[Run]) -> Table:
        """A row for each run and track."""
        rows: list[list[Cell]] = []
        for run in runs:
            how = run.segmenter
            head: list[Cell] = [run.encoder, run.layer, 1 / how.grid.hop, how.selector, how.rate]
            head += [self.study.rate(run), how.threshold]
            tail: list[Cell] = [None, None]
            if run.layer is None:
                tail = [self.nmse(run), median(cut.milliseconds for cut in run.cuts)]
            for track in self.tracks:
                count = sum(track in cut.matches for cut in run.cuts)
                ratios = [self.ratio(run, track, kind) for kind in RATIOS]
                rows.append([*head, track, count, *ratios, self.gain(run, track), *tail])
        columns = ["encoder", "layer", "grid Hz", "selector", "target Hz", "Hz", "threshold"]
        return Table("", [*columns, "track", "utterances", *RATIOS, "gain", "NMSE", "ms"], rows)
