"""FlexiCodec, from its makers' package, with spans of our choosing.

Its own forward pass takes no boundaries, so this calls its parts in the same order.
"""

import contextlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
import yaml
from flexicodec.feature_extractors import FBankGen
from flexicodec.modeling_flexicodec import FlexiCodec, _extract_semantic_code
from safetensors.torch import load_file
from torch import Tensor, nn

from dtm_zoo.core import hub
from dtm_zoo.core.errors import InputError
from dtm_zoo.pretrained.backbones.base import Backbone, Stream
from dtm_zoo.pretrained.backbones.chunks import Chunker

CONFIG, WEIGHTS = "12hz_v1_half_config.yaml", "12hz_v1_half.safetensors"
SENSEVOICE = "FunAudioLLM/SenseVoiceSmall"
SENSEVOICE_FILES = ("*.json", "*.yaml", "*.m*", "*.pt")
ENCODER_CONTEXT, DECODER_CONTEXT = 24, 32
"""In frames. The decoder's convolutions reach less far than theirs."""


@contextlib.contextmanager
def _without_requirements(folder: Path) -> Iterator[str]:
    """Links to a model's files. funasr would run pip on a requirements.txt among them."""
    with tempfile.TemporaryDirectory() as view:
        for path in folder.iterdir():
            if path.name.lower() != "requirements.txt":
                Path(view, path.name).symlink_to(path.absolute())
        yield view


class _Encoder:
    def __init__(self, backbone: "FlexiCodecBackbone") -> None:
        self.backbone, context = backbone, ENCODER_CONTEXT * backbone.frame_samples
        self.chunker = Chunker(backbone.window * backbone.frame_samples, context, context)

    def push(self, rows: Tensor, last: bool) -> Iterator[Tensor]:
        hop = self.backbone.frame_samples
        for wave, own in self.chunker.push(rows, last):
            yield self.backbone.encode_window(wave)[own.start // hop : -(-own.stop // hop)]


class _Decoder:
    """The transformer attends to the whole clip. Only the convolutions after it run in chunks."""

    def __init__(self, backbone: "FlexiCodecBackbone") -> None:
        self.backbone = backbone
        self.held: list[Tensor] = []

    def push(self, rows: Tensor, last: bool) -> Iterator[Tensor]:
        self.held += [rows] if len(rows) else []
        if not (last and self.held):
            return
        model, hop = self.backbone.model, self.backbone.frame_samples
        attended = model.bottleneck_transformer(torch.cat(self.held).T[None])[0].T
        chunker = Chunker(self.backbone.window, DECODER_CONTEXT, DECODER_CONTEXT)
        for frames, own in chunker.push(attended, last=True):
            wave = model.dac.decoder(frames.T[None])[0, 0]
            yield F.pad(wave, (0, len(frames) * hop - len(wave)))[own.start * hop : own.stop * hop]


class FlexiCodecBackbone(Backbone):
    """SenseVoice attends to a whole clip, so long audio is heard in windows with context."""

    window = 375

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model.eval()
        self.sample_rate, self.frame_samples = model.sample_rate, int(model.dac.hop_length)
        self.code_bits = int(model.semantic_vq.fsq.codebook_size).bit_length() - 1
        self.residual_bits = model.dac.codebook_size.bit_length() - 1
        self.most_codebooks = 1 + model.dac.n_codebooks
        self.filterbank = FBankGen(self.sample_rate)
        self.filterbank.frontend.dither = 0.0  # Or no two encodings would agree.

    @classmethod
    def load(cls, name: str, revision: str | None = None, **hub_options: Any) -> Self:
        """`name` is a Hub id, or a folder with the two files and a folder SenseVoiceSmall."""
        folder, sensevoice = Path(name), Path(name) / "SenseVoiceSmall"
        if not folder.is_dir():
            folder = hub.download(
                name, "model", (CONFIG, WEIGHTS), revision=revision, **hub_options
            )
            sensevoice = hub.download(SENSEVOICE, "model", SENSEVOICE_FILES, **hub_options)
        config = yaml.safe_load((folder / CONFIG).read_text(encoding="utf-8"))["model"]
        with (
            _without_requirements(sensevoice) as view,
            contextlib.redirect_stdout(sys.stderr),
            torch.random.fork_rng(range(torch.cuda.device_count())),  # funasr seeds every GPU.
        ):
            config |= {"semantic_model_path": view, "semantic_model_type": "sensevoice"}
            model = FlexiCodec(**config)
        absent = model.load_state_dict(load_file(folder / WEIGHTS), strict=False).missing_keys
        if missing := [key for key in absent if not key.startswith("semantic_m")]:
            raise InputError(f"{folder / WEIGHTS}: missing weights: {', '.join(missing[:5])}")
        return cls(model)

    def encoder_stream(self) -> Stream:
        return _Encoder(self)

    def decoder_stream(self) -> Stream:
        return _Decoder(self)

    def encode_window(self, wave: Tensor) -> Tensor:
        """[samples] -> [frames, dim]: SenseVoice's features, then the acoustic encoder's."""
        model, hop = self.model, self.frame_samples
        frames = -(-len(wave) // hop)
        padded = F.pad(wave.detach().cpu(), (0, max(2 * hop - len(wave), 0)))
        semantic, _ = _extract_semantic_code(
            model.semantic_model,
            self.filterbank.extract_features(padded)[None].to(wave.device),
            None,
            None,
            None,
            sensevoice_prepend_inputs=model.sensevoice_prepend_inputs,
            semantic_layer_idx=model.sensevoice_semantic_layer_idx,
        )
        semantic = model._downsample_semantic_features(semantic.mT)
        # The package drops an unfinished last frame; we keep it, to keep the exact length.
        semantic = F.pad(semantic, (0, frames - semantic.shape[-1]), mode="replicate")
        acoustic = model.dac.encoder(F.pad(wave, (0, -len(wave) % hop))[None, None])
        acoustic = F.pad(acoustic, (0, frames - acoustic.shape[-1]), mode="replicate")
        return torch.cat([semantic, acoustic], 1)[0].T.float()

    def features(self, latents: Tensor) -> Tensor:
        return latents[:, : self.model.ssl_dim]

    def _aggregate(self, part: Tensor, durations: Tensor, name: str) -> Tensor:
        """[frames, dim] -> [1, dim, spans]"""
        members = F.one_hot(torch.repeat_interleave(durations)).T[None].float()
        if not self.model.use_query_token_aggregator:
            return self.model.aggregate_features(part.T[None], members)
        spans = torch.tensor([len(durations)], device=part.device)
        return getattr(self.model, f"{name}_aggregator")(part.T[None], members, spans)

    def pool(self, latents: Tensor, durations: Tensor) -> Tensor:
        return self._aggregate(latents[:, self.model.ssl_dim :], durations, "acoustic")[0].T

    def quantize(self, latents: Tensor, durations: Tensor, codebooks: int) -> Tensor:
        model = self.model
        with torch.autocast(latents.device.type, enabled=False):
            semantic = self._aggregate(self.features(latents), durations, "semantic")
            codes = model.semantic_vq(model.convnext_encoder(semantic))[1].long()
            if codebooks > 1:
                rest = self.pool(latents, durations).T[None] - model.get_semantic_feature(codes)
                codes = torch.cat([codes, model.dac.quantizer(rest, codebooks - 1)[1]], 1)
        return codes[0].T

    def embed(self, codes: Tensor) -> Tensor:
        with torch.autocast(codes.device.type, enabled=False):
            vectors = self.model.get_semantic_feature(codes.T[None, :1])
            if codes.shape[1] > 1:
                vectors = vectors + self.model.dac.quantizer.from_codes(codes.T[None, 1:])[0]
        return vectors[0].T

    def q1_vectors(self) -> Tensor:
        codes = torch.arange(1 << self.code_bits, device=self.model.semantic_mean.device)
        return self.model.semantic_vq.from_codes(codes[None, None])[0][0].T

    @property
    def decoder(self) -> nn.Module:
        return nn.Sequential(self.model.bottleneck_transformer, self.model.dac.decoder)

    def synthesize(self, frames: Tensor) -> Tensor:
        wave = self.decoder(frames.mT)[:, 0]
        return F.pad(wave, (0, frames.shape[1] * self.frame_samples - wave.shape[1]))
