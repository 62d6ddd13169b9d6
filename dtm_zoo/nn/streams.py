"""What lets one definition of a network serve batches, long files and live streams.

A module takes `Rows` and, for a stream, the state that its `start` method made. Without a state,
each sequence is whole. With one, the module returns the rows that have become final.

A state holds only tensors and counts, so that a stream can be exported as a graph.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WINDOW = 64
"""The fewest rows in one of `Local.in_windows`."""
Layer = Callable[[Tensor, int, slice], Tensor]
"""Takes consecutive rows and the position of the first; gives a slice of as many output rows."""


def _max(size: int, least: int) -> int:
    """`max` of sizes. Tracing gets a number that it knows nothing of, and so names the size of
    each slice afresh; with formulas that nest from layer to layer, it takes minutes."""
    if not torch.compiler.is_exporting():
        return max(size, least)
    larger: Any = torch.full((), torch.sym_max(size, least), dtype=torch.int64).item()
    return larger


class Reach(NamedTuple):
    """How many rows on each side can change an output row."""

    behind: int
    ahead: int

    @classmethod
    def of(cls, behind: int, ahead: int, hops: int) -> "Reach":
        """A reach in hops, as one in rows of `hops` hops."""
        return cls(-(-behind // hops), -(-ahead // hops))


@dataclass(frozen=True)
class Rows:
    """Sequences laid end to end, or the next part of one stream."""

    values: Tensor
    """[rows, ...]"""
    lengths: Sequence[int]
    last: bool = True
    """Whether the sequences end here."""

    @classmethod
    def of(cls, values: Tensor, last: bool = True) -> "Rows":
        """One sequence."""
        return cls(values, [values.shape[0]], last)

    def following(self, values: Tensor) -> "Rows":
        """What a stage made of these rows. A stream's stage may hold some back."""
        if len(self.lengths) == 1:
            return Rows.of(values, self.last)
        return Rows(values, self.lengths)

    def split(self) -> Sequence[Tensor]:
        return self.values.split(list(self.lengths)) if len(self.lengths) > 1 else [self.values]

    def map(self, function: Callable[[Tensor], Tensor]) -> "Rows":
        """Apply a function of [batch, rows, ...] to each sequence; at once if all are as long."""
        if all(length == self.lengths[0] for length in self.lengths[1:]):
            batch = self.values.unflatten(0, (len(self.lengths), self.lengths[0]))
            return self.following(function(batch).flatten(0, 1))
        return self.following(torch.cat([function(rows[None])[0] for rows in self.split()]))


@dataclass
class Overlap:
    """A stream's state in one local layer: the input rows that later outputs depend on."""

    reach: Reach
    outputs: int
    """Columns of the layer's output."""
    align: int = 1
    """The layer is always given rows that start at a multiple of this."""
    held: Tensor | None = None
    first: int = 0
    """The position of the first held row."""
    done: int = 0
    """How many of the held rows have had their output."""

    def push(self, layer: Layer, rows: Tensor, last: bool) -> Tensor:
        """Take the next input rows, and return the output rows that no later input can change."""
        exporting = torch.compiler.is_exporting()
        if not (exporting or last or rows.shape[0] or self.held is None):
            return rows.new_zeros(0, self.outputs, dtype=torch.float32)
        rows = rows if self.held is None else torch.cat([self.held, rows])
        first, start = self.first, self.done
        stop = _max(rows.shape[0] - self.reach.ahead * (1 - last), start)
        spent = _max(stop - self.reach.behind, 0) // self.align * self.align
        self.held, self.first, self.done = rows[spent:].clone(), first + spent, stop - spent
        if exporting:  # A graph cannot skip the layer, which needs a row.
            missing: Any = torch.sym_max(1 - rows.shape[0], 0)
            rows = F.pad(rows, (0, 0, 0, missing))
            torch._check(rows.shape[0] >= 1)
        elif start == stop:
            return rows.new_zeros(0, self.outputs, dtype=torch.float32)
        return layer(rows, first, slice(start, stop))


@dataclass
class Padded:
    """The cheaper state of a layer that takes zeros for the rows past a stream's ends.

    Each wanted row comes with its whole reach and no more, and the layer is not told its position.
    """

    reach: Reach
    outputs: int
    held: Tensor | None = None

    def push(self, layer: Layer, rows: Tensor, last: bool) -> Tensor:
        (behind, ahead), exporting = self.reach, torch.compiler.is_exporting()
        held = rows[:0] if self.held is None else self.held
        rows = torch.cat([held, rows])
        if exporting or last or held.shape[0] < behind:
            rows = F.pad(rows, (0, 0, _max(behind - held.shape[0], 0), ahead * last))
        count = _max(rows.shape[0] - behind - ahead, 0)
        self.held = rows[count:].clone()
        if not (exporting or count):
            return rows.new_zeros(0, self.outputs, dtype=torch.float32)
        return layer(rows, 0, slice(behind, behind + count))


@dataclass
class Delay:
    """Keeps a column of values in step with rows that a stage holds back."""

    held: Tensor | None = None

    @property
    def size(self) -> int:
        return 0 if self.held is None else self.held.shape[0]

    def push(self, values: Tensor, count: int) -> Tensor:
        """Take the next values, and return the oldest `count`."""
        values = values if self.held is None else torch.cat([self.held, values])
        self.held = values[count:].clone()  # A view would keep the whole block alive.
        return values[:count]


class Local(nn.Module):
    """A stage that makes a row of `outputs` columns from each input row and its `reach`."""

    reach: Reach
    outputs: int

    def compute(self, x: Tensor, first: int | Tensor) -> Tensor:
        """[batch, rows, inputs] -> [batch, rows, outputs].

        `first` is the position of the first row: one for all, or [batch, 1].
        """
        raise NotImplementedError

    def start(self) -> Overlap:
        return Overlap(self.reach, self.outputs)

    def forward(self, x: Rows, state: Overlap | None = None) -> Rows:
        if state is not None:
            return x.following(state.push(self._wanted, x.values, x.last))
        if x.values.is_cuda and len(set(x.lengths)) > 1:
            return self.in_windows(x)
        return x.map(lambda batch: self.compute(batch, 0))

    def in_windows(self, x: Rows) -> Rows:
        """Whole sequences as one batch of overlapping windows, since a GPU pays for each call.

        A sequence that is shorter than a window goes alone.
        """
        (behind, ahead), size = self.reach, max(WINDOW, 2 * sum(self.reach))
        windows, offset = [], 0
        for length in x.lengths:
            done = 0 if length >= size else length
            while done < length:
                first = min(max(done - behind, 0), length - size)
                end = length if first + size == length else first + size - ahead
                windows.append((offset + first, first, done - first, end - first))
                done = end
            offset += length
        made: Iterator[Tensor] = iter(())
        if windows:
            device, table = x.values.device, torch.tensor(windows)[..., None]
            (starts, firsts, lows, highs), places = table.unbind(1), torch.arange(size)
            wanted = ((places >= lows) & (places < highs)).flatten().nonzero()[:, 0].to(device)
            batch = self.compute(x.values[(starts + places).to(device)], firsts.to(device))
            made = iter(batch.flatten(0, 1)[wanted].split([n for n in x.lengths if n >= size]))
        parts = [next(made) if len(s) >= size else self.compute(s[None], 0)[0] for s in x.split()]
        return x.following(torch.cat(parts))

    def _wanted(self, rows: Tensor, first: int, wanted: slice) -> Tensor:
        return self.compute(rows[None], first)[0, wanted]
