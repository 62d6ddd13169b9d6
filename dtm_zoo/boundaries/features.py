"""The features that the study cuts, and their cache."""

import json
import zlib
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dtm_zoo.audio import Wave
from dtm_zoo.codecs.dtm.codec import DTMCodec
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.core.files import atomic, digest, natural_name, read_json, write_json
from dtm_zoo.core.journal import Journal
from dtm_zoo.corpus import Utterance
from dtm_zoo.pretrained.encoders import RATE, Encoder, Grid, load_encoder


class DenseEncoder(Encoder):
    """What PLE selects on. The codec cuts long audio into pieces by itself."""

    window = 1 << 40

    def __init__(self, codec: DTMCodec) -> None:
        self.codec, config = codec, codec.config
        self.grid = Grid(1 / config.frame_rate, config.hop / 2 / config.sample_rate)

    def _layers(self, wave: Wave) -> Tensor:
        return self.codec.features(wave, RATE)[None]


def any_encoder(name: str, device: str = "cpu", dtype: str = "float32") -> Encoder:
    """A pretrained encoder, or that of one of our codecs."""
    config = Path(name) / catalog.CONFIG
    if not (
        catalog.is_bundled(name) or (config.is_file() and "format_version" in read_json(config))
    ):
        return load_encoder(name, device, dtype)
    info = catalog.describe(name)
    if isinstance(info, catalog.MergingInfo):
        return load_encoder(info.merging.weights, device, dtype)
    return DenseEncoder(DTMCodec.from_pretrained(name, device=device, dtype=dtype))


class CachedEncoder:
    """Keeps every layer in half precision, and loads the model only when a clip is new."""

    def __init__(self, name: str, cache: Path, device: str, dtype: str) -> None:
        self.name, self.device, self.dtype = name, device, dtype
        local = catalog.find_model(name) if catalog.is_bundled(name) else Path(name)
        files = sorted(local.iterdir()) if local.is_dir() else []
        stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        key = digest(name, dtype, json.dumps(stamps))
        self.folder = cache / f"{natural_name(Path(name).name)}.{key}"
        if not (self.folder / "grid.json").is_file():
            write_json(self.folder / "grid.json", self.encoder.grid)
        self.grid = Grid(*read_json(self.folder / "grid.json"))
        self._checksums, self._checked = Journal(self.folder / "checksums.jsonl"), set[str]()

    @cached_property
    def encoder(self) -> Encoder:
        return any_encoder(self.name, self.device, self.dtype)

    def layers(self, utterance: Utterance, audio_key: str) -> NDArray[np.float16]:
        """[layers, frames, dim], mapped from the disk. A damaged file is made again."""
        path = self.folder / f"{audio_key}.npy"
        if audio_key not in self._checked and not (
            path.is_file() and zlib.crc32(path.read_bytes()) == self._checksums.get(audio_key)
        ):
            layers = self.encoder(utterance.read(RATE)).clip(-65504, 65504).astype(np.float16)
            with atomic(path) as scratch, scratch.open("wb") as file:
                np.save(file, layers)
            self._checksums.put(audio_key, zlib.crc32(path.read_bytes()))
        self._checked.add(audio_key)
        return np.load(path, mmap_mode="r")
