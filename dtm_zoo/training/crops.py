"""Training batches. Each is a function of the seed and the step, so a resumed run replays none."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dtm_zoo.audio import resample
from dtm_zoo.training.augment import AugmentConfig, augment, source_length
from dtm_zoo.training.cache import Cache


class Crops(Dataset[Tensor]):
    """Item `step` is this process's `rows` of that step's batch, [len(rows), samples]."""

    def __init__(
        self,
        caches: Sequence[Cache],
        samples: int,
        sample_rate: int,
        rows: range,
        seed: int,
        config: AugmentConfig,
    ) -> None:
        self.caches, self.samples, self.rows = caches, samples, rows
        self.sample_rate, self.seed, self.config = sample_rate, seed, config
        self.ends = np.cumsum([cache.info.samples for cache in caches])

    def _crop(self, step: int, row: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, step, row])
        cache = self.caches[np.searchsorted(self.ends, rng.integers(self.ends[-1]), side="right")]
        length, rate = source_length(self.samples, self.config, rng), cache.info.sample_rate
        wave = cache.crop(-(-length * rate // self.sample_rate), rng)
        if rate != self.sample_rate:
            wave = resample(wave, rate, self.sample_rate)[:length]
        return augment(wave, self.samples, self.sample_rate, self.config, rng)

    def __getitem__(self, step: int) -> Tensor:
        return torch.from_numpy(np.stack([self._crop(step, row) for row in self.rows]))
