"""A loss on what a frozen Whisper encoder hears.

Its mel bands come from the spectrogram that the other losses use. Crops are not padded to Whisper's
30 s, which would cost many times as much.
"""

import math

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

from dtm_zoo.core.errors import InputError
from dtm_zoo.core.settings import Settings
from dtm_zoo.pretrained.loading import load_model, loading

FRAME_RATE = 100
TOP_HERTZ = 8000
LONGEST_SECONDS = 30
MEAN_POWER = 0.02
"""Of a mel band in ordinary speech. Every crop is brought to it, so that quiet ones count alike."""


class TeacherConfig(Settings):
    model: str = "openai/whisper-tiny"
    """A Whisper model, by Hub id or folder."""
    layers: PositiveInt = 4
    """The loss compares the outputs of this many of the encoder's first layers."""
    share: float = Field(default=1, gt=0, le=1)
    """Of each batch that it hears."""


class TeacherLoss(nn.Module):
    """L1 between the layers' outputs, with each channel scaled by its spread in the target."""

    mel: Tensor

    def __init__(
        self, config: TeacherConfig, bins: int, hop: int, sample_rate: int, precision: torch.dtype
    ) -> None:
        from transformers import AutoConfig, WhisperModel

        super().__init__()
        with loading(config.model):
            if AutoConfig.from_pretrained(config.model).model_type != "whisper":
                raise InputError(f"teacher.model: {config.model} is not a Whisper model")
        self.encoder = load_model(WhisperModel, config.model, dtype=precision).get_encoder()
        if config.layers > len(self.encoder.layers):
            raise InputError(f"teacher.layers: {config.model} has {len(self.encoder.layers)}")
        del self.encoder.layers[config.layers :]
        self.requires_grad_(False)
        bands = self.encoder.num_mel_bins
        mel = melscale_fbanks(bins, 0, TOP_HERTZ, bands, sample_rate, "slaney", "slaney")
        self.register_buffer("mel", mel, persistent=False)
        self.share, self.frames_per_hop = config.share, FRAME_RATE * hop / sample_rate

    def _hear(self, bands: Tensor, floor: Tensor) -> list[Tensor]:
        frames = round(bands.shape[1] * self.frames_per_hop)
        bands = F.adaptive_avg_pool1d(bands.mT, min(frames, LONGEST_SECONDS * FRAME_RATE))
        encoder, x = self.encoder, (((bands + floor).log10() + 4) / 4).to(self.encoder.dtype)
        x = F.gelu(encoder.conv2(F.gelu(encoder.conv1(x)))).mT
        x, outputs = x + encoder.embed_positions.weight[: x.shape[1]], []
        for layer in encoder.layers:
            x = layer(x, None)
            outputs.append(x.float())
        return outputs

    def forward(self, power: Tensor, target: Tensor) -> Tensor:
        """Both [batch, frames, bins]."""
        crops = math.ceil(self.share * len(target))
        made, target = power[:crops] @ self.mel, target[:crops] @ self.mel
        gain = MEAN_POWER / (target.mean((1, 2), keepdim=True) + 1e-8)
        made, target = made * gain, target * gain
        floor = target.amax((1, 2), keepdim=True) * 1e-8 + 1e-10
        errors = []
        for heard, wanted in zip(self._hear(made, floor), self._hear(target, floor), strict=True):
            spread = (wanted - wanted.mean((0, 1))).abs().mean((0, 1)) + 1e-3
            errors.append(((heard - wanted).abs().mean((0, 1)) / spread).mean())
        return torch.stack(errors).mean()
