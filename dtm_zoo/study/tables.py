"""The study's Tables 2 to 4 and Figure 3."""

import warnings
from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.stats import ConstantInputWarning, PermutationMethod, spearmanrho

from dtm_zoo.boundaries.scores import Scores
from dtm_zoo.boundaries.study import BASELINE, Run
from dtm_zoo.boundaries.tracks import HIGHER_LEVEL
from dtm_zoo.evaluation.summary import Measure, measures
from dtm_zoo.evaluation.systems import ORIGINAL
from dtm_zoo.report import tables
from dtm_zoo.report.bootstrap import Estimate, resampled, summarize
from dtm_zoo.report.pages import Picture, plot_label
from dtm_zoo.report.tables import Table
from dtm_zoo.study.conditions import TRANSCRIBER, Condition, Measurements

Samples = NDArray[np.float64]
"""A statistic of the data, then of each resample of speakers."""
FEWEST_POINTS = 3
STARS = (
    "A star marks a difference whose 95% interval leaves out 0, with no correction for the many."
)


def rank_correlation(a: Samples, b: Samples) -> Estimate:
    """Spearman's correlation of two measures [selectors, samples].

    Resampling speakers cannot tell that a few points are in order by chance. So a star also
    needs p < 0.05 in a test that permutes the selectors, which fewer than five cannot reach.
    """
    with warnings.catch_warnings(action="ignore", category=ConstantInputWarning):
        estimate = summarize(spearmanrho(a, b).statistic)
        if not estimate.beyond_noise:
            return estimate
        chance = spearmanrho(a[:, 0], b[:, 0], method=PermutationMethod(rng=0)).pvalue
    return tables.Difference._make(estimate) if chance < 0.05 else estimate


class UtilityTables:
    def __init__(self, measured: Measurements) -> None:
        self.measured, self.scores = measured, Scores(measured.study)
        self.measures = [one for one in measures(measured.results) if one.name != "CER"]

    def _samples(self, system: str, measure: Measure) -> Samples:
        return resampled(self.measured.counts(system, *measure[:2]), self.scores.groups)

    def _nmse(self, run: Run) -> Samples:
        return resampled([(cut.nmse, 1) for cut in run.cuts], self.scores.groups)

    def _columns(self, runs: Sequence[Run]) -> dict[str, Samples]:
        """Each measure, [runs, samples]."""
        wanted = [
            (f"q1:{self.measured.full.space.codebooks} {m.label}", False, m) for m in self.measures
        ]
        if Condition.of(runs[0], True).name in self.measured.conditions:
            wanted += [(f"q1 {m.label}", True, m) for m in self.measures if m.name == "WER"]
            wanted += [("transcriber WER", True, Measure(TRANSCRIBER, "WER", ""))]
        columns = {
            label: np.array([self._samples(Condition.of(run, q1).name, measure) for run in runs])
            for label, q1, measure in wanted
        }
        columns["NMSE"] = np.array([self._nmse(run) for run in runs])
        return {
            label: values for label, values in columns.items() if np.isfinite(values[:, 0]).all()
        }

    def selectors(self, runs: Sequence[Run]) -> Iterator[Table]:
        """Table 2, and its differences from Uniform."""
        columns, rate = self._columns(runs), runs[0].segmenter.rate
        baseline = [run.segmenter.selector for run in runs].index(BASELINE)
        rows: list[list[tables.Cell]] = []
        changes: list[list[tables.Cell]] = []
        for index, run in enumerate(runs):
            values = [summarize(column[index]) for column in columns.values()]
            runtime = median(cut.milliseconds for cut in run.cuts)
            rows.append([run.segmenter.selector, self.scores.study.rate(run), *values, runtime])
            if index != baseline:
                gaps = [summarize(column[index] - column[baseline]) for column in columns.values()]
                changes.append([run.segmenter.selector, *map(tables.Difference._make, gaps)])
        originals = "".join(
            f" The originals have a {m.label} of {self._samples(ORIGINAL, m)[0]:.1f}."
            for m in self.measures
            if m.name == "WER"
        )
        judges = "; ".join(f"{m.label} by {m.judge}" for m in self.measures)
        spans = f"Span means of {self.measured.full.name}, cut on {runs[0].encoder}"
        note = f"{spans}. {judges}.{originals}"
        yield Table(f"Utility at {rate:g} Hz", ["selector", "Hz", *columns, "ms"], rows, note)
        yield Table(
            f"Utility minus Uniform's at {rate:g} Hz", ["selector", *columns], changes, STARS
        )

    def correlations(self, runs: Sequence[Run]) -> Table:
        """Table 3, at one rate."""
        columns = self._columns(runs)
        rows: list[list[tables.Cell]] = []
        for track in self.scores.tracks:
            alignment = np.array([self.scores.samples(run, track) for run in runs])
            rows.append([track, *(rank_correlation(alignment, one) for one in columns.values())])
        title = f"Spearman correlation of F1 with utility at {runs[0].segmenter.rate:g} Hz"
        note = (
            f"Over {len(runs)} selectors. Intervals resample speakers. A star needs one that "
            "leaves out 0, and p < 0.05 when the selectors are permuted."
        )
        return Table(title, ["track", *columns], rows, note)

    def partitions(self, groups: dict[str, list[Condition]]) -> Table:
        """Table 4."""
        seconds, rows = sum(one.seconds for one in self.measured.study.test), []
        for conditions in groups.values():
            for condition in conditions:
                row: list[tables.Cell] = [
                    condition.label,
                    sum(map(len, condition.starts)) / seconds,
                ]
                for measure in self.measures:
                    own, uniform = (
                        self._samples(one.name, measure) for one in (condition, conditions[1])
                    )
                    gap = tables.Difference._make(summarize(own - uniform))
                    row += [summarize(own), None if condition is conditions[1] else gap]
                rows.append(row)
        columns = [name for m in self.measures for name in (m.label, f"{m.label} minus Uniform's")]
        return Table(
            "Linguistic partitions and their controls", ["spans", "Hz", *columns], rows, STARS
        )

    def scatter(self, runs: Sequence[Run]) -> Picture:
        """Figure 3."""
        tracks = [
            track for track in HIGHER_LEVEL if track in self.scores.tracks
        ] or self.scores.tracks
        figure = Figure((9.6, 3.2), layout="constrained")
        for axes, track in zip(
            figure.subplots(1, len(tracks), sharey=True, squeeze=False)[0], tracks, strict=True
        ):
            for run in runs:
                x, y = self.scores.ratio(run, track), self.scores.nmse(run)
                axes.plot(x.value, y.value, "o", label=plot_label(run.segmenter.selector))
            axes.set(xlabel=f"{track} F1", ylabel="NMSE")
            axes.label_outer()
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
        return Picture.of(
            f"Alignment and pooling distortion at {runs[0].segmenter.rate:g} Hz", figure
        )
