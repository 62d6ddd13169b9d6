"""Between frames and tokens. `durations` [tokens] are the run lengths of the keep-mask."""

import torch
from torch import Tensor, nn


def span_starts(durations: Tensor) -> Tensor:
    return durations.cumsum(0) - durations


def _places(durations: Tensor, frames: int) -> tuple[Tensor, Tensor]:
    """Each frame's token, and its offset within that token's span."""
    token = torch.repeat_interleave(durations, output_size=frames)
    return token, torch.arange(frames, device=durations.device) - span_starts(durations)[token]


def span_means(frames: Tensor, durations: Tensor) -> Tensor:
    token = torch.repeat_interleave(durations, output_size=len(frames))
    sums = frames.new_zeros(len(durations), frames.shape[1]).index_add(0, token, frames)
    return sums / durations[:, None]


class Pack(nn.Module):
    """[frames, width] -> [tokens, width]: the kept frame, the span's mean, or a strided conv."""

    def __init__(self, kind: str, width: int, stride: int) -> None:
        super().__init__()
        self.kind, self.stride = kind, stride
        if kind == "conv":
            self.conv = nn.Linear(stride * width, width)

    def forward(self, frames: Tensor, durations: Tensor) -> Tensor:
        if self.kind == "keep":
            return frames.index_select(0, span_starts(durations))
        if self.kind == "mean":
            return span_means(frames, durations)
        token, offset = _places(durations, len(frames))
        spans = frames.new_zeros(len(durations), self.stride, frames.shape[1])
        return self.conv(spans.index_put((token, offset), frames).flatten(1))


class Unpack(nn.Module):
    """Tokens -> frames: the learned mask vector, repetition, or a transposed strided conv."""

    def __init__(self, kind: str, width: int, stride: int) -> None:
        super().__init__()
        self.kind, self.stride = kind, stride
        if kind.startswith("mask"):
            self.mask = nn.Parameter(torch.randn(width) * 0.02)
        if kind == "mask+carry":  # A gate for each offset; half the channels start as plain fill.
            self.carry = nn.Parameter((torch.arange(width) < width // 2).float().repeat(8, 1))
        if kind == "conv":
            self.conv = nn.Linear(width, stride * width)

    def forward(self, tokens: Tensor, durations: Tensor, frames: int) -> Tensor:
        """[tokens, width] -> [frames, width]."""
        return self.at(tokens, *_places(durations, frames))

    def at(self, tokens: Tensor, token: Tensor, offset: Tensor) -> Tensor:
        """The frames that lie `offset` [frames] after the start of span `token` [frames]."""
        if self.kind == "conv":
            return self.conv(tokens).unflatten(1, (self.stride, -1))[token, offset]
        repeated = tokens.index_select(0, token)
        if self.kind == "repeat":
            return repeated
        fill: Tensor = self.mask
        if self.kind == "mask+carry":
            gate = self.carry.index_select(0, (offset - 1).clamp(0, len(self.carry) - 1))
            fill = fill + gate * repeated
        return torch.where(offset[:, None] == 0, repeated, fill)


class DurationEmbedding(nn.Module):
    """Adds a learned vector for each duration up to `longest`; with 0 it adds nothing."""

    def __init__(self, longest: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(longest, width) * 0.2) if longest else None

    def forward(self, tokens: Tensor, durations: Tensor) -> Tensor:
        if self.table is None:
            return tokens
        return tokens + self.table.index_select(0, durations.clamp(max=len(self.table)) - 1)
