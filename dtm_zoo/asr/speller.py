"""A small convolutional network that spells what it hears in tokens, trained by CTC."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dtm_zoo.asr.config import SpellerConfig
from dtm_zoo.tokens.sequence import Tokens

BLANK = 0


def plain(text: str) -> str:
    return " ".join(text.lower().split())


class Block(nn.Module):
    def __init__(self, config: SpellerConfig) -> None:
        super().__init__()
        width, kernel = config.width, 2 * config.context + 1
        self.conv = nn.Conv1d(width, width, kernel, padding=config.context, groups=width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.GELU(),
            nn.Linear(2 * width, width),
            nn.Dropout(config.dropout),
        )

    def forward(self, x: Tensor, inside: Tensor) -> Tensor:
        """[batch, slots, width]; `inside` is false on padding, which no neighbour may see."""
        return x + self.mlp(self.conv((x * inside).mT).mT)


class Speller(nn.Module):
    """Tokens are laid on an even grid of slots, and each slot gives a character or a blank."""

    vectors: Tensor

    def __init__(self, config: SpellerConfig, alphabet: str, vectors: Tensor) -> None:
        super().__init__()
        self.config, self.alphabet = config, alphabet
        self.numbers = {character: number for number, character in enumerate(alphabet, 1)}
        self.register_buffer("vectors", vectors, persistent=False)
        self.content = nn.Linear(vectors.shape[1], config.width)
        self.timing = nn.Linear(2, config.width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.head = nn.Sequential(
            nn.LayerNorm(config.width), nn.Linear(config.width, len(alphabet) + 1)
        )

    def _slots(self, tokens: Tokens) -> Tensor:
        """[slots, width]: the code at each slot, its duration, and how much of it is left.

        A slot that is longer than a frame takes the mean of several points, and so misses no token.
        """
        device, frames = self.vectors.device, tokens.space.frame_rate / self.config.rate
        slots, points = max(int(tokens.num_frames / frames), 1), math.ceil(frames)
        times = (torch.arange(slots * points, device=device) + 0.5) * frames / points
        durations = tokens.durations.to(device)
        ends = durations.cumsum(0)
        index = torch.searchsorted(ends, times.long(), right=True).clamp(max=len(tokens) - 1)
        content = self.content(self.vectors[tokens.codes.view(len(tokens), -1)[:, 0].to(device)])
        content = F.dropout1d(content, self.config.dropout, self.training)  # Whole tokens.
        left = (ends[index] - times) / durations[index]
        timing = self.timing(torch.stack([durations[index].log1p(), left], 1))
        return (content[index] + timing).view(slots, points, -1).mean(1)

    def _logits(self, batch: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        """[batch, slots, characters + 1], and each row's slots."""
        rows = [self._slots(tokens) for tokens in batch]
        x, lengths = pad_sequence(rows, batch_first=True), torch.tensor([len(row) for row in rows])
        inside = (torch.arange(x.shape[1]) < lengths[:, None]).to(x.device)[..., None]
        for block in self.blocks:
            x = block(x, inside)
        return self.head(x).float(), lengths

    def forward(self, batch: Sequence[Tokens], texts: Sequence[str]) -> Tensor:
        """The CTC loss for each character. A text that is too long for its slots adds nothing."""
        logits, lengths = self._logits(batch)
        targets = [[self.numbers[character] for character in plain(text)] for text in texts]
        return F.ctc_loss(
            logits.log_softmax(-1).transpose(0, 1),
            torch.tensor([number for target in targets for number in target], dtype=torch.long),
            lengths,
            torch.tensor([len(target) for target in targets]),
            BLANK,
            zero_infinity=True,
        )

    @torch.no_grad()
    def spell(self, batch: Sequence[Tokens]) -> list[str]:
        """The likeliest character of each slot, without repeats and blanks."""
        logits, lengths = self._logits(batch)
        rows = (
            row[:n].unique_consecutive() for row, n in zip(logits.argmax(-1), lengths, strict=True)
        )
        return [
            plain("".join(self.alphabet[i - 1] for i in row[row != BLANK].tolist())) for row in rows
        ]
