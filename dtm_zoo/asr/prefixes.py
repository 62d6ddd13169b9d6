"""CTC prefix scores: the speller's probability that a clip's transcript starts with some text."""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from dtm_zoo.asr.speller import BLANK

FLOOR = -16.0
"""The least log-probability of a spelling. The search goes no deeper below it."""
NEGLIGIBLE = 1e-30
"""Less likely alignments are dropped, so that a step does not cost more in a longer clip."""
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class Prefix(NamedTuple):
    """A text's alignments with the slots, in which it is complete at slot `first` or later."""

    paths: Floats
    """[slots, 2]: the probability of those that end in its last letter, and in a blank."""
    first: int
    letter: int


@numba.njit(cache=True)
def _append(slots: Floats, prefix: Prefix, letter: int, room: Floats) -> tuple[Prefix, float]:
    """The prefix with one more letter, written in `room`, and its prefix score."""
    spelled = blank = score = 0.0
    count, first = 0, prefix.first + 1
    for slot in range(first, len(slots)):
        before, entering = slot - 1 - prefix.first, 0.0
        if before < len(prefix.paths):
            # A doubled letter needs a blank in between.
            entering = prefix.paths[before, 1] + prefix.paths[before, 0] * (letter != prefix.letter)
        elif spelled + blank <= NEGLIGIBLE:
            break
        score += entering * slots[slot, letter]
        spelled, blank = (
            (spelled + entering) * slots[slot, letter],
            (spelled + blank) * slots[slot, BLANK],
        )
        if count or spelled > NEGLIGIBLE:
            room[count] = spelled, blank
            count += 1
        else:
            first += 1
    return Prefix(room[:count], first, letter), score


def extended(slots: Floats, prefix: Prefix, letters: Sequence[int]) -> Prefix | None:
    """The prefix with more letters, scaled to a score of 1; None if they do not fit the slots."""
    for letter in letters:
        prefix, score = _append(slots, prefix, letter, np.empty((len(slots), 2)))
        if not len(prefix.paths):
            return None
        prefix = prefix._replace(paths=prefix.paths / score)
    return prefix


def end_score(slots: Floats, prefix: Prefix | None) -> float:
    """The log-probability that the prefix is the whole transcript."""
    whole = prefix.paths[len(slots) - 1 - prefix.first :].sum() if prefix else 0
    return np.log(max(whole, NEGLIGIBLE))


@numba.njit(cache=True)
def next_scores(slots: Floats, prefix: Prefix, spellings: Integers, shared: Integers) -> Floats:
    """The log-probability that each spelling comes next.

    `spellings` [count, longest] are sorted, and padded with blanks. Each has `shared` first letters
    in common with the one before it, and the work on those is not done again.
    """
    longest, least = spellings.shape[1], np.exp(FLOOR)
    found, room = np.full(len(spellings), FLOOR), np.empty((longest, len(slots), 2))
    stack, scores, depth = [prefix] * (longest + 1), np.ones(longest + 1), 0
    for row in range(len(spellings)):
        depth = min(depth, shared[row])
        while scores[depth] > least and depth < longest and spellings[row, depth] != BLANK:
            stack[depth + 1], scores[depth + 1] = _append(
                slots, stack[depth], spellings[row, depth], room[depth]
            )
            depth += 1
        if scores[depth] > least:
            found[row] = np.log(scores[depth])
    return found
