"""Run a local computation over a stream of any length, in flat memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor


class Piece(NamedTuple):
    columns: tuple[Tensor, ...]
    """The piece's own rows, with the context on both sides."""
    first: int
    """Where those rows start in the stream."""
    own: slice
    """Which of them are the piece's own. The last piece's has no end."""


def pieces(
    stream: Iterable[tuple[Tensor, ...]], size: int, context: int, ahead: int | None = None
) -> Iterator[Piece]:
    """Regroup tensors that run along their first dimension into overlapping pieces.

    The cuts depend only on the stream's length, never on how it arrives. `ahead` replaces
    `context` on the right.
    """
    held: list[tuple[Tensor, ...]] = []
    rows = first = lead = 0
    ahead = context if ahead is None else ahead

    def joined() -> tuple[Tensor, ...]:
        return held[0] if len(held) == 1 else tuple(map(torch.cat, zip(*held, strict=True)))

    for part in stream:
        held.append(part)
        rows += len(part[0])
        while rows > lead + size + ahead:
            columns, end = joined(), lead + size
            yield Piece(tuple(c[: end + ahead] for c in columns), first, slice(lead, end))
            dropped = max(end - context, 0)
            held = [tuple(c[dropped:] for c in columns)]
            rows, first, lead = rows - dropped, first + dropped, end - dropped
    if rows:
        yield Piece(joined(), first, slice(lead, None))
