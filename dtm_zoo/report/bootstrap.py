"""Pooled ratios with 95% intervals, by resampling speakers."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES, MOST_GROUPS = 2000, 5000
INTERVALS = "Brackets hold 95% bootstrap intervals over speakers (or utterances, without two)."


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def beyond_noise(self) -> bool:
        """For a difference: whether its interval leaves out 0."""
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


def resampled(counts: ArrayLike, groups: Sequence[Hashable]) -> NDArray[np.float64]:
    """The ratio of the data, then of each resample. Equal groups get equal resamples."""
    numbers: dict[Hashable, int] = {}
    index = [numbers.setdefault(group, len(numbers)) % MOST_GROUPS for group in groups]
    size = max(index) + 1
    sums = np.zeros((size, 2))
    np.add.at(sums, index, np.asarray(counts, float))
    draws = np.random.default_rng(0).multinomial(size, [1 / size] * size, RESAMPLES * (size > 1))
    totals = np.vstack([sums.sum(0), draws @ sums])
    with np.errstate(invalid="ignore", divide="ignore"):
        return totals[:, 0] / totals[:, 1]


def summarize(values: NDArray[np.float64]) -> Estimate:
    """A statistic of the data, followed by its resamples."""
    resamples = values[1:][np.isfinite(values[1:])]
    bounds = np.percentile(resamples, [2.5, 97.5]).tolist() if len(resamples) else []
    return Estimate(float(values[0]), *bounds)


def pooled(counts: ArrayLike, groups: Sequence[Hashable]) -> Estimate:
    """sum(numerators) / sum(denominators) of `counts` [items, 2]; a mean has denominators of 1."""
    return summarize(resampled(counts, groups))


def paired(counts: ArrayLike, others: ArrayLike, groups: Sequence[Hashable]) -> Estimate:
    """One pooled ratio minus another, on the same items."""
    return summarize(resampled(counts, groups) - resampled(others, groups))


def resampling_groups(speakers: Sequence[str | None]) -> list[Hashable]:
    """Speakers; or utterances, where there are not two speakers to resample."""
    if len(set(speakers)) < 2:
        return list(range(len(speakers)))
    return [index if speaker is None else speaker for index, speaker in enumerate(speakers)]
