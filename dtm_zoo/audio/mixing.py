"""Mixing channels to mono without cancelling the speech."""

import math

import numpy as np

from dtm_zoo.audio.clip import Clip
from dtm_zoo.audio.samples import Wave
from dtm_zoo.core.errors import InputError

CANCELLED = 0.25
"""Channels cancel if their sum has less than this share of the energy that they have apart."""
SILENCE = 1e-7
"""Below this power, 70 dB under full scale, nothing is worth saving from cancellation."""
MEMORY_SECONDS = 1.0


class Mixer:
    """Averages a clip's channels, and turns round those that are wired in reverse."""

    def __init__(self, clip: Clip, channels: int, rate: int) -> None:
        self.rate, self.wanted = rate, None
        if clip.channel is not None:
            self.wanted = np.atleast_1d(clip.channel)
            if not len(self.wanted) or self.wanted.min() < 0 or self.wanted.max() >= channels:
                raise InputError(
                    f"{clip.name}: no channel {clip.channel}: it has {channels}, counted from 0"
                )
            channels = len(self.wanted)
        self.covariance = np.zeros((channels, channels))

    def _signs(self, channels: np.ndarray) -> np.ndarray:
        """+1 or -1 for each channel, from about the last second."""
        count, means = channels.shape[1], channels.mean(1)
        latest = channels @ channels.T / count - np.outer(means, means)
        self.covariance += (latest - self.covariance) * -math.expm1(
            -count / self.rate / MEMORY_SECONDS
        )
        powers = self.covariance.diagonal()
        if not (powers.max() > SILENCE and self.covariance.sum() < CANCELLED * powers.sum()):
            return np.ones(len(channels))
        first_loud = np.argmax(powers > powers.max() / 10)
        return np.where(self.covariance[first_loud] < 0, -1.0, 1.0)

    def mix(self, samples: np.ndarray) -> Wave:
        """Mix float32 [samples, channels] to [samples]. A single channel may be of any type."""
        samples = samples if self.wanted is None else samples[:, self.wanted]
        if samples.shape[1] == 1:
            return samples[:, 0]
        channels = np.ascontiguousarray(samples.T, np.float64)
        with np.errstate(invalid="ignore"):  # Infinite samples are refused by name later.
            return (self._signs(channels) @ channels / len(channels)).astype(np.float32)
