"""The DTM network, written once for training crops, batches, long files and live streams.

Each step takes `Rows` and a state. The default state stands for whole sequences. A stream passes
the state from `start_encoding` or `start_decoding`, and gets the rows that have become final.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dtm_zoo.codecs.dtm.config import LEVEL_HOPS, CodecConfig, StackConfig
from dtm_zoo.nn.heads import ComplexHead, Head, MagnitudeHead, Prediction
from dtm_zoo.nn.packing import DurationEmbedding, EarlyMask, OpenSpan, Pack, Unpack
from dtm_zoo.nn.quantizers import FSQ, VQ, SphericalVQ
from dtm_zoo.nn.source_filter import SourceFilterHead
from dtm_zoo.nn.speller import Speller
from dtm_zoo.nn.stems import BandPath, ComplexStem, MagnitudeState, MagnitudeStem
from dtm_zoo.nn.stft import STFT
from dtm_zoo.nn.streams import Delay, Overlap, Reach, Rows
from dtm_zoo.nn.transformer import Stack, StackState
from dtm_zoo.selectors.ple import PathState, crossings, neighbour_distances, restarts

CODEBOOKS = {"vq": VQ, "spherical": SphericalVQ}


class EncoderState(NamedTuple):
    unframed: Delay | None = None
    stem: Overlap | MagnitudeState | None = None
    dense: StackState | None = None
    points: Delay | None = None
    path: PathState | None = None
    span: OpenSpan | None = None
    early: EarlyMask | None = None
    packed: StackState | None = None
    durations: Delay | None = None


class DecoderState(NamedTuple):
    packed: StackState | None = None
    durations: Delay | None = None
    dense: StackState | None = None
    head: Overlap | None = None


WHOLE_INPUT, WHOLE_OUTPUT = EncoderState(), DecoderState()


class Reconstruction(NamedTuple):
    wave: Tensor | None
    """[batch, samples]; None when it was not asked for."""
    prediction: Prediction
    codes: Tensor
    """[tokens], the crops one after another."""
    keep: Tensor
    """[batch, frames]"""
    distances: Tensor
    """[batch, frames], the steps of PLE's path."""
    quantizer_loss: Tensor
    letters: Tensor | None
    """The speller's logits, [batch, frames, letters]."""


def _stem(config: CodecConfig, stft: STFT) -> ComplexStem | MagnitudeStem:
    if config.stem == "complex":
        return ComplexStem(stft, config.frame_hops, config.width, config.norm_eps)
    level = Reach(LEVEL_HOPS, config.level_lookahead)
    path = BandPath(stft, config.frame_hops, config.sample_rate) if config.path == "bands" else None
    return MagnitudeStem(stft, config.frame_hops, config.width, level, path)


def _head(config: CodecConfig, stft: STFT) -> Head:
    shape = stft, config.frame_hops, config.width
    if config.head == "complex":
        return ComplexHead(*shape, config.norm_eps)
    if config.head == "magnitude":
        return MagnitudeHead(*shape, config.phase_iterations)
    return SourceFilterHead(*shape, config.sample_rate, config.head_channels, config.head_lookahead)


class DTMNetwork(nn.Module):
    """stem > dense encoder > pack > packed encoder > quantizer, and the mirror image."""

    def __init__(self, config: CodecConfig, tau: float = 1.0) -> None:
        super().__init__()
        self.config = config
        self.tau = tau
        """PLE's threshold."""
        width, bottleneck = config.width, config.quantizer
        stft = STFT(config.n_fft, config.hop)

        def stack(shape: StackConfig, shrink: int = 1) -> Stack:
            sizes = {
                "width": width // shrink,
                "heads": config.heads,
                "hidden": config.hidden // shrink,
            }
            return Stack(eps=config.norm_eps, **sizes, **dict(shape))

        # The fingerprint hashes the names of the encoder's weights: rename none of them.
        self.stem = _stem(config, stft)
        self.dense_encoder = stack(config.dense_encoder)
        self.pack = Pack(config.packing, width, config.stride)
        self.encoder_durations = DurationEmbedding(config.duration_embeddings, width)
        self.packed_encoder = stack(config.packed_encoder)
        self.quantizer = (
            FSQ(width, bottleneck.levels)
            if bottleneck.kind == "fsq"
            else CODEBOOKS[bottleneck.kind](width, bottleneck.dim, 2**bottleneck.bits)
        )
        self.decoder_durations = DurationEmbedding(config.duration_embeddings, width)
        self.packed_decoder = stack(config.packed_decoder)
        self.unpack = Unpack(config.unpacking, width, config.stride or 1)
        self.dense_decoder = stack(config.dense_decoder)
        self.head = _head(config, stft)
        self.speller = Speller(width, stack(config.speller, 2)) if config.speller else None
        if config.init == "paper":
            self._initialize_as_paper()

    def _initialize_as_paper(self) -> None:
        """Small weights and no bias in the stem and quantizer; a mask vector as long as a token."""
        for layer in (*self.stem.children(), *self.quantizer.children()):
            if isinstance(layer, nn.Conv1d | nn.Linear) and layer.bias is not None:
                nn.init.trunc_normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)
        if self.config.unpacking.startswith("mask"):
            nn.init.normal_(self.unpack.mask)

    def start_encoding(self) -> EncoderState:
        dense, packed = self.dense_encoder.start(), self.packed_encoder.start()
        stem, span = self.stem.start(), OpenSpan(self.config.longest_span)
        early = EarlyMask(Delay(), Delay(), Delay())
        return EncoderState(
            Delay(), stem, dense, Delay(), PathState(), span, early, packed, Delay()
        )

    def start_decoding(self) -> DecoderState:
        packed, dense = self.packed_decoder.start(), self.dense_decoder.start()
        return DecoderState(packed, Delay(), dense, self.head.start())

    def framed(self, wave: Tensor) -> Tensor:
        """[..., samples] -> [..., frames, samples a frame]; zeros fill out the last frame."""
        size = self.config.frame_samples
        return F.pad(wave, (0, -wave.shape[-1] % size)).unflatten(-1, (-1, size))

    def next_frames(self, wave: Tensor, last: bool, state: EncoderState) -> Tensor:
        """A stream's next samples, `framed`. Part of a frame waits for the rest, or for the end."""
        assert state.unframed
        samples = wave.shape[0] + state.unframed.size
        waiting = samples % self.config.frame_samples * (1 - last)
        return self.framed(state.unframed.push(wave, samples - waiting))

    def analyze(self, samples: Rows, state: EncoderState = WHOLE_INPUT) -> tuple[Rows, Tensor]:
        """Framed samples -> features [frames, width], and PLE's points [frames, dim].

        In a stream that `selects_early`, the points run ahead of the features.
        """
        x, width = self.stem(samples, state.stem), self.config.width
        dense = self.dense_encoder(x.following(x.values[:, :width]), state.dense)
        if self.config.path == "features":
            return dense, dense.values
        points = x.values[:, width:]
        if state.points and not self.config.selects_early:
            points = state.points.push(points, dense.values.shape[0])
        return dense, points

    def select(
        self, distances: Tensor, state: EncoderState = WHOLE_INPUT, tau: float | None = None
    ) -> Tensor:
        """The codec's own keep-mask, [..., frames]: PLE at `tau` or its own, or the fixed grid."""
        config, tau = self.config, tau or self.tau
        if config.stride:
            frames = distances.shape[-1]
            first = state.path.frames - frames if state.path else 0
            return ((torch.arange(frames) + first) % config.stride == 0).expand_as(distances)
        if config.restarts:
            return (state.path.restarts if state.path else restarts)(
                distances, tau, config.max_span
            )
        if state.path:
            return state.path.crossings(distances, tau)
        return crossings(distances.cumsum(-1), tau)

    def compress(
        self, dense: Rows, keep: Tensor, state: EncoderState = WHOLE_INPUT
    ) -> tuple[Rows, Tensor]:
        """Features and their keep-mask -> the quantizer's input [tokens, width], and durations."""
        if state.span and state.early and self.config.selects_early:
            packed, durations = self.pack.early(dense, keep, state.span, state.early)
        else:
            packed, durations = self.pack(dense, keep, state.span)
        packed = packed.following(self.encoder_durations(packed.values, durations))
        latents = self.packed_encoder(packed, state.packed)
        if state.durations:
            durations = state.durations.push(durations, latents.values.shape[0])
        return latents, durations

    def expand(
        self, vectors: Rows, durations: Tensor, state: DecoderState = WHOLE_OUTPUT
    ) -> tuple[Rows, Tensor]:
        """The quantizer's output -> what `unpack` spreads over the frames, and its durations."""
        vectors = vectors.following(self.decoder_durations(vectors.values, durations))
        tokens = self.packed_decoder(vectors, state.packed)
        if state.durations:
            durations = state.durations.push(durations, tokens.values.shape[0])
        return tokens, durations

    def restore(self, vectors: Rows, durations: Tensor, frames: list[int]) -> Rows:
        """The quantizer's output for whole sequences of `frames` -> the head's input."""
        tokens, durations = self.expand(vectors, durations)
        return self.dense_decoder(Rows(self.unpack(tokens.values, durations, sum(frames)), frames))

    def forward(
        self,
        wave: Tensor,
        select: Callable[[Tensor], Tensor] | None = None,
        synthesize: bool = True,
    ) -> Reconstruction:
        """Reconstruct crops [batch, samples]; `select` replaces the codec's own keep-mask."""
        samples = self.framed(wave)
        batch, count, _ = samples.shape
        dense, points = self.analyze(Rows(samples.flatten(0, 1), [count] * batch))
        distances = neighbour_distances(points.unflatten(0, (batch, count))).nan_to_num()
        keep = (select or self.select)(distances)
        latents, durations = self.compress(dense, keep.flatten())
        vectors, codes, loss = self.quantizer(latents.values)

        frames = self.restore(latents.following(vectors), durations, [count] * batch)
        prediction, rebuilt = self.head.predict(frames.values.unflatten(0, (batch, count))), None
        if synthesize or prediction.log_magnitude is None:
            rebuilt = self.head(frames).values.reshape(batch, -1)[:, : wave.shape[1]]
        letters = None
        if self.speller and self.speller.out.weight.requires_grad:
            letters = self.speller(vectors, durations, batch, count)
        return Reconstruction(rebuilt, prediction, codes, keep, distances, loss, letters)
