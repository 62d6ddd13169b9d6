"""Tokens as ids for a language model, and back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dtm_zoo.core.errors import InputError
from dtm_zoo.tokens.grammar import Grammar, Ids
from dtm_zoo.tokens.parsing import IdParser, flat_ids, parse
from dtm_zoo.tokens.sequence import Tokens, as_integers

IGNORED_LABEL = -100


class Vocabulary(Grammar):
    """A lossless map between tokens and the ids in [offset, offset + len(vocabulary)).

    Args:
        space: The token space, `codec.space`.
        offset: The first id, usually the size of a text vocabulary.
        max_duration: The most frames that one id stands for. Longer tokens take more ids.
        layout: `interleaved` gives each duration an id of its own. `fused` folds short durations
            into the id of the first code. At a fixed rate they are the same.

    Example:
        >>> vocabulary = codec.vocabulary(offset=151_936, layout="fused")
        >>> vocabulary.from_ids(vocabulary.to_ids(tokens)) == tokens
        True
    """

    def _columns(self, tokens: Tokens) -> tuple[Ids, Ids]:
        """A token's ids in order, and how often each is written: both [tokens, columns]."""
        if tokens.space != self.space:
            raise InputError(
                f"the tokens are of token space {tokens.space.fingerprint}, but this vocabulary "
                f"is for {self.space.fingerprint}"
            )
        tokens.check()
        books = self.space.codebooks
        codes = tokens.codes.numpy().reshape(-1, books) + self.edges[:books]
        once = np.ones_like(codes)
        if self.space.stride:
            return codes, once
        holds, rest = np.divmod(tokens.durations.numpy()[:, None] - 1, self.hold_frames)
        longest = np.full_like(holds, self.hold_ids[-1])
        if self.fused:
            codes[:, :1] += rest * self.space.codebook_size
            whole, part = np.divmod(holds, len(self.hold_ids))
            shorter = self.hold_ids.start + part - 1
            return np.hstack([longest, shorter, codes]), np.hstack([whole, part > 0, once])
        durations = self.duration_ids.start + rest
        return np.hstack([codes, longest, durations]), np.hstack([once, holds, once[:, :1]])

    def _trim(self, tokens: Tokens, exact_length: bool) -> list[int]:
        samples = -tokens.num_samples % self.step_samples
        return [self.trim_ids[samples - 1]] if samples and exact_length else []

    def to_ids(self, tokens: Tokens, *, exact_length: bool = True) -> list[int]:
        """Write tokens as a flat list of ids.

        Args:
            tokens: One clip.
            exact_length: Close with a trim if the audio stops within a frame. Turn it off for
                a training sequence, or for a prompt that is to be continued.

        Raises:
            InputError: Another model made the tokens.
        """
        ids, counts = self._columns(tokens)
        return ids.ravel().repeat(counts.ravel()).tolist() + self._trim(tokens, exact_length)

    def from_ids(self, ids: Any, *, lenient: bool = False) -> Tokens:
        """Undo `to_ids`.

        Args:
            ids: A flat list, array or tensor.
            lenient: Repair faults: drop stray ids and incomplete tokens, and take a missing
                duration as 1.

        Raises:
            InputError: An id is out of place, or there is no whole token. It gives the position.
        """
        return parse(self, flat_ids(ids), lenient)

    def parser(self, *, exact_length: bool = True) -> IdParser:
        """Undo `to_ids` piece by piece, for a stream decoder.

        Args:
            exact_length: Allow a closing trim. Each token then waits for the id after it;
                without this, it is given out with its own last id.

        Example:
            >>> parser = vocabulary.parser()
            >>> pieces = [*map(parser.push, ids), parser.flush()]  # Tokens or None
        """
        return IdParser(self, exact_length)

    def _stream_count(self) -> int:
        if self.fused:
            raise InputError("parallel streams need the interleaved layout, not the fused one")
        return self.space.codebooks + bool(self.duration_ids)

    def to_streams(self, tokens: Tokens, *, exact_length: bool = True) -> Tensor:
        """Write tokens as [steps, streams], where a step is a token's codes and its duration.

        A token longer than `max_duration` repeats its codes with a hold for a duration. A trim
        fills a closing step of its own. The arguments are those of `to_ids`.
        """
        width = self._stream_count()
        steps, counts = self._columns(tokens)
        if self.duration_ids:
            held_then_ended = np.stack([steps[:, :-1], np.delete(steps, -2, axis=1)], axis=1)
            steps = held_then_ended.reshape(-1, width).repeat(counts[:, -2:].ravel(), axis=0)
        trims = [[one] * width for one in self._trim(tokens, exact_length)]
        return torch.from_numpy(np.vstack([steps, *trims]))

    def from_streams(self, streams: Any, *, lenient: bool = False) -> Tokens:
        """Undo `to_streams`, as `from_ids` does. Positions in errors count steps."""
        steps, width = as_integers(streams, "streams").numpy(), self._stream_count()
        if steps.ndim != 2 or steps.shape[1] != width:
            raise InputError(f"streams have shape {list(steps.shape)}, not [steps, {width}]")
        needed = np.ones(steps.shape, bool)
        same_codes = (steps[1:, :-1] == steps[:-1, :-1]).all(1)
        needed[1:, :-1] = ~(same_codes & (steps[:-1, -1] == self.hold_id))[:, None]
        trims = (self.group_of(steps[:, 0]) == self.trim) & (steps == steps[:, :1]).all(1)
        needed[trims, 1:] = False
        return parse(self, steps[needed], lenient, needed.nonzero()[0].tolist())

    def strings(self) -> list[str]:
        """One string for each id, in order: for `tokenizer.add_tokens`."""
        return [self.string(one) for one in range(self.offset, self.trim_ids.stop)]

    @cached_property
    def _ids_of_strings(self) -> dict[str, int]:
        return {string: one for one, string in enumerate(self.strings(), self.offset)}

    def to_text(self, tokens: Tokens, *, exact_length: bool = True) -> str:
        """Write tokens as the strings of `to_ids`, with nothing between them."""
        return "".join(map(self.string, self.to_ids(tokens, exact_length=exact_length)))

    def from_text(self, text: str, *, lenient: bool = False) -> Tokens:
        """Undo `to_text`, ignoring white space. Positions in errors count token strings."""
        found = {}
        for position, word in enumerate(re.findall(r"<\|\w+\|>|\S[^<\s]*", text)):
            if word in self._ids_of_strings:
                found[position] = self._ids_of_strings[word]
            elif not lenient:
                raise InputError(f"position {position}: {word[:40]!r} is not a speech token")
        return parse(self, np.array([*found.values()], np.int64), lenient, [*found])

    def collator(self, pad_id: int, layout: str | None = None) -> "Collator":
        """Make a `collate_fn` that pads `Tokens`, or rows of a token dataset, on the right.

        Args:
            pad_id: Fills `input_ids`. Padded labels are -100.
            layout: `parallel` for the steps of `to_streams`; by default, the ids of `to_ids`.
        """
        if layout not in (None, self.layout, "parallel"):
            raise InputError(f"layout is '{layout}'; it must be {self.layout} or parallel")
        return Collator(self, pad_id, layout == "parallel")


@dataclass(frozen=True)
class Collator:
    """Pads Tokens, or rows of a token dataset, into a batch for a causal language model."""

    vocabulary: Vocabulary
    pad_id: int
    parallel: bool

    def _ids(self, item: Tokens | dict[str, Any]) -> Tensor:
        if not isinstance(item, Tokens):
            space = self.vocabulary.space
            item = Tokens(item["codes"], item["durations"], item["num_samples"], space=space)
        if self.parallel:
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
