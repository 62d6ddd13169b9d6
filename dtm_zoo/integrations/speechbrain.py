"""A codec with the interface of SpeechBrain's discrete tokenizers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dtm_zoo.audio import resample
from dtm_zoo.codecs.zoo.catalog import DEFAULT_MODEL
from dtm_zoo.codecs.zoo.loading import load
from dtm_zoo.core.errors import InputError
from dtm_zoo.tokens.sequence import Tokens


def _padded(rows: list[Tensor], device: torch.device) -> Tensor:
    return pad_sequence(rows, batch_first=True).to(device)


class DTMTokenizer(nn.Module):
    """Frozen. Tokens are [batch, tokens, codebooks + 1]: the last channel holds the durations.

    A duration of 0 marks padding, since the audio's relative lengths do not hold for its tokens.
    """

    def __init__(
        self, source: str = DEFAULT_MODEL, sample_rate: int = 16_000, **options: Any
    ) -> None:
        super().__init__()
        self.codec, self.sample_rate = load(source, **options).requires_grad_(False), sample_rate

    def train(self, mode: bool = True) -> "DTMTokenizer":
        return super().train(False)

    def encode(self, inputs: Tensor, length: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Tokens and first-codebook vectors, for audio [batch, samples] of relative `length`."""
        if inputs.dim() == 3 and inputs.shape[1] == 1:
            inputs = inputs[:, 0]
        if inputs.dim() != 2:
            raise InputError(f"audio has shape {list(inputs.shape)}, not [batch, samples]")
        shares = [1.0] * len(inputs) if length is None else length.tolist()
        waves = [
            wave[: round(share * len(wave))] for wave, share in zip(inputs, shares, strict=True)
        ]
        batch = self.codec.encode(waves, self.sample_rate)
        tokens = _padded(
            [torch.column_stack([one.codes, one.durations]) for one in batch], inputs.device
        )
        vectors = self.codec.code_vectors().to(inputs.device)[tokens[..., 0]]
        return tokens, vectors * (tokens[..., -1:] > 0)

    @staticmethod
    def lengths(tokens: Tensor) -> Tensor:
        """The tokens' own relative lengths, [batch]."""
        return (tokens[..., -1] > 0).float().mean(1)

    def decode(self, tokens: Tensor, length: Tensor | None = None) -> Tensor:
        """Audio [batch, 1, samples] at `sample_rate`, to the end of each clip's last frame."""
        rows = [row[row[:, -1] > 0] for row in tokens.cpu()]
        batch = [Tokens(row[:, :-1], row[:, -1], space=self.codec.space) for row in rows]
        waves = [
            resample(w, self.codec.sample_rate, self.sample_rate) for w in self.codec.decode(batch)
        ]
        return _padded([torch.from_numpy(wave) for wave in waves], tokens.device)[:, None]

    def forward(
        self, inputs: Tensor, length: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        tokens, vectors = self.encode(inputs, length)
        return tokens, vectors, self.decode(tokens)[..., : inputs.shape[-1]]
