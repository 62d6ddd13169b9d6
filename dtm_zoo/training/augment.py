"""Make a small, clean pool look like the audio that users bring."""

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


def source_length(samples: int, config: AugmentConfig, rng: np.random.Generator) -> int:
    """How much speech to read for a crop of `samples`; the ratio is the change of speed."""
    if not config.speed:
        return samples
    return fft.next_fast_len(round(samples * (1 + config.speed * rng.triangular(-1, 0, 1))), True)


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
