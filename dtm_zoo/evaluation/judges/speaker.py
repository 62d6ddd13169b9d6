"""Speaker similarity: the cosine between embeddings of the original and the reconstruction."""

import importlib.metadata
import sys
import warnings
from collections.abc import Callable
from functools import lru_cache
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


def resemblyzer(options: JudgeOptions) -> Judge:
    package = import_resemblyzer()
    encoder = package.VoiceEncoder(options.device, verbose=False)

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
