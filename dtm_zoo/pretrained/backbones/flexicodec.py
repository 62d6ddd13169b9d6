"""FlexiCodec, from its makers' package, with spans of our choosing.

Its own forward pass takes no boundaries, so this calls its parts in the same order.
"""

import contextlib
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
import yaml
from flexicodec.feature_extractors import FBankGen
from flexicodec.modeling_flexicodec import FlexiCodec, _extract_semantic_code
from safetensors.torch import load_file
from torch import Tensor, nn

from dtm_zoo.audio import Wave
from dtm_zoo.core import hub
from dtm_zoo.core.errors import InputError
from dtm_zoo.nn.piecewise import pieces
from dtm_zoo.pretrained.backbones.base import Backbone

CONFIG, WEIGHTS = "12hz_v1_half_config.yaml", "12hz_v1_half.safetensors"
SENSEVOICE = "FunAudioLLM/SenseVoiceSmall"
SENSEVOICE_FILES = ("*.json", "*.yaml", "*.m*", "*.pt")
CONTEXT = 24


@contextlib.contextmanager
def _without_requirements(folder: Path) -> Iterator[str]:
    """Links to a model's files. funasr would run pip on a requirements.txt among them."""
    with tempfile.TemporaryDirectory() as view:
        for path in folder.iterdir():
            if path.name.lower() != "requirements.txt":
                Path(view, path.name).symlink_to(path.absolute())
        yield view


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

    def latents(self, blocks: Iterable[Wave]) -> Iterator[Tensor]:
        model, hop = self.model, self.frame_samples
        device = model.semantic_mean.device
        audio = ((torch.from_numpy(block),) for block in blocks)
        for (wave,), _, own in pieces(audio, self.window * hop, CONTEXT * hop):
            frames = -(-len(wave) // hop)
            banks = self.filterbank.extract_features(F.pad(wave, (0, max(2 * hop - len(wave), 0))))
            semantic, _ = _extract_semantic_code(
                model.semantic_model,
                banks[None].to(device),
                None,
                None,
                None,
                sensevoice_prepend_inputs=model.sensevoice_prepend_inputs,
                semantic_layer_idx=model.sensevoice_semantic_layer_idx,
            )
            semantic = model._downsample_semantic_features(semantic.mT)
            # The package drops an unfinished last frame; we keep it, to keep the exact length.
            semantic = F.pad(semantic, (0, frames - semantic.shape[-1]), mode="replicate")
            acoustic = model.dac.encoder(F.pad(wave, (0, -len(wave) % hop)).to(device)[None, None])
            acoustic = F.pad(acoustic, (0, frames - acoustic.shape[-1]), mode="replicate")
            yield torch.cat([semantic, acoustic], 1)[0].T.float()[
                own.start // hop : own.stop and own.stop // hop
            ]

    def features(self, latents: Tensor) -> Tensor:
        return latents[:, : self.model.ssl_dim]

    def quantize(self, latents: Tensor, durations: Tensor, codebooks: int) -> Tensor:
        model = self.model
        members = F.one_hot(torch.repeat_interleave(durations)).T[None].float()
        spans = torch.tensor([len(durations)], device=latents.device)

        def pool(part: Tensor, name: str) -> Tensor:
            if not model.use_query_token_aggregator:
                return model.aggregate_features(part.T[None], members)
            return getattr(model, f"{name}_aggregator")(part.T[None], members, spans)

        with torch.autocast(latents.device.type, enabled=False):
            semantic = model.convnext_encoder(pool(self.features(latents), "semantic"))
            codes = model.semantic_vq(semantic)[1].long()
            if codebooks > 1:
                rest = pool(latents[:, model.ssl_dim :], "acoustic") - model.get_semantic_feature(
                    codes
                )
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

    def synthesize_stream(self, frames: Iterable[Tensor]) -> Iterator[Tensor]:
        hop = self.frame_samples
        for (piece,), _, own in pieces(((x,) for x in frames), self.window, CONTEXT):
            yield self.synthesize(piece[None])[0, own.start * hop : own.stop and own.stop * hop]
