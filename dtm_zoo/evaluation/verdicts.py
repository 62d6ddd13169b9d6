"""What a judge says of one clip. Imports little, so that PESQ's worker processes stay small."""

from typing import TypedDict

import numpy as np
import pesq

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
