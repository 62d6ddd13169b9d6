"""Between frames and tokens. `durations` [tokens] are the run lengths of the keep-mask."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dtm_zoo.nn.streams import Delay, Rows


def run_lengths(keep: Tensor) -> Tensor:
    """A keep-mask [frames] as durations [tokens]."""
    starts = keep.nonzero()[:, 0]
    if torch.compiler.is_exporting():
        torch._check(starts.shape[0] >= 1)
    return torch.cat([starts, starts.new_full((1,), keep.shape[0])])[1:] - starts


def span_starts(durations: Tensor) -> Tensor:
    return durations.cumsum(0) - durations


def _places(durations: Tensor, frames: int, first: int = 0) -> tuple[Tensor, Tensor]:
    """For `frames` frames from `first`: each one's token, and its offset within that span."""
    starts = span_starts(durations) - first
    places = torch.arange(frames, device=starts.device)
    marks = starts.new_zeros(frames + 1).scatter_add(
        0, starts.clamp(0, frames), torch.ones_like(starts)
    )
    token = marks.cumsum(0)[:frames] - 1
    return token, places - starts[token]


def _span_sums(frames: Tensor, durations: Tensor) -> Tensor:
    token, _ = _places(durations, frames.shape[0])
    return frames.new_zeros(durations.shape[0], frames.shape[1]).index_add(0, token, frames)


def span_means(frames: Tensor, durations: Tensor) -> Tensor:
    return _span_sums(frames, durations) / durations[:, None]


@dataclass
class OpenSpan:
    """A stream's newest span, which may go on. However long it is, it takes a few rows."""

    longest: int | None = None
    """A span of this many frames is known to have ended."""
    rows: Tensor | None = None
    merged: int = 0
    """How many more frames than rows it has."""

    def hold(self, spans: Tensor, counts: Tensor, last: bool) -> tuple[Tensor, Tensor]:
        """Take spans [spans, rows, width] of `counts` rows; return those that have ended."""
        first = torch.arange(counts.shape[0], device=counts.device) == 0
        durations = counts + first * counts.new_full((1,), self.merged)
        newest = durations[-1:]
        frames: Any = (newest * (newest != (self.longest or 0))).sum().item() * (1 - last)
        ended = counts.shape[0] - torch.sym_min(frames, 1)
        self.rows = spans[ended:].flatten(0, 1)[:frames].clone()
        self.merged = frames - self.rows.shape[0]
        return spans[:ended], durations[:ended]


class EarlyMask(NamedTuple):
    """What waits in a stream whose keep-mask runs ahead of its frames."""

    mask: Delay
    """For its frames."""
    kept: Delay
    """Frames, for the ends of their spans."""
    durations: Delay
    """For their kept frames."""


class Pack(nn.Module):
    """Frames -> tokens: the kept frame, the span's mean, or a strided convolution."""

    def __init__(self, kind: str, width: int, stride: int | None) -> None:
        super().__init__()
        self.kind, self.stride = kind, stride
        if kind == "conv" and stride:
            self.conv = nn.Linear(stride * width, width)

    def _gather(self, frames: Tensor, counts: Tensor) -> Tensor:
        """What `kind` needs of each span of `counts` rows: [spans, rows, width]."""
        if self.kind == "keep":
            return frames.index_select(0, span_starts(counts))[:, None]
        if self.kind == "mean":
            return _span_sums(frames, counts)[:, None]
        offsets = torch.arange(self.stride or 1, device=frames.device)
        index = (span_starts(counts)[:, None] + offsets).clamp(max=frames.shape[0] - 1)
        return frames[index] * (offsets < counts[:, None])[..., None]

    def forward(self, x: Rows, keep: Tensor, state: OpenSpan | None = None) -> tuple[Rows, Tensor]:
        """Tokens [tokens, width] and their durations, for a keep-mask [frames] on the CPU."""
        frames = x.values
        if state and state.rows is not None:
            frames = torch.cat([state.rows, frames])
            keep = torch.cat([torch.arange(state.rows.shape[0]) == 0, keep])
        durations = run_lengths(keep).to(frames.device, non_blocking=True)
        spans = self._gather(frames, durations)
        if state:
            spans, durations = state.hold(spans, durations, x.last)
        tokens = spans.flatten(1)
        if self.kind != "keep":
            tokens = self.conv(tokens) if self.kind == "conv" else tokens / durations[:, None]
        if len(x.lengths) == 1:
            return x.following(tokens), durations
        return Rows(tokens, [int(part.sum()) for part in keep.split(list(x.lengths))]), durations

    def early(self, x: Rows, keep: Tensor, span: OpenSpan, held: EarlyMask) -> tuple[Rows, Tensor]:
        """The same for a stream of kept frames, where `keep` may be that of later frames than `x`.

        The encoder's look-ahead then passes while a token waits for its span's end.
        """
        _, ended = self(Rows.of(keep[:, None].float(), x.last), keep, span)
        places = held.mask.push(keep.long(), x.values.shape[0]).nonzero()[:, 0]
        kept = x.values.index_select(0, places.to(x.values.device))
        count: Any = torch.sym_min(
            held.kept.size + kept.shape[0], held.durations.size + ended.shape[0]
        )
        durations = held.durations.push(ended, count).to(kept.device)
        return x.following(held.kept.push(kept, count)), durations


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

    def forward(self, tokens: Tensor, durations: Tensor, frames: int, first: int = 0) -> Tensor:
        """[tokens, width] -> [frames, width], from frame `first` of these spans."""
        token, offset = _places(durations, frames, first)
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
