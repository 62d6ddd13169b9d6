"""Selectors by name, behind one interface."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.registry import Registry
from dtm_zoo.selectors.frames import Frames, Starts

PAPER_SELECTORS = ("uniform", "similarity", "codecslime", "ple", "tadpc", "atome", "entropy-mass")
PAPER_RATES = (6.25, 8.33, 10.0)
Rule = Callable[[Frames, Any, int], Any]
"""(frames, a count or a threshold, the longest span) -> span starts."""


@dataclass(frozen=True)
class Selector:
    by_budget: Rule | None = None
    by_threshold: Rule | None = None
    thresholds: tuple[float, float] = (-1.0, 1.0)
    """From the one that gives the fewest spans to the one that gives the most."""


@cache
def _selectors() -> Registry[Selector]:
    """Imported on first use: a codec with its own PLE should not wait for Numba."""
    from dtm_zoo.selectors import entropy, local, merging, pooling, tadpc

    built_in = {
        "uniform": Selector(local.uniform),
        "similarity": Selector(local.similarity_by_budget, local.similarity),
        "codecslime": Selector(pooling.codecslime),
        "ple": Selector(local.ple_with_budget, local.ple, (100.0, 1e-9)),
        "tadpc": Selector(None, tadpc.tadpc, (-0.6, 1.0)),
        "atome": Selector(merging.atome),
        "entropy-mass": Selector(entropy.entropy_mass),
        "greedy": Selector(merging.greedy_by_budget, merging.greedy),
        "random": Selector(local.random),
        "ple-reset": Selector(local.ple_reset_with_budget, local.ple_reset, (100.0, 1e-9)),
        "optimal": Selector(pooling.optimal),
    }
    return Registry("selector", built_in)


def list_selectors() -> list[str]:
    """The names that `select` takes."""
    return list(_selectors())


def find_selector(name: str) -> Selector:
    return _selectors()[name]


def register_selector(
    name: str,
    *,
    by_budget: Rule | None = None,
    by_threshold: Rule | None = None,
    thresholds: tuple[float, float] = (-1.0, 1.0),
) -> None:
    """Add a selector, which `select`, the codecs and the boundary study can then name.

    Args:
        name: A new name.
        by_budget: Takes `Frames`, a count and the longest span, and returns that many starts.
        by_threshold: The same with a threshold in place of the count. Given only this rule, a
            budget is met by searching the threshold and adding the sharpest remaining changes.
        thresholds: The range to search, from the fewest spans to the most.

    Raises:
        InputError: If the name is taken, or there is no rule.

    Example:
        >>> register_selector("even", by_budget=lambda x, k, longest: np.arange(k) * len(x) // k)
    """
    if not (by_budget or by_threshold):
        raise InputError(f"{name}: a selector needs a rule")
    _selectors().add(name, Selector(by_budget, by_threshold, thresholds))


def _bisect(spans: Callable[[float], int], thresholds: tuple[float, float], wanted: float) -> float:
    few, many = thresholds
    for _ in range(40):
        middle = (few + many) / 2
        count = spans(middle)
        if abs(count - wanted) <= 0.5:
            return middle
        few, many = (middle, many) if count < wanted else (few, middle)
    return min(few, many, key=lambda threshold: abs(spans(threshold) - wanted))


def _by_budget(selector: Selector, frames: Frames, count: int, longest: int) -> Any:
    if selector.by_budget:
        return selector.by_budget(frames, count, longest)
    from dtm_zoo.selectors.partition import meet_budget

    rule = selector.by_threshold
    assert rule is not None
    threshold = _bisect(lambda t: len(rule(frames, t, longest)), selector.thresholds, count)
    return meet_budget(
        frames.distances, np.asarray(rule(frames, threshold, longest)), count, longest
    )


def select(
    name: str,
    features: Any,
    *,
    num_tokens: int | None = None,
    threshold: float | None = None,
    ratio: float | None = None,
    max_span: int | None = None,
    waveform: Any = None,
    seed: int = 0,
) -> Starts:
    """Cut a clip's frames into spans. Give one of `num_tokens`, `threshold` and `ratio`.

    Args:
        name: One of `list_selectors()`.
        features: An array or tensor [frames, dim], or `Frames`.
        num_tokens: The number of spans, clamped to what `max_span` and the frames allow.
        threshold: For a selector that has one.
        ratio: The share of frames to merge away.
        max_span: The most frames in a span.
        waveform: The clip's samples, which `entropy-mass` needs.
        seed: For `random`.

    Returns:
        The frame at which each span starts, rising from 0.

    Raises:
        InputError: If an argument is wrong, or an exact search would be too large.

    Example:
        >>> select("codecslime", features, num_tokens=40, max_span=8)
    """
    from dtm_zoo.selectors.partition import is_partition

    selector = find_selector(name)
    frames = features if isinstance(features, Frames) else Frames(features, waveform, seed)
    size = len(frames)
    if (num_tokens is None) + (threshold is None) + (ratio is None) != 2:
        raise InputError("select takes exactly one of num_tokens, threshold and ratio")
    if max_span is not None and (max_span < 1 or max_span % 1):
        raise InputError(f"max_span is {max_span}; it must be a whole number from 1")
    longest, count = int(min(max_span or size, size)), None
    if threshold is not None:
        if selector.by_threshold is None or math.isnan(threshold):
            raise InputError(f"{name} cannot work by the threshold {threshold}; pass num_tokens")
        found = selector.by_threshold(frames, float(threshold), longest)
    else:
        if ratio is not None and 0 <= ratio < 1:
            num_tokens = size - math.floor(size * ratio)
        if num_tokens is None or num_tokens < 0 or num_tokens % 1:
            raise InputError("num_tokens must be a whole number, and ratio from 0 to below 1")
        count = min(max(int(num_tokens), -(-size // longest)), size)
        found = _by_budget(selector, frames, count, min(longest, size - count + 1))

    starts = np.asarray(found, np.int64)
    if not (
        starts.ndim == 1 and is_partition(starts, size, longest) and count in (None, len(starts))
    ):
        raise InputError(f"{name}: starts must rise from 0, and keep to the budget and max_span")
    return starts


def calibrate(
    name: str, clips: Sequence[Any], *, seconds: float, rate: float, max_span: int | None = None
) -> float:
    """Find the one threshold at which a selector gives some clips a rate.

    Args:
        name: A selector that has a threshold.
        clips: Features [frames, dim] or `Frames`.
        seconds: The clips' total length.
        rate: The wanted spans a second.
        max_span: The most frames in a span.

    Returns:
        The threshold, for `select`.

    Raises:
        InputError: If no threshold comes within 5% of the rate.

    Example:
        >>> tau = calibrate("ple", [features], seconds=10, rate=6.25, max_span=8)
    """
    selector = find_selector(name)
    if selector.by_threshold is None:
        raise InputError(f"{name} has no threshold to calibrate")
    prepared = [clip if isinstance(clip, Frames) else Frames(clip) for clip in clips]

    def spans(threshold: float) -> int:
        return sum(
            len(select(name, one, threshold=threshold, max_span=max_span)) for one in prepared
        )

    threshold = _bisect(spans, selector.thresholds, seconds * rate)
    if not abs(spans(threshold) - seconds * rate) <= max(0.05 * seconds * rate, 1):
        raise InputError(
            f"{name} cannot give {rate:g} spans a second here; "
            f"the nearest is {spans(threshold) / seconds:.2f}"
        )
    return threshold
