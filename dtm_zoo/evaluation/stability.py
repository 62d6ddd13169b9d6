"""How much a codec's tokens change when the audio changes in ways that a listener ignores."""

import math
from collections.abc import Callable

import numpy as np
from rapidfuzz.distance import Levenshtein

from dtm_zoo.audio import Wave
from dtm_zoo.evaluation.verdicts import RATE, Verdict
from dtm_zoo.tokens.sequence import Tokens

CLIP_SECONDS, TRIM_SECONDS, SETTLING_SECONDS = 15, 0.2, 2


def _noisy(wave: Wave, decibels: float) -> Wave:
    noise = np.random.default_rng(0).standard_normal(len(wave), np.float32)
    return wave + noise * wave.std() * 10 ** (-decibels / 20)


CHANGES: dict[str, Callable[[Wave], Wave]] = {
    "6 dB quieter": lambda wave: wave * 10 ** (-6 / 20),
    "noise 40 dB down": lambda wave: _noisy(wave, 40),
    "noise 20 dB down": lambda wave: _noisy(wave, 20),
    "1 ms later": lambda wave: np.pad(wave, (RATE // 1000, 0)),
    "80 ms later": lambda wave: np.pad(wave, (80 * RATE // 1000, 0)),
}
UNCHANGED = "unchanged after a trim"
STABILITY_MEASURES = (*CHANGES, UNCHANGED)


def _first_codes(tokens: Tokens) -> list[int]:
    return tokens.codes.reshape(len(tokens), -1)[:, 0].tolist()


def _placed(tokens: Tokens) -> list[tuple[int, int, int]]:
    """Each token's first frame, duration and first code."""
    starts = tokens.durations.cumsum(0) - tokens.durations
    return list(zip(starts.tolist(), tokens.durations.tolist(), _first_codes(tokens), strict=True))


def _survivors(whole: Tokens, trimmed: Tokens) -> tuple[float, float]:
    """Of the tokens that start well after the trim, those that the trimmed clip has too."""
    frame_rate, found = whole.space.frame_rate, set(_placed(trimmed))
    shift = round(TRIM_SECONDS * frame_rate, 6)  # Not a whole number of frames for every codec.
    kept = [
        any((start - move(shift), duration, code) in found for move in (math.floor, math.ceil))
        for start, duration, code in _placed(whole)
        if start >= shift + SETTLING_SECONDS * frame_rate
    ]
    return 100 * sum(kept), len(kept)


def stability(encode: Callable[[list[Wave]], list[Tokens]], wave: Wave) -> Verdict:
    """Measure one clip's tokens against those of its changed copies.

    Args:
        encode: Turns clips at 16 kHz into tokens. Only the first codebook is compared.
        wave: The clip.

    Returns:
        Counts in percent of the clip's tokens: the edit distance under each of `CHANGES`, and
        the tokens that are unchanged from 2 s after a trim of the first 0.2 s.

    Example:
        >>> stability(lambda waves: codec.encode(waves, 16000), wave)["counts"]["1 ms later"]
    """
    trim = round(TRIM_SECONDS * RATE)
    if len(wave) <= trim:
        return {"unscored": "too short"}
    whole, trimmed, *copies = encode([wave, wave[trim:], *(f(wave) for f in CHANGES.values())])
    counts: dict[str, tuple[float, float]] = {
        name: (100 * Levenshtein.distance(_first_codes(whole), _first_codes(copy)), len(whole))
        for name, copy in zip(CHANGES, copies, strict=True)
    }
    return {"counts": counts | {UNCHANGED: _survivors(whole, trimmed)}}
