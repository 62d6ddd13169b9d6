"""The transcriber's training rows, and the order in which it sees them."""

import hashlib
import math
from functools import lru_cache

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dtm_zoo.asr.config import AsrConfig
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import digest

SORTED_BATCHES, FIRST_SHARE = 32, 0.2


def _content(table: pa.Table) -> str:
    """A hash of the tokens and transcripts, however they are divided into files."""
    hashed = hashlib.sha256()
    for chunk in [*table["codes"].chunks, *table["durations"].chunks]:
        hashed.update(pc.list_flatten(chunk, recursive=True).to_numpy().astype("<i4").tobytes())
    for chunk in table["text"].chunks:
        hashed.update("".join(f"{text}\0" for text in chunk.to_pylist()).encode())
    return hashed.hexdigest()


class Batches:
    """Each step's rows, a function of the seed alone. Like lengths go together."""

    def __init__(self, dataset: datasets.Dataset, config: AsrConfig, size: int) -> None:
        table = dataset.with_format("arrow")[:]
        self.lengths = pc.list_value_length(table["durations"]).to_numpy()
        characters = pc.fill_null(pc.utf8_length(table["text"]), 0).to_numpy()
        self.usable = np.flatnonzero((characters > 0) & (self.lengths <= config.max_tokens))
        if not len(self.usable):
            raise InputError(f"no row has both a transcript and at most {config.max_tokens} tokens")
        self.by_length = digest(*(n.astype("<i8").tobytes() for n in (self.lengths, characters)))
        """All that version 0.1 recorded of the data."""
        self.digest = digest(self.by_length, _content(table))
        self.texts = pc.unique(table["text"].take(self.usable)).to_pylist()
        self.seed, self.size, self.per_epoch = config.seed, size, -(-len(self.usable) // size)
        self.shortest_first = self.usable[np.argsort(self.lengths[self.usable], kind="stable")]
        self._epoch = lru_cache(1)(self._shuffled)

    def _shuffled(self, epoch: int) -> NDArray[np.int64]:
        rng = np.random.default_rng([self.seed, epoch])
        order = np.resize(rng.permutation(self.usable), self.per_epoch * self.size)
        groups = np.arange(len(order)) // (self.size * min(SORTED_BATCHES, self.per_epoch // 8 + 1))
        return rng.permutation(
            order[np.lexsort([self.lengths[order], groups])].reshape(-1, self.size)
        )

    def short(self, step: int, done: float) -> NDArray[np.int64]:
        """Like lengths from the shortest rows: a fifth of them when `done` is 0, and all at 1."""
        rng = np.random.default_rng([self.seed, step, 1])
        allowed = math.ceil(len(self.usable) * (FIRST_SHARE + (1 - FIRST_SHARE) * done))
        first = rng.integers(max(allowed - 4 * self.size, 0) + 1)
        return np.resize(
            rng.permutation(self.shortest_first[:allowed][first:][: 4 * self.size]), self.size
        )

    def __getitem__(self, step: int) -> NDArray[np.int64]:
        return self._epoch(step // self.per_epoch)[step % self.per_epoch]
