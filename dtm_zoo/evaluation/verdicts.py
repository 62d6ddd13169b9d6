"""What a judge says of one clip. Needs no torch, so worker processes start quickly."""

import warnings
from typing import TypedDict

import numpy as np
import pesq
import pystoi

from dtm_zoo.audio import Wave

RATE = 16_000


class Verdict(TypedDict, total=False):
    counts: dict[str, tuple[float, float]]
    """For each measure, a numerator and a denominator."""
    unscored: str
    """In place of counts: why there are none."""
    heard: str
    """A recogniser's transcript."""


def mean_of(measure: str, value: float) -> Verdict:
    """The verdict of a measure that is averaged over utterances."""
    if not np.isfinite(value):
        return {"unscored": "the score is not finite"}
    return {"counts": {measure: (float(value), 1)}}


def score_pesq(reference: Wave, wave: Wave) -> Verdict:
    if not reference.any():
        return {"unscored": "no speech in the original"}
    try:
        # Silence in place of speech must score badly, not drop out of the mean.
        return mean_of("PESQ", pesq.pesq(RATE, reference, wave, "wb") if wave.any() else 1.0)
    except pesq.BufferTooShortError:
        return {"unscored": "too short"}
    except (pesq.PesqError, ValueError):
        return {"unscored": "no speech in the original"}


def score_stoi(reference: Wave, wave: Wave) -> Verdict:
    """pystoi only warns of too little speech, and returns 1e-5."""
    if not reference.any():
        return {"unscored": "no speech in the original"}
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        try:
            return mean_of("STOI", pystoi.stoi(reference, wave, RATE))
        except (RuntimeWarning, ValueError):
            return {"unscored": "too short"}
