"""Speaker similarity: the cosine between embeddings of the original and the reconstruction."""

import hashlib
import importlib.metadata
import io
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from dtm_zoo.audio import Wave
from dtm_zoo.core.errors import InputError, needs_extra
from dtm_zoo.core.files import public_name
from dtm_zoo.evaluation.judges.base import SHORTEST_SECONDS, Judge, JudgeOptions
from dtm_zoo.evaluation.verdicts import RATE, Verdict, mean_of
from dtm_zoo.pretrained.loading import loading

RESEMBLYZER_SHA256 = "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e"


def _similarity(name: str, embed: Callable[[Wave], Tensor]) -> Judge:
    @lru_cache(2)  # Every system is compared with the same original.
    def voice(samples: bytes) -> Tensor:
        return embed(np.frombuffer(samples, np.float32).copy()).flatten().float()

    def score(reference: Wave, wave: Wave) -> Verdict:
        if len(reference) < SHORTEST_SECONDS * RATE:
            return {"unscored": "too short"}
        if not reference.any():
            return {"unscored": "no speech in the original"}
        voices = voice(reference.tobytes()), voice(wave.tobytes())
        return mean_of("speaker", torch.cosine_similarity(*voices, dim=0).item())

    return Judge(name, ("speaker",), score)


def import_resemblyzer() -> Any:
    """Its webrtcvad looks up its own version with pkg_resources, which setuptools has dropped."""
    stand_in: Any = SimpleNamespace(get_distribution=importlib.metadata.distribution)
    sys.modules.setdefault("pkg_resources", stand_in)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return importlib.import_module("resemblyzer")
    finally:
        if sys.modules["pkg_resources"] is stand_in:
            del sys.modules["pkg_resources"]


def load_voice_encoder(device: str) -> Any:
    """Resemblyzer's network.

    From version 2.16, torch reads the old format of its weights only by unrestricted unpickling.
    So we accept only the very file that was released, and hand its tensors on in today's format.
    """
    package = import_resemblyzer()
    stored = (files(package) / "pretrained.pt").read_bytes()
    if hashlib.sha256(stored).hexdigest() != RESEMBLYZER_SHA256:
        raise InputError("resemblyzer: its weights are not those of version 0.1.4; install that")
    state = torch.load(io.BytesIO(stored), "cpu", weights_only=False)["model_state"]
    with tempfile.TemporaryDirectory() as scratch:
        torch.save({"model_state": state}, path := Path(scratch, "weights.pt"))
        return package.VoiceEncoder(device, verbose=False, weights_fpath=path)


def resemblyzer(options: JudgeOptions) -> Judge:
    package, encoder = import_resemblyzer(), load_voice_encoder(options.device)

    def embed(wave: Wave) -> Tensor:
        # Silence has no level to normalise, and must still get an embedding, to score badly.
        voiced = package.preprocess_wav(wave) if wave.any() else wave
        return torch.tensor(encoder.embed_utterance(voiced))

    return _similarity("Resemblyzer", embed)


def wavlm(options: JudgeOptions, name: str) -> Judge:
    with loading(name):
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    model = options.load(transformers.AutoModelForAudioXVector, name)

    def embed(wave: Wave) -> Tensor:
        values = extractor(wave, sampling_rate=RATE, return_tensors="pt").input_values
        return model(values.to(model.device, model.dtype)).embeddings

    return _similarity(options.label(name), embed)


def ecapa(options: JudgeOptions, name: str) -> Judge:
    try:
        from speechbrain.inference.classifiers import EncoderClassifier
    except ModuleNotFoundError as error:
        raise InputError(needs_extra("it", error.name, "speechbrain")) from None

    with loading(name):
        model = EncoderClassifier.from_hparams(name, run_opts={"device": options.device})
    return _similarity(public_name(name), lambda wave: model.encode_batch(torch.tensor(wave)))
