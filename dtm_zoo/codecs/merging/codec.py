"""The merging codec: a pretrained backbone at a variable rate."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dtm_zoo.audio import Wave, resample
from dtm_zoo.codecs.base import Blocks, Codec
from dtm_zoo.codecs.merging.config import MergingConfig
from dtm_zoo.codecs.merging.decoding import Decoder
from dtm_zoo.codecs.merging.encoding import (
    ChunkEncoder,
    EncodedChunk,
    OutsideFeatures,
    longest_wait,
)
from dtm_zoo.codecs.merging.spans import Segmenter
from dtm_zoo.codecs.streams import Decoding, Encoding
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.codecs.zoo.saving import save_model
from dtm_zoo.codecs.zoo.weights import load_weights
from dtm_zoo.core.errors import InputError, needs_extra
from dtm_zoo.core.files import public_name
from dtm_zoo.pretrained.backbones.base import Backbone
from dtm_zoo.pretrained.loading import loading
from dtm_zoo.selectors import Frames
from dtm_zoo.selectors.frames import Starts
from dtm_zoo.tokens.batch import Features
from dtm_zoo.tokens.sequence import Tokens
from dtm_zoo.tokens.space import TokenSpace


def _load_backbone(config: MergingConfig, **hub_options: Any) -> Backbone:
    try:
        with loading(config.weights):
            if config.backbone == "mimi":
                from dtm_zoo.pretrained.backbones.mimi import Mimi

                return Mimi.load(config.weights, config.revision, **hub_options)
            from dtm_zoo.pretrained.backbones.flexicodec import FlexiCodecBackbone

            return FlexiCodecBackbone.load(config.weights, config.revision, **hub_options)
    except ModuleNotFoundError as error:
        raise InputError(needs_extra(config.backbone, error.name, config.backbone)) from None


class MergingCodec(Codec):
    """Any selector cuts the frames into spans, and each span becomes one token."""

    def __init__(self, config: MergingConfig, backbone: Backbone) -> None:
        super().__init__()
        if config.codebooks > backbone.most_codebooks:
            raise InputError(
                f"codebooks is {config.codebooks}; the most is {backbone.most_codebooks}"
            )
        config.check_rate(config.token_rate, backbone.frame_rate)
        self.config, self.backbone = config, backbone.requires_grad_(False)
        self.history = []
        self.tuned = False
        """Whether the decoder may differ from the backbone's own, even without a recorded run."""

    @classmethod
    def from_folder(
        cls,
        folder: Path,
        hub_options: dict[str, Any],
        *,
        device: str | torch.device = "cpu",
        dtype: str | torch.dtype = "float32",
        **options: Any,
    ) -> Self:
        """`options` are keys of `MergingConfig`; `hub_options` go to the backbone's download."""
        stored = catalog.read_info(folder)
        assert isinstance(stored, catalog.MergingInfo)
        info = stored.with_options(options)
        config = info.merging
        with torch.inference_mode(False):
            backbone = _load_backbone(config, **hub_options)
            if config.pooling == "none" and "token_rate" not in options:
                config = config.model_copy(update={"token_rate": backbone.frame_rate})
            codec = cls(config, backbone)
            codec.name, codec.history, codec.tuned = info.name, info.history, info.tuned
            if info.backbone_fingerprint not in (None, codec._fingerprint):
                raise InputError(
                    f"{config.weights}: damaged, or not the weights of {stored.name}: their "
                    f"fingerprint is {codec._fingerprint}, not {info.backbone_fingerprint}"
                )
            if info.has_weights:
                load_weights(backbone.decoder, folder / catalog.WEIGHTS)
            codec.place(device, dtype)
        return codec

    def save_pretrained(
        self, folder: str | os.PathLike[str], *, half: bool = False, force: bool = False
    ) -> None:
        """The settings, and the decoder if it was fine-tuned. The rest loads from its makers."""
        folder = Path(folder).expanduser()
        info = self.info
        weights = self.backbone.decoder.state_dict() if info.has_weights else None
        save_model(folder, info, weights, half=half, force=force)

    @cached_property
    def _fingerprint(self) -> str:
        return self.backbone.fingerprint()

    @property
    def info(self) -> catalog.MergingInfo:
        backbone = self.backbone
        return catalog.MergingInfo(
            name=self.name,
            merging=self.config,
            backbone_fingerprint=self._fingerprint,
            sample_rate=backbone.sample_rate,
            frame_samples=backbone.frame_samples,
            code_bits=(backbone.code_bits, backbone.residual_bits),
            tuned=self.tuned or any(w.requires_grad for w in backbone.decoder.parameters()),
            history=self.history,
        )

    @cached_property
    def space(self) -> TokenSpace:
        return self.info.space

    @property
    def sample_rate(self) -> int:
        return self.backbone.sample_rate

    @property
    def nominal_token_rate(self) -> float:
        return self.config.token_rate

    @property
    def settings(self) -> dict[str, Any]:
        features = self.config.features and public_name(self.config.features)
        chosen = self.config.model_dump(include={"selector", "token_rate"})
        return super().settings | chosen | {"features": features}

    @property
    def latency(self) -> float | None:
        if not self.backbone.causal:
            return None
        frames = 1 if self._segmenter({}).keeps_all else longest_wait(self.backbone)
        return frames / self.backbone.frame_rate

    def train(self, mode: bool = True) -> Self:
        """Only the decoder ever trains."""
        super().train(False)
        self.backbone.decoder.train(mode)
        self.tuned |= mode
        return self

    def code_vectors(self) -> Tensor:
        return self.backbone.q1_vectors().detach()

    @cached_property
    def _outside_features(self) -> OutsideFeatures | None:
        if self.config.features is None:
            return None
        from dtm_zoo.pretrained.encoders import RATE, Grid, load_encoder

        encoder = load_encoder(self.config.features, str(self.device))

        def features(wave: Wave, frames: int) -> np.ndarray:
            last = encoder(resample(wave, self.sample_rate, RATE), layers=slice(-1, None))[0]
            return encoder.grid.interpolate(last, Grid.of_codec(self.backbone.frame_rate), frames)

        return features

    def _segmenter(self, options: dict[str, Any]) -> Segmenter:
        return Segmenter(self.config, self.space, options)

    def _chunk_encoder(self, eager: bool = False) -> ChunkEncoder:
        return ChunkEncoder(self.config, self.backbone, self._outside_features, eager)

    def _chunks(self, blocks: Blocks) -> Iterator[EncodedChunk]:
        encoder = self._chunk_encoder()
        for block in blocks():
            yield from encoder.push(torch.tensor(block), last=False)
        yield from encoder.push(torch.zeros(0), last=True)

    def _joined(self, cuts: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """The codes and durations of consecutive chunks, in the shapes that `Tokens` has."""
        none = torch.zeros((0, self.config.codebooks), dtype=torch.int64, device=self.device)
        codes, durations = map(torch.cat, zip((none, none[:, 0]), *cuts, strict=True))
        return codes.squeeze(1), durations

    def _encode_variants(self, blocks: Blocks, variants: Sequence[dict[str, Any]]) -> list[Tokens]:
        segmenters = [self._segmenter(variant) for variant in variants]
        cuts = [[one.cut(chunk) for one in segmenters] for chunk in self._chunks(blocks)]
        for segmenter in segmenters:
            segmenter.finish()
        return [
            Tokens(*self._joined(own), segmenter.samples, space=self.space)
            for segmenter, *own in zip(segmenters, *cuts, strict=True)
        ]

    def _encode(self, clips: list[Blocks], **options: Any) -> list[Tokens]:
        return [self._encode_variants(blocks, [options])[0] for blocks in clips]

    def _start_encoding(self, **options: Any) -> Encoding:
        segmenter = self._segmenter(options)
        encoder = self._chunk_encoder(eager=segmenter.keeps_all and self.backbone.causal)

        def encode(wave: Wave, last: bool) -> tuple[Tensor, Tensor]:
            cuts = [segmenter.cut(chunk) for chunk in encoder.push(torch.tensor(wave), last)]
            if last:
                segmenter.finish()
            return self._joined(cuts)

        return encode

    def _features(self, waves: Sequence[Tensor], **options: Any) -> Features:
        """The quantizer is frozen, so it has no loss."""
        clips = []
        for wave in waves:
            segmenter, cuts, pooled = self._segmenter(options), [], []
            for chunk in self._chunk_encoder().push(wave, last=True):
                cuts.append(segmenter.cut(chunk))
                pooled.append(self.backbone.pool(chunk.latents, cuts[-1][1]))
            segmenter.finish()
            before, (codes, durations) = torch.cat(pooled), self._joined(cuts)
            after = self._embed(codes, durations) + (before - before.detach())
            clips.append((before, after, codes, durations))
        return Features.of(*zip(*clips, strict=True), loss=torch.zeros((), device=self.device))

    def _embed(self, codes: Tensor, durations: Tensor) -> Tensor:
        return Decoder(self.config, self.backbone).embed(codes, durations)

    def _start_decoding(self) -> Decoding:
        return Decoder(self.config, self.backbone).push

    def forward(self, wave: Tensor, cut: Callable[[int, Frames], Starts]) -> Tensor:
        """Reconstruct crops [batch, samples] with a gradient for the decoder. `cut` picks spans."""
        batch, decoder = [], Decoder(self.config, self.backbone)
        with torch.no_grad():
            for index, crop in enumerate(wave):
                chunks = self._chunk_encoder().push(crop, last=True)
                cuts = [chunk.quantize(cut(index, chunk.frames)) for chunk in chunks]
                batch.append(torch.cat(list(decoder.frames(*self._joined(cuts)))))
        return self.backbone.synthesize(torch.stack(batch))[:, : wave.shape[1]].float()
