"""Make a small, clean pool look like the audio that users bring."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat
from scipy import fft

from dtm_zoo.core.settings import Settings

Wave = NDArray[np.float32]


class AugmentConfig(Settings):
    speed: float = Field(default=0, ge=0, le=0.5)
    """Largest relative change of speed, and with it of pitch."""
    equalizer_db: NonNegativeFloat = 0
    """Standard deviation of a smooth random frequency response."""
    gain_db: NonNegativeFloat = 0
    """Largest change of level, either way."""
    quiet: float = Field(default=0, ge=0, le=1)
    """Share of crops made 10 to 36 dB quieter."""
    telephone: float = Field(default=0, ge=0, le=1)
    """Share of crops with nothing above 3.4 to 4 kHz."""
    noise: float = Field(default=0, ge=0, le=1)
    """Share of crops with coloured noise, 5 to 35 dB below the speech."""
    babble: float = Field(default=0, ge=0, le=1)
    """Share of crops with four other voices, together 12 to 30 dB below the speech."""
    room: float = Field(default=0, ge=0, le=1)
    """Share of crops with echoes that die away in 0.15 to 0.7 s, 0 to 15 dB below the speech."""


def source_length(samples: int, config: AugmentConfig, rng: np.random.Generator) -> int:
    """How much speech to read for a crop of `samples`; the ratio is the change of speed."""
    if not config.speed:
        return samples
    return fft.next_fast_len(round(samples * (1 + config.speed * rng.triangular(-1, 0, 1))), True)


def add_babble(
    wave: Wave, voice: Callable[[], Wave], config: AugmentConfig, rng: np.random.Generator
) -> Wave:
    """`voice` gives other speech of the same length."""
    if not (config.babble and rng.random() < config.babble):
        return wave
    others = np.sum([np.roll(voice(), rng.integers(len(wave))) for _ in range(4)], 0)
    ratio = np.linalg.norm(wave) / (np.linalg.norm(others) + 1e-9)
    return wave + others * np.float32(ratio * 10 ** (-rng.uniform(12, 30) / 20))


def _room(samples: int, sample_rate: int, rng: np.random.Generator) -> NDArray[np.complex128]:
    """The spectrum of a direct sound and its echoes, which are noise that fades by 60 dB."""
    length = round(rng.uniform(0.15, 0.7) * sample_rate)
    response = rng.standard_normal(length) * np.geomspace(1, 1e-3, length)
    response *= 10 ** (-rng.uniform(0, 15) / 20) / np.linalg.norm(response)
    response[0] = 1
    return fft.rfft(response / np.linalg.norm(response), samples)


def augment(
    wave: Wave, samples: int, sample_rate: int, config: AugmentConfig, rng: np.random.Generator
) -> Wave:
    """Stretch `wave` to `samples`, then colour it, in one trip through the spectrum."""
    if config == AugmentConfig():
        return wave
    bins = samples // 2 + 1
    spectrum = fft.rfft(wave, norm="forward")[:bins]
    spectrum = np.pad(spectrum, (0, bins - len(spectrum)))
    hertz = np.linspace(0, sample_rate / 2, bins)

    if config.room and rng.random() < config.room:
        spectrum = spectrum * _room(samples, sample_rate, rng)
    if rng.random() < config.noise:
        noise = rng.standard_normal(2 * bins).view(complex) * (hertz + 50) ** -rng.random()
        ratio = np.linalg.norm(spectrum) / np.linalg.norm(noise)
        spectrum = spectrum + noise * ratio * 10 ** (-rng.uniform(5, 35) / 20)
    knots = np.geomspace(100, sample_rate / 2, 7)
    decibels = np.interp(hertz, knots, rng.normal(0, config.equalizer_db, len(knots)))
    decibels += rng.uniform(-config.gain_db, config.gain_db)
    if rng.random() < config.quiet:
        decibels -= rng.uniform(10, 36)
    if rng.random() < config.telephone:
        top, bottom = rng.uniform(3400, 4000), rng.uniform(1, 300)
        decibels += np.interp(hertz, [0, bottom, top - 100, top + 200], [-40, 0, 0, -80])
    spectrum = (spectrum * np.exp(decibels * (np.log(10) / 20))).astype(np.complex64)
    wave = fft.irfft(spectrum, samples, norm="forward")
    return wave / max(1.0, float(np.abs(wave).max()))
