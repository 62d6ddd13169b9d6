"""A small convolutional network that spells what it hears in tokens, trained by CTC."""

import math
from collections.abc import Sequence
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dtm_zoo.asr.config import SpellerConfig
from dtm_zoo.nn.kernels import depthwise_conv
from dtm_zoo.tokens.sequence import Tokens

BLANK = 0
GRAIN = 64
"""Rows come in multiples of this, because a CPU builds and keeps a kernel for each shape."""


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
        """[slots, width]; `inside` is false between clips, where no neighbour may see a thing."""
        assert self.conv.bias is not None
        taps = self.conv.weight[:, 0].T
        return x + self.mlp(depthwise_conv(x * inside, taps, len(taps) // 2) + self.conv.bias)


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

    def _points(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """The token at each point of each slot, [slots, points], and its timing, [slots, 2].

        A slot that is longer than a frame takes the mean of several points, and so misses no token.
        The timing is the token's duration, and how much of it is left.
        """
        frames, durations = tokens.space.frame_rate / self.config.rate, tokens.durations.cpu()
        slots, points = max(int(tokens.num_frames / frames), 1), math.ceil(frames)
        times = ((torch.arange(slots * points) + 0.5) * frames / points).view(slots, points)
        ends = durations.cumsum(0)
        index = torch.searchsorted(ends, times.long(), right=True).clamp(max=len(tokens) - 1)
        left = (ends[index] - times) / durations[index]
        return index, torch.stack([durations[index].log1p(), left], -1).mean(1)

    def log_probabilities(self, batch: Sequence[Tokens]) -> list[Tensor]:
        """[slots, characters + 1] for each clip. The clips lie end to end, with short gaps."""
        device, gap = self.vectors.device, self.config.context
        indices, timings = zip(*map(self._points, batch), strict=True)
        firsts = accumulate(map(len, batch[:-1]), initial=0)
        index = torch.cat([own + first for own, first in zip(indices, firsts, strict=True)])
        codes = torch.cat([one.codes.view(len(one), -1)[:, 0].to(device) for one in batch])
        content = self.content(self.vectors[F.pad(codes, (0, -len(codes) % GRAIN))])
        content = F.dropout1d(content, self.config.dropout, self.training)  # Whole tokens.
        sizes = [len(own) for own in indices]
        inside = torch.cat([torch.arange(size + gap) < size for size in sizes])
        inside = F.pad(inside, (0, -len(inside) % GRAIN)).to(device)[:, None]

        def spread(rows: Tensor) -> Tensor:
            return rows.new_zeros(len(inside), rows.shape[1]).masked_scatter(inside, rows)

        x = spread(F.embedding(index.to(device), content).mean(1))
        x = x + self.timing(spread(torch.cat(timings).to(device)))
        for block in self.blocks:
            x = block(x, inside)
        return list(self.head(x)[inside[:, 0]].float().log_softmax(1).split(sizes))

    def forward(self, batch: Sequence[Tokens], texts: Sequence[str]) -> Tensor:
        """The CTC loss for each character. A text that is too long for its slots adds nothing."""
        rows = self.log_probabilities(batch)
        targets = [[self.numbers[character] for character in plain(text)] for text in texts]
        return F.ctc_loss(
            pad_sequence(rows),
            torch.tensor([number for target in targets for number in target], dtype=torch.long),
            torch.tensor([len(row) for row in rows]),
            torch.tensor([len(target) for target in targets]),
            BLANK,
            zero_infinity=True,
        )

    @torch.no_grad()
    def spell(self, batch: Sequence[Tokens]) -> list[str]:
        """The likeliest character of each slot, without repeats and blanks."""
        rows = (row.argmax(1).unique_consecutive() for row in self.log_probabilities(batch))
        return [
            plain("".join(self.alphabet[i - 1] for i in row[row != BLANK].tolist())) for row in rows
        ]
