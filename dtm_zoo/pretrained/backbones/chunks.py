"""Cutting a stream into overlapping chunks of a fixed size."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor


class Chunk(NamedTuple):
    rows: Tensor
    """The chunk's own rows, with their context on both sides."""
    own: slice


@dataclass
class Chunker:
    """The cuts depend only on the stream's length, never on how it arrives."""

    size: int
    behind: int = 0
    ahead: int = 0
    """Rows of context after a chunk. A shorter rest joins the last chunk."""
    held: list[Tensor] = field(default_factory=list)
    count: int = 0
    lead: int = 0
    """How many of the `count` held rows are context."""

    def push(self, rows: Tensor, last: bool) -> list[Chunk]:
        """Take the next rows, and return the chunks that are complete."""
        self.held += [rows] if len(rows) else []
        self.count += len(rows)
        if not self.count or not (last or self.count > self.lead + self.size + self.ahead):
            return []
        rows, chunks = torch.cat(self.held), []
        while len(rows) > (end := self.lead + self.size) + self.ahead:
            chunks.append(Chunk(rows[: end + self.ahead], slice(self.lead, end)))
            self.lead = min(self.behind, end)
            rows = rows[end - self.lead :]
        if last:
            chunks.append(Chunk(rows, slice(self.lead, len(rows))))
        self.held, self.count = [rows.clone()], len(rows)
        return chunks
