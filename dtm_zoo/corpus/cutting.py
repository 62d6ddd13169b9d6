"""Cutting a long recording at its pauses."""

from collections.abc import Iterable, Iterator

import numpy as np

from dtm_zoo.audio import Wave

PAUSE_SECONDS = 0.3
"""A pause is the quietest stretch of this length; shorter ones lie inside words too."""


def _quietest(wave: Wave, first: int, last: int, sample_rate: int) -> int:
    """The middle of the quietest stretch whose middle is between two samples; the last, if tied."""
    reach = min(round(PAUSE_SECONDS * sample_rate / 2), first, len(wave) - last)
    energy = np.cumsum(np.square(wave[first - reach : last + reach], dtype=np.float64))
    energy = np.concatenate([[0.0], energy])
    sums = energy[2 * reach :] - energy[: len(energy) - 2 * reach]
    return last - int(np.argmin(sums[::-1]))


def cut_at_pauses(blocks: Iterable[Wave], longest: int, sample_rate: int) -> Iterator[Wave]:
    """Consecutive pieces that add up to the recording, and of which none exceeds `longest` samples.

    A recording that is no longer stays whole. Otherwise each piece has at least half that length,
    and the last one a quarter. The cuts do not depend on the sizes of the blocks.
    """
    shortest, ahead = longest // 2, longest + longest // 4
    held: list[Wave] = []
    samples = 0
    for block in blocks:
        held.append(block)
        samples += len(block)
        while samples >= ahead:
            wave = held[0] if len(held) == 1 else np.concatenate(held)
            cut = _quietest(wave[:ahead], shortest, longest, sample_rate)
            yield wave[:cut]
            held, samples = [wave[cut:]], samples - cut
    wave = np.concatenate(held)
    if samples > longest:
        cut = _quietest(wave, shortest, samples - longest // 4, sample_rate)
        yield wave[:cut]
        wave = wave[cut:]
    yield wave
