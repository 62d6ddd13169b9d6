"""SenseVoiceSmall, from funasr's own classes."""

from pathlib import Path

import numpy as np
import torch
import yaml
from funasr.frontends.wav_frontend import WavFrontend
from funasr.models.sense_voice.model import SenseVoiceEncoderSmall
from torch import Tensor

from dtm_zoo.audio import Wave
from dtm_zoo.pretrained.encoders.base import RATE, Encoder, Grid

FILES = ("config.yaml", "am.mvn", "model.pt")
PREFIX = [0, 1, 2, 15]
"""Its four query embeddings: any language, event, emotion, and no inverse text normalisation."""


class SenseVoice(Encoder):
    """The blocks before the timestamp predictor; the last, "layer 49", has its closing norm.

    funasr's AutoModel is avoided: it loads weights non-strictly, and checks for updates online.
    """

    grid = Grid(0.06, 0.0125)

    def __init__(self, folder: Path, device: str) -> None:
        config = yaml.safe_load((folder / "config.yaml").read_text(encoding="utf-8"))
        front = config["frontend_conf"] | {"cmvn_file": str(folder / "am.mvn"), "dither": 0.0}
        self.frontend = WavFrontend(**front)
        self.model = SenseVoiceEncoderSmall(self.frontend.output_size(), **config["encoder_conf"])
        weights = torch.load(folder / "model.pt", map_location="cpu", weights_only=True)
        self.model.load_state_dict(
            {k.removeprefix("encoder."): v for k, v in weights.items() if k.startswith("encoder.")}
        )
        self.model.to(device).eval()
        self.prefix, self.device = weights["embed.weight"][PREFIX].float(), device
        self.outputs: list[Tensor] = []
        for block in [*self.model.encoders0, *self.model.encoders]:
            block.register_forward_hook(lambda _, __, output: self.outputs.append(output[0]))

    def _layers(self, wave: Wave) -> Tensor:
        audio = torch.from_numpy(np.pad(wave, (0, max(RATE // 10 - len(wave), 0))))
        features, _ = self.frontend(audio[None], torch.tensor([len(audio)]))
        features = torch.cat([self.prefix[None], features], 1).to(self.device)
        self.outputs.clear()
        self.model(features, torch.tensor([features.shape[1]], device=self.device))
        layers = [*self.outputs[:-1], self.model.after_norm(self.outputs[-1])]
        return torch.cat(layers)[:, len(PREFIX) :]
