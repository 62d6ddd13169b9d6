"""What the trainer needs to know of each family of codec."""

from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from dtm_zoo.codecs.base import Codec
from dtm_zoo.codecs.dtm.codec import ENCODER_PARTS, DTMCodec
from dtm_zoo.codecs.dtm.selection import counted_mask
from dtm_zoo.codecs.merging.codec import MergingCodec
from dtm_zoo.nn.heads import Prediction
from dtm_zoo.selectors import Frames, select
from dtm_zoo.selectors.frames import Starts
from dtm_zoo.selectors.registry import find_selector
from dtm_zoo.training.config import MixtureConfig, TrainConfig


class Output(NamedTuple):
    wave: Tensor | None
    prediction: Prediction
    quantizer_loss: Tensor
    masked: float | None
    """The share of frames that tau masks, where there is a tau to steer."""
    letters: Tensor | None = None
    """The speller's logits, [batch, frames, letters]."""


class Trainee(Protocol):
    @property
    def codec(self) -> Codec: ...

    @property
    def weights(self) -> nn.Module:
        """What a checkpoint holds."""

    def reconstruct(
        self, network: nn.Module, wave: Tensor, step: int, rows: range, tau: float, synthesize: bool
    ) -> Output:
        """`network` is the codec, perhaps wrapped; `rows` number the crops within their step."""


class DTMTrainee:
    def __init__(self, codec: DTMCodec, config: TrainConfig) -> None:
        self.codec = self.weights = codec
        self.config = config
        for part in ENCODER_PARTS if config.freeze_encoder else ():
            getattr(codec, part).requires_grad_(False)

    def _masks(self, step: int, rows: range, distances: Tensor) -> Tensor:
        """The codec's own masks, but for random ones and crops at another rate."""
        model, config, frames = self.codec.config, self.config, distances.shape[1]
        keep = self.codec.select(distances).numpy().copy()
        for index, row in enumerate(() if model.stride else rows):
            rng = np.random.default_rng([config.seed, step, row, 1])
            varied = rng.random() < config.varied_rate
            ratio = rng.uniform(*config.varied_keep_ratios) if varied else model.keep_ratio
            budget = max(round(ratio * frames), 1)
            if config.full_rate and rng.random() < config.full_rate:
                keep[index] = True
            elif model.selection == "random":
                keep[index] = np.concatenate([[True], rng.permutation(frames - 1) < budget - 1])
            elif varied:
                keep[index] = counted_mask(model, distances[index], budget).numpy()
        return torch.from_numpy(keep)

    def reconstruct(
        self, network: nn.Module, wave: Tensor, step: int, rows: range, tau: float, synthesize: bool
    ) -> Output:
        codec = self.codec
        codec.tau = tau
        made = network(wave, partial(self._masks, step, rows), synthesize)
        kept = float(codec.select(made.distances).double().mean())
        masked = None if codec.config.stride else 1 - kept
        return Output(made.wave, made.prediction, made.quantizer_loss, masked, made.letters)


class MergingTrainee:
    """The shared decoder: each crop gets one selector and one rate of the mixture."""

    def __init__(self, codec: MergingCodec, mixture: MixtureConfig, seed: int) -> None:
        self.codec, self.mixture, self.seed = codec, mixture, seed
        self.weights = codec.backbone.decoder.requires_grad_(True)
        for name in mixture.selectors:
            find_selector(name)

    def _cut(self, step: int, rows: range, index: int, frames: Frames) -> Starts:
        rng = np.random.default_rng([self.seed, step, rows[index], 1])
        name, rate = str(rng.choice(self.mixture.selectors)), rng.choice(self.mixture.rates)
        count = round(len(frames) * rate / self.codec.space.frame_rate)
        return select(name, frames, num_tokens=count, max_span=self.codec.config.max_span)

    def reconstruct(
        self, network: nn.Module, wave: Tensor, step: int, rows: range, tau: float, synthesize: bool
    ) -> Output:
        return Output(
            network(wave, partial(self._cut, step, rows)), Prediction(), wave.new_zeros(()), None
        )
