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
from dtm_zoo.codecs.merging.spans import EncodedChunk, Segmenter
from dtm_zoo.codecs.zoo import catalog
from dtm_zoo.codecs.zoo.saving import save_model
from dtm_zoo.codecs.zoo.weights import load_weights
from dtm_zoo.core.errors import InputError, needs_extra
from dtm_zoo.core.files import public_name
from dtm_zoo.nn.piecewise import pieces
from dtm_zoo.pretrained.backbones.base import Backbone
from dtm_zoo.pretrained.loading import loading
from dtm_zoo.selectors import Frames
from dtm_zoo.selectors.frames import Starts
from dtm_zoo.tokens.sequence import Tokens
from dtm_zoo.tokens.space import TokenSpace

DECODE_TOKENS, TOKEN_CONTEXT = 1024, 32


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
            codec.name, codec.history = info.name, info.history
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
        weights = self.backbone.decoder.state_dict() if self.history else None
        save_model(folder, self.info, weights, half=half, force=force)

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

    def train(self, mode: bool = True) -> Self:
        """Only the decoder ever trains."""
        super().train(False)
        self.backbone.decoder.train(mode)
        return self

    @torch.no_grad()
    def mean_features(self, tokens: Tokens) -> Tensor:
        codes, durations = tokens.codes.view(len(tokens), -1), tokens.durations
        frames = self._frames(codes.to(self.device), durations.to(self.device))
        return torch.stack([block.sum(0) for block in frames]).sum(0) / tokens.num_frames

    def code_vectors(self) -> Tensor:
        return self.backbone.q1_vectors().detach()

    @cached_property
    def _outside_features(self) -> Callable[[Wave, int], np.ndarray] | None:
        if self.config.features is None:
            return None
        from dtm_zoo.pretrained.encoders import RATE, Grid, load_encoder

        encoder = load_encoder(self.config.features, str(self.device))

        def features(wave: Wave, frames: int) -> np.ndarray:
            last = encoder(resample(wave, self.sample_rate, RATE), layers=slice(-1, None))[0]
            return encoder.grid.interpolate(last, Grid.of_codec(self.backbone.frame_rate), frames)

        return features

    def _windows(self, blocks: Blocks) -> Iterator[EncodedChunk]:
        """One pass of the encoder. A short last window joins the one before it."""
        backbone, hop = self.backbone, self.backbone.frame_samples
        heard: list[Wave] = []

        def audio() -> Iterator[Wave]:
            for block in blocks():
                heard.append(block)
                yield block

        stream = ((latents,) for latents in backbone.latents(audio()))
        for (latents,), first, own in pieces(stream, backbone.window, 0, backbone.window // 8):
            latents, wave = latents[own], np.concatenate(heard)
            heard[:] = [wave[len(latents) * hop :].copy()]
            yield EncodedChunk(
                self.config,
                backbone,
                self._outside_features,
                latents,
                wave[: len(latents) * hop],
                first,
            )

    def _encode_variants(self, blocks: Blocks, variants: Sequence[dict[str, Any]]) -> list[Tokens]:
        space = self.space
        segmenters = [Segmenter(self.config, space, **variant) for variant in variants]
        samples = 0
        for window in self._windows(blocks):
            samples += len(window.wave)
            for segmenter in segmenters:
                segmenter.add(window, samples)
        return [segmenter.tokens(samples) for segmenter in segmenters]

    def _encode(self, clips: list[Blocks], **options: Any) -> list[Tokens]:
        return [self._encode_variants(blocks, [options])[0] for blocks in clips]

    def _frames(self, all_codes: Tensor, all_durations: Tensor) -> Iterator[Tensor]:
        for (codes, durations), _, own in pieces(
            [(all_codes, all_durations)], DECODE_TOKENS, TOKEN_CONTEXT
        ):
            if self.config.pooling == "shared":
                from dtm_zoo.codecs.merging.sharing import Mimi, shared_frames

                assert isinstance(self.backbone, Mimi)
                vectors, repeats = shared_frames(self.backbone, codes[own], durations[own])
            else:
                vectors, repeats = self.backbone.embed(codes)[own], durations[own]
            ends = repeats.cumsum(0)
            for start in range(0, int(ends[-1]), DECODE_TOKENS):  # One span may be hours long.
                index = torch.arange(
                    start, min(start + DECODE_TOKENS, int(ends[-1])), device=ends.device
                )
                yield vectors[torch.searchsorted(ends, index, right=True)]

    def decode_stream(self, tokens: Tokens) -> Iterator[Tensor]:
        self._check_decodable(tokens, self.space)
        blocks, remaining = self._decode(tokens), tokens.num_samples
        while remaining:
            with self._inferring():
                block = next(blocks)[:remaining].float().clamp(-1, 1).cpu()
            remaining -= len(block)
            yield block

    def _decode(self, tokens: Tokens) -> Iterator[Tensor]:
        codes = tokens.codes.view(len(tokens), -1).to(self.device)
        return self.backbone.synthesize_stream(
            self._frames(codes, tokens.durations.to(self.device))
        )

    def forward(self, wave: Tensor, cut: Callable[[int, Frames], Starts]) -> Tensor:
        """Reconstruct crops [batch, samples] with a gradient for the decoder. `cut` picks spans."""
        batch = []
        with torch.no_grad():
            for index, crop in enumerate(wave.cpu().numpy()):
                rows: list[Tensor] = []
                for window in self._windows(lambda crop=crop: iter([crop])):  # type: ignore[misc]
                    rows += self._frames(*window.quantize(cut(index, window.frames)))
                batch.append(torch.cat(rows))
        return self.backbone.synthesize(torch.stack(batch))[:, : wave.shape[1]].float()
