"""Kyutai's Mimi, from `transformers`, over audio of any length."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from dtm_zoo.audio import Wave
from dtm_zoo.core.errors import InputError
from dtm_zoo.nn.kernels import Linear
from dtm_zoo.nn.packing import span_means
from dtm_zoo.nn.piecewise import pieces
from dtm_zoo.pretrained.backbones import seanet
from dtm_zoo.pretrained.backbones.base import Backbone
from dtm_zoo.pretrained.loading import load_model

PINNED = {"kyutai/mimi": "89091b3e466eb6a9d11e537bf26b144f194978f7"}
"""The weights define a token space, so a new upload must not change them."""
CONV_STEPS, CONV_CONTEXT, DECODER_CONTEXT = 64, 6, 10
"""In steps of 25 Hz. Mimi is causal, and short pieces keep its convolutions in the cache."""
ATTENTION_STEPS = 256


def _attended(transformer: Any, steps: Iterable[Tensor]) -> Iterator[tuple[Tensor]]:
    """The sliding-window cache carries the past from piece to piece."""
    cache = None
    for (piece,), _, _ in pieces(((step,) for step in steps), ATTENTION_STEPS, 0):
        output = transformer(piece[None], cache=cache, use_cache=True)
        cache = output.cache
        yield (output.last_hidden_state[0],)


def _convolved(
    layers: nn.Module, stream: Iterable[tuple[Tensor]], size: int, context: int, gain: float
) -> Iterator[Tensor]:
    """Causal `layers` over [rows, channels]; they make `gain` rows of each."""
    for (piece,), _, own in pieces(stream, size, context, ahead=0):
        listed = isinstance(layers, nn.ModuleList)
        rows = seanet.run(layers, piece) if listed else layers(piece.T[None])[0].T
        yield rows[round(own.start * gain) :]


class Mimi(Backbone):
    window = 3000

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
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = Linear

    @classmethod
    def load(cls, name: str, revision: str | None = None, **hub_options: Any) -> "Mimi":
        hub_options["revision"] = revision or PINNED.get(name)
        return cls(load_model(transformers.MimiModel, name, dtype="float32", **hub_options))

    def latents(self, blocks: Iterable[Wave]) -> Iterator[Tensor]:
        encoder, hop = self.model.encoder, self.frame_samples // 2
        audio = ((torch.from_numpy(block).to(self.model.device)[:, None],) for block in blocks)
        steps = _convolved(
            encoder.encoder_seanet.layers, audio, CONV_STEPS * hop, CONV_CONTEXT * hop, 1 / hop
        )
        attended = _attended(encoder.encoder_transformer, steps)
        return (
            x.float() for x in _convolved(encoder.downsample, attended, ATTENTION_STEPS, 2, 0.5)
        )

    def encode_frames(self, latents: Tensor, codebooks: int) -> Tensor:
        with torch.autocast(latents.device.type, enabled=False):
            return self.model.quantizer.encode(latents.T[None], codebooks)[:, 0].T

    def quantize(self, latents: Tensor, durations: Tensor, codebooks: int) -> Tensor:
        return self.encode_frames(span_means(latents, durations), codebooks)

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

    def synthesize_stream(self, frames: Iterable[Tensor]) -> Iterator[Tensor]:
        decoder, hop = self.model.decoder, self.frame_samples // 2
        steps = _convolved(decoder.upsample, ((x,) for x in frames), ATTENTION_STEPS, 1, 2)
        attended = _attended(decoder.decoder_transformer, steps)
        return (
            x[:, 0]
            for x in _convolved(
                decoder.decoder_seanet.layers, attended, CONV_STEPS, DECODER_CONTEXT, hop
            )
        )
