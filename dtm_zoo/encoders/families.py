"""The encoders that `transformers` provides, and the dense encoder of a DTM codec."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dtm_zoo.audio import Wave, resample
from dtm_zoo.codecs.dtm import DTMCodec
from dtm_zoo.encoders.base import RATE, Encoder, Grid


class Whisper(Encoder):
    """Layer 0 is the convolutional stem. Its input is always padded to 30 s."""

    grid = Grid(0.02, 0.0)

    def __init__(self, model: Any, extractor: Any) -> None:
        self.model, self.extractor = model.get_encoder(), extractor

    def _layers(self, wave: Wave) -> Tensor:
        mel = self.extractor(wave, sampling_rate=RATE, return_tensors="pt").input_features
        output = self.model(mel.to(self.model.device, self.model.dtype), output_hidden_states=True)
        return torch.cat([*output.hidden_states[:-1], output.last_hidden_state])


class Wav2Vec(Encoder):
    """wav2vec 2.0, HuBERT and WavLM. Never batched: padding changes the base models' output."""

    def __init__(self, model: Any, extractor: Any) -> None:
        self.model, self.extractor = model, extractor
        kernels, strides = model.config.conv_kernel, model.config.conv_stride
        self.field = 1 + sum((k - 1) * math.prod(strides[:i]) for i, k in enumerate(kernels))
        hop = math.prod(strides)
        self.grid, self.overhang = Grid(hop / RATE, self.field / 2 / RATE), self.field - hop

    def _layers(self, wave: Wave) -> Tensor:
        wave = np.pad(wave, (0, max(self.field - len(wave), 0)))
        values = self.extractor(wave, sampling_rate=RATE, return_tensors="pt").input_values
        output = self.model(values.to(self.model.device, self.model.dtype), output_hidden_states=True)
        return torch.cat([*output.hidden_states[:-1], output.last_hidden_state])


class Mimi(Encoder):
    """The latent that its quantizer sees. It is causal: a frame ends where its audio does."""

    grid = Grid(0.08, 0.04)

    def __init__(self, model: Any) -> None:
        self.model = model

    def _layers(self, wave: Wave) -> Tensor:
        from dtm_zoo.codecs.mimi import mimi_latents

        audio = torch.from_numpy(resample(wave, RATE, self.model.config.sampling_rate))
        return mimi_latents(self.model, audio.to(self.model.device, self.model.dtype))[None]


class Dense(Encoder):
    """What PLE selects on. The codec cuts long audio into pieces by itself."""

    window = 1 << 40

    def __init__(self, codec: DTMCodec) -> None:
        self.codec, config = codec, codec.config
        self.grid = Grid(1 / config.frame_rate, config.hop / 2 / config.sample_rate)

    def _layers(self, wave: Wave) -> Tensor:
        return self.codec.features(wave, RATE)[None]
