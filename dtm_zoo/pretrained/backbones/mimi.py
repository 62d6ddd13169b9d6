"""Kyutai's Mimi, from `transformers`, over audio of any length."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from dtm_zoo.core.errors import InputError
from dtm_zoo.nn.kernels import quicken
from dtm_zoo.pretrained.backbones import seanet
from dtm_zoo.pretrained.backbones.base import Backbone, Stream
from dtm_zoo.pretrained.loading import load_model, loading

PINNED = {"kyutai/mimi": "89091b3e466eb6a9d11e537bf26b144f194978f7"}
"""The weights define a token space, so a new upload must not change them."""
CONV_STEPS, ATTENTION_STEPS = 64, 256
"""In one pass, at two steps a frame. Short passes keep the convolutions in the CPU's cache."""


@dataclass
class _MimiStream:
    """What the encoder and the decoder remember of a stream."""

    mimi: "Mimi"
    convolutions: seanet.States = field(default_factory=dict)
    cache: Any = None
    """The attention's keys and values within its sliding window."""

    def _attend(self, transformer: Any, steps: Tensor) -> Tensor:
        output = transformer(steps[None], cache=self.cache, use_cache=True)
        self.cache = output.cache
        return output.last_hidden_state[0]

    def _convolve(self, layers: nn.ModuleList, x: Tensor, size: int) -> Iterator[Tensor]:
        return (seanet.run(layers, rows, self.convolutions) for rows in x.split(size))

    def _change_rate(self, layer: Any, x: Tensor) -> Tensor:
        return seanet.carried(self.convolutions, layer.conv, lambda x: layer(x.T[None])[0].T, x)


@dataclass
class _Encoder(_MimiStream):
    rest: Tensor | None = None
    """The samples of an unfinished frame."""

    def push(self, rows: Tensor, last: bool) -> Iterator[Tensor]:
        encoder, hop = self.mimi.model.encoder, self.mimi.frame_samples // 2
        wave = rows if self.rest is None else torch.cat([self.rest, rows])
        end = len(wave) if last else len(wave) - len(wave) % (2 * hop)
        self.rest = wave[end:].clone()
        for part in wave[:end, None].split(ATTENTION_STEPS * hop) if end else ():
            parts = self._convolve(encoder.encoder_seanet.layers, part, CONV_STEPS * hop)
            steps = self._attend(encoder.encoder_transformer, torch.cat(list(parts)))
            if len(steps) % 2:  # Mimi fills its last frame by repetition.
                steps = torch.cat([steps, steps[-1:]])
            yield self._change_rate(encoder.downsample, steps).float()


class _Decoder(_MimiStream):
    def push(self, rows: Tensor, last: bool) -> Iterator[Tensor]:
        decoder = self.mimi.model.decoder
        for frames in rows.split(ATTENTION_STEPS // 2) if len(rows) else ():
            steps = self._change_rate(decoder.upsample, frames)
            steps = self._attend(decoder.decoder_transformer, steps)
            for wave in self._convolve(decoder.decoder_seanet.layers, steps, CONV_STEPS):
                yield wave[:, 0]


class Mimi(Backbone):
    causal, window = True, 3000

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, config = model, model.config
        self.sample_rate, self.most_codebooks = config.sampling_rate, config.num_quantizers
        self.frame_samples = round(config.sampling_rate / config.frame_rate)
        self.code_bits = self.residual_bits = config.codebook_size.bit_length() - 1
        if not config.use_causal_conv or config.use_conv_shortcut or config.num_residual_layers > 1:
            raise InputError("only the causal architecture of kyutai/mimi is supported")
        seanet.lay_out(model.encoder.encoder_seanet)
        seanet.lay_out(model.decoder.decoder_seanet)
        quicken(model)

    @classmethod
    def load(cls, name: str, revision: str | None = None, **hub_options: Any) -> "Mimi":
        hub_options["revision"] = revision or PINNED.get(name)
        with loading(name, oldest="5.27"):  # Earlier releases lay Mimi out differently.
            model = load_model(transformers.MimiModel, name, dtype="float32", **hub_options)
        return cls(model)

    def encoder_stream(self) -> Stream:
        return _Encoder(self)

    def decoder_stream(self) -> Stream:
        return _Decoder(self)

    def encode_frames(self, latents: Tensor, codebooks: int) -> Tensor:
        with torch.autocast(latents.device.type, enabled=False):
            return self.model.quantizer.encode(latents.T[None], codebooks)[:, 0].T

    def quantize(self, latents: Tensor, durations: Tensor, codebooks: int) -> Tensor:
        return self.encode_frames(self.pool(latents, durations), codebooks)

    def embed(self, codes: Tensor) -> Tensor:
        with torch.autocast(codes.device.type, enabled=False):
            return self.model.quantizer.decode(codes.T[None])[0].T

    def q1_vectors(self) -> Tensor:
        return self.model.quantizer.semantic_residual_vector_quantizer.layers[0].codebook.embed

    @property
    def acoustic(self) -> Any:
        """The residual quantizer behind every codebook but q1."""
        return self.model.quantizer.acoustic_residual_vector_quantizer

    @property
    def decoder(self) -> nn.Module:
        return self.model.decoder

    def synthesize(self, frames: Tensor) -> Tensor:
        decoder = self.model.decoder
        steps = decoder.decoder_transformer(decoder.upsample(frames.mT).mT).last_hidden_state
        return torch.stack([seanet.run(decoder.decoder_seanet.layers, one)[:, 0] for one in steps])
