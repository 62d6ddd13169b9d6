"""Tokens as ids for a language model, and back."""

import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dtm_zoo.core.errors import InputError
from dtm_zoo.tokens.sequence import Tokens, as_integers
from dtm_zoo.tokens.space import TokenSpace

Layout = Literal["interleaved", "parallel"]
IGNORED_LABEL = -100


class Vocabulary:
    """Ids in [offset, offset + len(vocabulary)), in four consecutive groups.

    - codes, codebook after codebook;
    - durations 1 to `max_duration`;
    - `hold`, which lengthens a token by `max_duration` frames, so that any duration fits;
    - trims: the samples to cut from the end, when the audio stops within a frame.

    A fixed-rate codec has no durations and no `hold`.
    """

    def __init__(self, space: TokenSpace, offset: int = 0, max_duration: int = 32) -> None:
        if offset < 0 or max_duration < 1:
            raise InputError("a vocabulary needs offset >= 0 and max_duration >= 1")
        self.space, self.offset, self.max_duration = space, offset, max_duration
        *self._bases, end = accumulate((1 << bits for bits in space.bits), initial=offset)
        self.code_ids = range(offset, end)
        timed = 0 if space.stride else 1
        self.duration_ids = range(self.code_ids.stop, self.code_ids.stop + timed * max_duration)
        self.hold_id = self.duration_ids.stop if timed else None
        first_trim = self.duration_ids.stop + timed
        trims = space.frame_samples * (space.stride or 1) - 1
        self.trim_ids = range(first_trim, first_trim + trims)

    def __len__(self) -> int:
        return self.trim_ids.stop - self.offset

    def _steps(self, tokens: Tokens) -> Iterator[tuple[list[int], int, int]]:
        """For each token: its code ids, its number of holds and its duration id."""
        if tokens.space != self.space:
            raise InputError(
                f"the tokens are of token space {tokens.space.fingerprint}, but this vocabulary "
                f"is for {self.space.fingerprint}"
            )
        tokens.check()
        bases = torch.tensor(self._bases)
        rows = (tokens.codes.reshape(len(tokens), -1) + bases).tolist()
        for row, duration in zip(rows, tokens.durations.tolist(), strict=True):
            holds, rest = divmod(duration - 1, self.max_duration)
            yield row, holds, self.duration_ids.start + rest

    def _trim(self, tokens: Tokens) -> list[int]:
        step = self.space.frame_samples * (self.space.stride or 1)
        samples = -tokens.num_samples % step
        return [self.trim_ids[samples - 1]] if samples else []

    def to_ids(self, tokens: Tokens, *, exact_length: bool = True) -> list[int]:
        """The interleaved layout: codes, holds, duration, ..., and at most one closing trim.

        Without `exact_length` there is no trim, as in a prompt that is to be continued.
        """
        ids: list[int] = []
        for codes, holds, duration in self._steps(tokens):
            ids += codes
            if self.hold_id is not None:
                ids += [*[self.hold_id] * holds, duration]
        return ids + (self._trim(tokens) if exact_length else [])

    def to_streams(self, tokens: Tokens, *, exact_length: bool = True) -> Tensor:
        """The parallel layout, [steps, streams]: a step is a token's codes and its duration.

        A token longer than `max_duration` repeats its codes with `hold` for a duration. A trim
        fills a closing step of its own.
        """
        steps: list[list[int]] = []
        for codes, holds, duration in self._steps(tokens):
            if self.hold_id is None:
                steps.append(codes)
            else:
                steps += [*[[*codes, self.hold_id]] * holds, [*codes, duration]]
        if exact_length and (trim := self._trim(tokens)):
            steps.append(trim * len(steps[0]))
        return torch.tensor(steps)

    def from_ids(self, ids: Any, *, lenient: bool = False) -> Tokens:
        """Undo `to_ids`. A fault is an error that gives its position.

        `lenient` repairs instead: stray ids and incomplete tokens are dropped, and a missing
        duration is 1.
        """
        flat = as_integers(ids, "ids")
        if flat.dim() != 1:
            raise InputError(f"ids have shape {list(flat.shape)}; pass one flat sequence")
        return self._parse(list(enumerate(flat.tolist())), lenient)

    def from_streams(self, streams: Any, *, lenient: bool = False) -> Tokens:
        """Undo `to_streams`; positions in errors count steps."""
        steps = as_integers(streams, "streams")
        width = self.space.codebooks + (self.hold_id is not None)
        if steps.dim() != 2 or steps.shape[1] != width:
            raise InputError(f"streams have shape {list(steps.shape)}, not [steps, {width}]")
        placed: list[tuple[int, int]] = []
        held: list[int] | None = None
        for position, step in enumerate(steps.tolist()):
            if step[0] in self.trim_ids and len(set(step)) == 1:
                ids = step[:1]
            else:
                ids = step[-1:] if step[:-1] == held else step
            placed += [(position, one) for one in ids]
            held = step[:-1] if step[-1] == self.hold_id else None
        return self._parse(placed, lenient)

    def _parse(self, placed: list[tuple[int, int]], lenient: bool) -> Tokens:
        space = self.space
        codes: list[list[int]] = []
        durations: list[int] = []
        row: list[int] = []
        held = trim = 0

        def close(duration: int) -> None:
            nonlocal row, held
            if len(row) == space.codebooks:
                codes.append(row)
                durations.append(duration)
            row, held = [], 0

        def fault(position: int, found: str) -> None:
            if not lenient:
                book = f" of codebook {len(row)}" if space.codebooks > 1 else ""
                wanted = "a duration" if len(row) == space.codebooks else f"a code{book}"
                raise InputError(
                    f"position {position}: expected {wanted}, found {found}; "
                    "lenient=True repairs this"
                )

        for index, (position, one) in enumerate(placed):
            full = len(row) == space.codebooks
            if one in self.code_ids:
                book = bisect(self._bases, one) - 1
                if book != len(row):
                    fault(position, self._describe(one))
                    if book:
                        continue
                    close(held or 1)
                row.append(one - self._bases[book])
                if space.stride and len(row) == space.codebooks:
                    close(space.stride)
            elif full and one in self.duration_ids:
                close(held + self.duration_ids.index(one) + 1)
            elif full and one == self.hold_id:
                held += self.max_duration
            elif one in self.trim_ids and index == len(placed) - 1 and codes and not row:
                trim = self.trim_ids.index(one) + 1
            else:
                fault(position, self._describe(one))
        if row:
            fault(placed[-1][0] + 1, "the end")
            close(held or 1)
        if not codes:
            raise InputError("position 0: the sequence is empty, or holds no whole token")
        num_samples = sum(durations) * space.frame_samples - trim
        durations[-1] -= sum(durations) - space.frames(num_samples)
        return Tokens(codes, durations, num_samples, space=space)

    def _describe(self, one: int) -> str:
        if one in range(self.offset, self.trim_ids.stop):
            return f"id {one}, {self._string(one)}"
        return f"id {one}, which is outside {self.offset} to {self.trim_ids.stop - 1}"

    def _string(self, one: int) -> str:
        if one in self.code_ids:
            return f"<|dtm_c{one - self.offset}|>"
        if one in self.duration_ids:
            return f"<|dtm_d{self.duration_ids.index(one) + 1}|>"
        if one == self.hold_id:
            return "<|dtm_hold|>"
        return f"<|dtm_trim{self.trim_ids.index(one) + 1}|>"

    def strings(self) -> list[str]:
        """One string for each id, in order: for `tokenizer.add_tokens`."""
        return [self._string(one) for one in range(self.offset, self.trim_ids.stop)]

    def to_text(self, tokens: Tokens, *, exact_length: bool = True) -> str:
        return "".join(map(self._string, self.to_ids(tokens, exact_length=exact_length)))

    def from_text(self, text: str, *, lenient: bool = False) -> Tokens:
        """Undo `to_text`. White space is ignored; positions in errors count token strings."""
        known = {string: one for one, string in enumerate(self.strings(), self.offset)}
        placed = []
        for position, word in enumerate(re.findall(r"<\|\w+\|>|\S[^<\s]*", text)):
            if word in known:
                placed.append((position, known[word]))
            elif not lenient:
                raise InputError(f"position {position}: {word[:40]!r} is not a speech token")
        return self._parse(placed, lenient)

    def collator(self, pad_id: int, layout: Layout = "interleaved") -> "Collator":
        if layout not in ("interleaved", "parallel"):
            raise InputError(f"layout is '{layout}'; it must be interleaved or parallel")
        return Collator(self, pad_id, layout)


@dataclass(frozen=True)
class Collator:
    """Pads Tokens, or rows of a token dataset, into a batch for a causal language model."""

    vocabulary: Vocabulary
    pad_id: int
    layout: Layout

    def _ids(self, item: Tokens | dict[str, Any]) -> Tensor:
        if not isinstance(item, Tokens):
            space = self.vocabulary.space
            item = Tokens(item["codes"], item["durations"], item["num_samples"], space=space)
        if self.layout == "parallel":
            return self.vocabulary.to_streams(item, exact_length=False)
        return torch.tensor(self.vocabulary.to_ids(item, exact_length=False))

    def __call__(self, batch: Sequence[Tokens | dict[str, Any]]) -> dict[str, Tensor]:
        """`input_ids` and `labels`, [batch, steps] or [batch, steps, streams], and the mask."""
        rows = [self._ids(item) for item in batch]
        ones = [torch.ones(len(row), dtype=torch.long) for row in rows]
        return {
            "input_ids": pad_sequence(rows, batch_first=True, padding_value=self.pad_id),
            "attention_mask": pad_sequence(ones, batch_first=True),
            "labels": pad_sequence(rows, batch_first=True, padding_value=IGNORED_LABEL),
        }
