"""A function for `datasets.Dataset.map`."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import multiprocess
import torch

from dtm_zoo.audio import Clip
from dtm_zoo.codecs.base import Codec
from dtm_zoo.codecs.zoo.catalog import DEFAULT_MODEL
from dtm_zoo.codecs.zoo.loading import load


@lru_cache(2)
def _load(model: str, identity: str) -> Codec:
    return load(model)


class Tokenize:
    """Adds `codes`, `durations` and `num_samples` to a row or a batch.

    The column holds paths, or `Audio(decode=False)`. Only names cross to `num_proc` workers, with
    the token space, so that `datasets` reuses no cached result of other weights.
    """

    def __init__(self, model: str = DEFAULT_MODEL, column: str = "audio", **options: Any) -> None:
        self.model, self.column, self.options = model, column, options
        codec = load(model)
        self.identity = f"{codec.space.fingerprint} {codec.settings}"

    def _encode(self, audio: Any) -> dict[str, Any]:
        if isinstance(audio, dict):
            audio = Clip(audio["bytes"] or Path(audio["path"]), label=audio["path"] or "audio")
        if multiprocess.parent_process():
            torch.set_num_threads(1)  # A forked process hangs in its parent's thread pool.
        tokens = _load(self.model, self.identity).encode(audio, **self.options)
        codes, durations = tokens.codes.tolist(), tokens.durations.tolist()
        return {"codes": codes, "durations": durations, "num_samples": tokens.num_samples}

    def __call__(self, rows: dict[str, Any]) -> dict[str, Any]:
        audio = rows[self.column]
        if not isinstance(audio, list):
            return self._encode(audio)
        encoded = list(map(self._encode, audio))
        return {name: [row[name] for row in encoded] for name in encoded[0]}
