"""Training batches. Each is a function of the seed and the step, so a resumed run replays none."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dtm_zoo.audio import Wave, resample
from dtm_zoo.training.augment import add_babble, augment, source_length
from dtm_zoo.training.cache import Cache

if TYPE_CHECKING:
    from dtm_zoo.training.config import Recipe


class Transcript(NamedTuple):
    """What is said in the first `samples` of a crop."""

    text: str
    samples: int


class Batch(NamedTuple):
    waves: Tensor
    """[crops, samples]"""
    transcripts: list[Transcript]


class Crops(Dataset[Batch]):
    """Item `step` is this process's `rows` of that step's batch."""

    def __init__(
        self, caches: Sequence[Cache], samples: int, sample_rate: int, rows: range, recipe: "Recipe"
    ) -> None:
        self.caches, self.samples, self.sample_rate, self.rows = caches, samples, sample_rate, rows
        self.seed, self.config = recipe.train.seed, recipe.augment
        self.transcribed = "ctc" in recipe.loss.root
        self.ends = np.cumsum([cache.info.samples for cache in caches])

    def _read(
        self, cache: Cache, samples: int, rng: np.random.Generator, transcribed: bool = False
    ) -> tuple[Wave, str, float]:
        """Speech, the text of its start, and the share of it that the text covers."""
        rate = cache.info.sample_rate
        length = -(-samples * rate // self.sample_rate)
        wave, text, spoken = (
            cache.passage(length, rng) if transcribed else (cache.crop(length, rng), "", 0)
        )
        if rate != self.sample_rate:
            wave = resample(wave, rate, self.sample_rate)[:samples]
        return wave, text, spoken / length

    def _crop(self, step: int, row: int) -> tuple[Wave, Transcript]:
        rng = np.random.default_rng([self.seed, step, row])
        cache = self.caches[np.searchsorted(self.ends, rng.integers(self.ends[-1]), side="right")]
        length = source_length(self.samples, self.config, rng)
        wave, text, share = self._read(cache, length, rng, self.transcribed)
        wave = add_babble(wave, lambda: self._read(cache, length, rng)[0], self.config, rng)
        wave = augment(wave, self.samples, self.sample_rate, self.config, rng)
        return wave, Transcript(text, round(share * self.samples))

    def __getitem__(self, step: int) -> Batch:
        waves, transcripts = zip(*(self._crop(step, row) for row in self.rows), strict=True)
        return Batch(torch.from_numpy(np.stack(waves)), list(transcripts))
