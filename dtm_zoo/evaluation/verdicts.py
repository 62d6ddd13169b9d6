"""What a judge says of one clip. Needs no torch, so worker processes start quickly."""

import warnings
from typing import TypedDict

import numpy as np
import pesq
import pystoi

from dtm_zoo.audio import Wave

RATE = 16_000
PESQ_WHOLE_SECONDS, PESQ_WINDOW_SECONDS = 40, 20


class Verdict(TypedDict, total=False):
    counts: dict[str, tuple[float, float]]
    """For each measure, a numerator and a denominator."""
    unscored: str
    """In place of counts: why there are none."""
    heard: str


def mean_of(measure: str, value: float) -> Verdict:
    if not np.isfinite(value):
        return {"unscored": "the score is not finite"}
    return {"counts": {measure: (float(value), 1)}}


def windows(wave: Wave, seconds: float) -> list[Wave]:
    """Equal parts of at most `seconds`."""
    return np.array_split(wave, -(-len(wave) // round(seconds * RATE)))


def score_pesq(reference: Wave, wave: Wave) -> Verdict:
    """Its C code overruns a table of 50 utterances, so long audio is scored in windows."""
    whole = len(reference) <= PESQ_WHOLE_SECONDS * RATE
    seconds = PESQ_WHOLE_SECONDS if whole else PESQ_WINDOW_SECONDS
    scores, reason = [], "no speech in the original"
    for clean, made in zip(windows(reference, seconds), windows(wave, seconds), strict=True):
        if not clean.any():
            continue
        try:
            # Silence in place of speech must score badly, not drop out of the mean.
            scores.append(pesq.pesq(RATE, clean, made, "wb") if made.any() else 1.0)
        except pesq.BufferTooShortError:
            reason = "too short"
        except (pesq.PesqError, ValueError):
            pass
    return mean_of("PESQ", float(np.mean(scores))) if scores else {"unscored": reason}


def score_stoi(reference: Wave, wave: Wave) -> Verdict:
    """pystoi only warns of too little speech, and returns 1e-5."""
    if not reference.any():
        return {"unscored": "no speech in the original"}
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        try:
            return mean_of("STOI", pystoi.stoi(reference, wave, RATE))
        except (RuntimeWarning, ValueError):
            return {"unscored": "too short"}
