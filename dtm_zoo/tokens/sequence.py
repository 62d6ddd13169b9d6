"""The one type that every codec encodes to and decodes from."""

import copy
import operator
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dtm_zoo.audio import MAX_SECONDS
from dtm_zoo.core.errors import InputError
from dtm_zoo.core.files import atomic
from dtm_zoo.tokens import dtm_format
from dtm_zoo.tokens.space import TokenSpace


def as_integers(values: Any, name: str) -> Tensor:
    """A list, array or tensor of whole numbers, as an int64 tensor on the CPU."""
    try:
        array = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{name} must be integers in rows of one length") from None
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"{name} must be 64-bit integers, not {array.dtype}")
    return torch.from_numpy(array.astype(np.int64))


def _refuse_first(bad: np.ndarray, values: np.ndarray, name: str, rule: str) -> None:
    if bad.any():
        place = bad.argmax()
        raise InputError(f"{name} {values[place]} at position {place} {rule}")


class Tokens:
    """One clip as codes and durations. Tokens can be sliced and joined like a list.

    Args:
        codes: Integers, [tokens] or [tokens, codebooks].
        durations: The frames that each token stands for, [tokens].
        num_samples: The clip's length; by default it ends on a whole frame.
        space: The token space, from `codec.space`.

    Raises:
        InputError: If the tokens could not be decoded.

    Example:
        >>> tokens = Tokens([7, 0, 12], [1, 4, 2], space=codec.space)
        >>> tokens[:2] + tokens[2:] == tokens
        True
    """

    codes: Tensor
    """[tokens], or [tokens, codebooks] for a residual codec."""
    durations: Tensor
    """[tokens]: the frames that each token stands for."""
    num_samples: int
    space: TokenSpace

    def __init__(
        self, codes: Any, durations: Any, num_samples: int | None = None, *, space: TokenSpace
    ) -> None:
        self.codes = as_integers(codes, "codes")
        self.durations = as_integers(durations, "durations")
        self.space = space
        if space.codebooks == 1 and self.codes.shape[1:] == (1,):
            self.codes = self.codes[:, 0]
        whole = int(self.durations.sum()) * space.frame_samples
        self.num_samples = whole if num_samples is None else int(num_samples)
        self.check()

    def check(self) -> None:
        """Raise unless these tokens can be decoded."""
        codes, durations = self.codes.numpy(force=True), self.durations.numpy(force=True)
        space = self.space
        if not codes.size:
            raise InputError("the token sequence is empty")
        shape = (durations.size, space.codebooks)[: 1 if space.codebooks == 1 else 2]
        if durations.ndim != 1 or codes.shape != shape:
            raise InputError(
                f"codes of shape {list(codes.shape)} do not fit durations of shape "
                f"{list(durations.shape)} and {space.codebooks} codebook(s)"
            )
        for book, bits in zip(codes.reshape(len(codes), -1).T, space.bits, strict=True):
            _refuse_first(book >> bits != 0, book, "code", f"is outside 0 to {2**bits - 1}")
        _refuse_first(durations < 1, durations, "duration", "is below 1")
        if durations.sum(dtype=np.float64) > MAX_SECONDS * space.frame_rate:
            raise InputError(f"the tokens last longer than the limit, {MAX_SECONDS // 3600} hours")
        if space.stride:
            bad = durations != space.stride
            bad[-1] = durations[-1] > space.stride
            _refuse_first(bad, durations, "duration", f"is not the fixed {space.stride}")
        if space.frames(self.num_samples) != self.num_frames:
            raise InputError(
                f"the durations add up to {self.num_frames} frames, but {self.num_samples} "
                f"samples make {space.frames(self.num_samples)}"
            )

    def __len__(self) -> int:
        return len(self.durations)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Tokens)
            and (self.space, self.num_samples) == (other.space, other.num_samples)
            and torch.equal(self.codes, other.codes)
            and torch.equal(self.durations, other.durations)
        )

    def __getitem__(self, index: int | slice) -> Self:
        """Consecutive tokens, or one. A slice may be empty, but then it cannot be decoded."""
        if not isinstance(index, slice):
            place = range(len(self))[operator.index(index)]
            index = slice(place, place + 1)
        start, stop, step = index.indices(len(self))
        if step != 1:
            raise InputError("a slice of tokens cannot have a step")
        part = copy.copy(self)
        part.codes, part.durations = self.codes[index].clone(), self.durations[index].clone()
        unfilled = -self.num_samples % self.space.frame_samples if start < stop == len(self) else 0
        part.num_samples = part.num_frames * self.space.frame_samples - unfilled
        return part

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens.join([self, other]) if isinstance(other, Tokens) else NotImplemented

    @staticmethod
    def join(parts: Iterable["Tokens"]) -> "Tokens":
        """One part after another. A part that ends within a frame is filled out to its end; at a
        fixed rate, to the end of its last token."""
        given = list(parts)
        if len({part.space for part in given}) != 1:
            raise InputError("joining needs one or more parts, all from the same model")
        *earlier, last = [part for part in given if len(part)] or given[:1]
        if not len(last):
            return last
        space = last.space
        spans = [part.durations.clamp(min=space.stride or 1) for part in earlier]
        samples = sum(int(part.sum()) for part in spans) * space.frame_samples + last.num_samples
        codes = torch.cat([part.codes for part in (*earlier, last)])
        return Tokens(codes, torch.cat([*spans, last.durations]), samples, space=space)

    def __repr__(self) -> str:
        if not len(self):
            return "Tokens(empty)"
        return f"Tokens({len(self)} in {self.seconds:.2f} s, {self.bitrate:.0f} bps)"

    @property
    def num_frames(self) -> int:
        return int(self.durations.sum())

    @property
    def starts(self) -> Tensor:
        """[tokens]: the frame at which each token begins."""
        return self.durations.cumsum(0) - self.durations

    @property
    def times(self) -> Tensor:
        """[tokens, 2]: each token's start and end, in seconds from the first token's start."""
        edges = torch.stack([self.starts, self.durations.cumsum(0)], 1) * self.space.frame_samples
        return edges.clamp(max=self.num_samples).double() / self.space.sample_rate

    @property
    def seconds(self) -> float:
        return self.num_samples / self.space.sample_rate

    @property
    def token_rate(self) -> float:
        return len(self) / self.seconds

    @property
    def content_bitrate(self) -> float:
        return self.space.content_bits(len(self)) / self.seconds

    @property
    def timing_bitrate(self) -> float:
        return self.space.timing_bits(self.num_frames) / self.seconds

    @property
    def bitrate(self) -> float:
        """Bits a second, timing included."""
        return self.content_bitrate + self.timing_bitrate

    def to_bytes(self) -> bytes:
        """The .dtm format."""
        self.check()
        return dtm_format.pack(
            dtm_format.Contents(
                self.codes.numpy(), self.durations.numpy(), self.num_samples, self.space
            )
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        codes, durations, num_samples, space = dtm_format.unpack(bytes(data))
        return cls(codes, durations, num_samples, space=space)

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic(Path(path)) as scratch:
            scratch.write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        codes, durations, num_samples, space = dtm_format.read(Path(path))
        return cls(codes, durations, num_samples, space=space)
