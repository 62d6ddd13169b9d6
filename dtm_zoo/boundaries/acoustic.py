"""The two reference tracks that come from the signal: voicing changes and acoustic events."""

import itertools

import numpy as np
from numpy.typing import NDArray
from scipy.signal import find_peaks

from dtm_zoo.audio import Wave
from dtm_zoo.pretrained.encoders.base import RATE

WINDOW, HOP = 400, 160
SHORTEST_RUN, MARGIN_SECONDS = 4, 0.05
EVENTS_A_SECOND, EVENT_GAP_FRAMES, JOIN_SECONDS = 5, 5, 0.02


def _frames(wave: Wave) -> NDArray[np.float32]:
    padded = np.pad(wave, (0, max(WINDOW - len(wave), 0)))
    return np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP]


def _edges(frames: NDArray[np.integer]) -> NDArray[np.float64]:
    """The time between each of these frames and the one before."""
    return (frames * HOP + (WINDOW - HOP) / 2) / RATE


def _level_and_crossings(frames: NDArray[np.float32]) -> tuple[NDArray, NDArray]:
    level = 10 * np.log10(np.square(frames).mean(1) + 1e-12)
    return level - level.max(), np.diff(np.signbit(frames)).mean(1)


def voicing_changes(wave: Wave) -> list[float]:
    level, crossings = _level_and_crossings(_frames(wave))
    loud = level > max(-45, np.percentile(level, 30))
    voiced = loud & (crossings < min(0.22, np.percentile(crossings, 75)))
    # Flipping a short run joins it to the run before it.
    changes, start, state = [], 0, None
    for value, run in itertools.groupby(voiced.tolist()):
        length = len(list(run))
        if length >= SHORTEST_RUN:
            changes += [start] * (state is not None and value != state)
            state = value
        start += length
    times = _edges(np.array(changes, int))
    return times[(times > MARGIN_SECONDS) & (times < len(wave) / RATE - MARGIN_SECONDS)].tolist()


def acoustic_events(wave: Wave) -> list[float]:
    frames = _frames(wave)
    spectrum = np.abs(np.fft.rfft(frames * np.hanning(WINDOW))) + 1e-10
    centroid = spectrum @ np.arange(spectrum.shape[1]) / spectrum.sum(1)
    flatness = np.exp(np.log(spectrum).mean(1)) / spectrum.mean(1)
    features = np.stack([*_level_and_crossings(frames), centroid, flatness], 1)
    features = (features - features.mean(0)) / (features.std(0) + 1e-6)
    unit = features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-9)
    change = np.append(0, 1 - np.vecdot(unit[1:], unit[:-1]))
    peaks, _ = find_peaks(change, distance=EVENT_GAP_FRAMES)
    highest = peaks[np.argsort(-change[peaks], kind="stable")]
    events: list[float] = []
    chosen = _edges(highest[: int(EVENTS_A_SECOND * len(wave) / RATE)]).tolist()
    for time in sorted(chosen + voicing_changes(wave)):
        if not events or time - events[-1] > JOIN_SECONDS + 1e-9:
            events.append(time)
    return events
