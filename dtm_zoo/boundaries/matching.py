"""Boundary F1."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dtm_zoo.core.errors import InputError

TOLERANCE = 0.04


class Matches(NamedTuple):
    matched: int
    predicted: int
    reference: int


def _microseconds(seconds: ArrayLike) -> list[int]:
    """Integers, so that a gap of exactly the tolerance does not hang on rounding."""
    times = np.asarray(seconds, float)
    if times.ndim != 1 or not np.isfinite(times).all():
        raise InputError("boundaries must be finite seconds, in one list for each utterance")
    return np.sort(np.rint(times * 1e6).astype(np.int64)).tolist()


def match(predicted: ArrayLike, reference: ArrayLike, tolerance: float = TOLERANCE) -> Matches:
    """Walking both sorted lists together gives the largest one-to-one matching."""
    ours, theirs, reach = _microseconds(predicted), _microseconds(reference), round(tolerance * 1e6)
    i = j = matched = 0
    while i < len(ours) and j < len(theirs):
        if abs(ours[i] - theirs[j]) <= reach:
            matched, i, j = matched + 1, i + 1, j + 1
        elif ours[i] < theirs[j]:
            i += 1
        else:
            j += 1
    return Matches(matched, len(ours), len(theirs))


def boundary_f1(
    predicted: Sequence[ArrayLike], reference: Sequence[ArrayLike], tolerance: float = TOLERANCE
) -> float:
    """2M / (N_pred + N_ref), with counts pooled over utterances; 0 where there are none."""
    if len(predicted) != len(reference):
        raise InputError(f"{len(predicted)} predicted utterances, but {len(reference)} references")
    counts = [match(*pair, tolerance) for pair in zip(predicted, reference, strict=True)]
    total = sum(count.predicted + count.reference for count in counts)
    return 2 * sum(count.matched for count in counts) / max(total, 1)
