"""The encoders that `transformers` provides."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dtm_zoo.audio import Wave, resample
from dtm_zoo.pretrained.backbones.mimi import Mimi
from dtm_zoo.pretrained.encoders.base import RATE, Encoder, Grid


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
        output = self.model(
            values.to(self.model.device, self.model.dtype), output_hidden_states=True
        )
        return torch.cat([*output.hidden_states[:-1], output.last_hidden_state])


class MimiLatents(Encoder):
    """What Mimi's quantizer sees. It is causal, and runs piecewise by itself."""

    window = 1 << 40

    def __init__(self, mimi: Mimi) -> None:
        self.mimi, self.grid = mimi, Grid.of_codec(mimi.frame_rate)

    def _layers(self, wave: Wave) -> Tensor:
        audio = resample(wave, RATE, self.mimi.sample_rate)
        return self.mimi.latents(torch.from_numpy(audio).to(self.mimi.model.device))[None]
