"""An encoder by name, and a cache of its features."""

import json
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dtm_zoo import hub
from dtm_zoo.codecs import zoo
from dtm_zoo.corpus import Utterance
from dtm_zoo.encoders.base import RATE, Encoder, Grid
from dtm_zoo.errors import InputError
from dtm_zoo.files import atomic, digest, natural_name, read_json, write_json

WAV2VEC_TYPES = ("wav2vec2", "hubert", "wavlm")


def _is_dtm(name: str) -> bool:
    config = Path(name) / zoo.CONFIG
    return zoo.is_bundled(name) or (config.is_file() and "fingerprint" in read_json(config))


def load_encoder(name: str, device: str = "cpu", dtype: str = "float32") -> Encoder:
    """Whisper, wav2vec 2.0, HuBERT, WavLM, Mimi or SenseVoice by Hub id or folder, or our codecs."""
    from dtm_zoo.encoders import families

    if _is_dtm(name):
        return families.Dense(families.DTMCodec.from_pretrained(name, device=device, dtype=dtype))
    if "sensevoice" in name.lower() or (Path(name) / "am.mvn").is_file():
        try:
            from dtm_zoo.encoders.sensevoice import FILES, SenseVoice
        except ModuleNotFoundError:
            raise InputError(f"{name}: needs funasr: pip install '.[sensevoice]'") from None
        folder = Path(name) if Path(name).is_dir() else hub.download(name, "model", FILES)
        return SenseVoice(folder, device)

    import transformers

    from dtm_zoo.pretrained import load_model, loading

    with loading(name):
        kind = transformers.AutoConfig.from_pretrained(name).model_type
        if kind not in ("whisper", "mimi", *WAV2VEC_TYPES):
            raise InputError(f"{name}: the time grid of a '{kind}' model is not known")
        model = load_model(transformers.AutoModel, name, dtype=dtype).to(device)
        if kind == "mimi":
            return families.Mimi(model)
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    return (families.Whisper if kind == "whisper" else families.Wav2Vec)(model, extractor)


class CachedEncoder:
    """Keeps every layer in half precision, and loads the model only when a clip is new."""

    def __init__(self, name: str, cache: Path, device: str, dtype: str) -> None:
        self.name, self.device, self.dtype = name, device, dtype
        local = zoo.find_model(name) if zoo.is_bundled(name) else Path(name)
        files = sorted(local.iterdir()) if local.is_dir() else []
        stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        key = digest(name, dtype, json.dumps(stamps))
        self.folder = cache / f"{natural_name(Path(name).name)}.{key}"
        if not (self.folder / "grid.json").is_file():
            write_json(self.folder / "grid.json", self.encoder.grid)
        self.grid = Grid(*read_json(self.folder / "grid.json"))

    @cached_property
    def encoder(self) -> Encoder:
        return load_encoder(self.name, self.device, self.dtype)

    def layers(self, utterance: Utterance, audio_key: str) -> NDArray[np.float16]:
        """[layers, frames, dim], mapped from the disk."""
        path = self.folder / f"{audio_key}.npy"
        if not path.is_file():
            layers = self.encoder(utterance.read(RATE)).clip(-65504, 65504).astype(np.float16)
            with atomic(path) as scratch, scratch.open("wb") as file:
                np.save(file, layers)
        return np.load(path, mmap_mode="r")
