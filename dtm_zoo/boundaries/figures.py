"""The study's pictures."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from scipy.signal import spectrogram

from dtm_zoo.boundaries.scores import Scores
from dtm_zoo.boundaries.study import Run
from dtm_zoo.boundaries.tracks import HIGHER_LEVEL, Reference
from dtm_zoo.pretrained.encoders.base import RATE
from dtm_zoo.report.pages import Picture, plot_label

SHOWN_SECONDS = 4


def layer_curves(scores: Scores, runs: Sequence[Run]) -> Picture:
    """One encoder's layers: F1, and its gain over Uniform."""
    figure = Figure((9.6, 3.6), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, score, label in zip(
        panels, (scores.ratio, scores.gain), ("F1", "gain over Uniform"), strict=True
    ):
        for track in scores.tracks:
            value, low, high = np.array([score(run, track) for run in runs], float).T
            style = "o-" if track in HIGHER_LEVEL else "x--"
            (line,) = axes.plot(value, style, markersize=4, label=track)
            axes.fill_between(range(len(runs)), low, high, color=line.get_color(), alpha=0.12, lw=0)
        axes.set(xlabel="layer", ylabel=label)
    panels[1].axhline(0, color="grey", lw=0.6)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    segmenter = runs[0].segmenter
    note = f"Similarity at {segmenter.rate:g} Hz, on a {1 / segmenter.grid.hop:.4g} Hz grid."
    return Picture.of(f"Depth: {runs[0].encoder}", figure, note)


def utterance_picture(reference: Reference, cuts: dict[str, list[float]]) -> Picture:
    """A spectrogram over the reference tracks and each selector's cuts."""
    seconds = min(reference.seconds, SHOWN_SECONDS)
    wave = reference.utterance.read(RATE)[: round(seconds * RATE)]
    power = spectrogram(np.pad(wave, 160), RATE, "hann", 320, 240)[2]
    decibels, lanes = 10 * np.log10(power + 1e-20), {**reference.tracks, **cuts}
    figure = Figure((9.6, 2.2 + 0.22 * len(lanes)), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[8, len(lanes)])
    extent, floor = (0, seconds, 0, RATE / 2000), decibels.max() - 70
    above.imshow(decibels, "Greys", aspect="auto", origin="lower", extent=extent, vmin=floor)
    above.set_ylabel("kHz")
    for start, end, label in reference.words:
        if end <= seconds:
            above.text((start + end) / 2, 8.1, plot_label(label), ha="center", size=8)
    colours = ["#1c4fa0"] * len(reference.tracks) + ["#d9480f"] * len(cuts)
    for lane, (times, colour) in enumerate(zip(lanes.values(), colours, strict=True)):
        below.vlines(times, lane - 0.4, lane + 0.4, color=colour, lw=1.2)
    below.set_yticks(range(len(lanes)), list(map(plot_label, lanes)), size=8)
    below.set(xlim=(0, seconds), ylim=(len(lanes) - 0.5, -0.5), xlabel="seconds")
    return Picture.of(f"Cuts in {reference.utterance.id}", figure, reference.utterance.text or "")
