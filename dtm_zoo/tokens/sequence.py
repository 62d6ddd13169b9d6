"""The one type that every codec encodes to and decodes from."""

import os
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


def _refuse_first(bad: Tensor, values: Tensor, name: str, rule: str) -> None:
    if bad.any():
        place = tuple(bad.nonzero()[0].tolist())
        raise InputError(f"{name} {int(values[place])} at position {place[0]} {rule}")


class Tokens:
    """One clip as codes and durations. Without `num_samples`, it ends on a whole frame."""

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
        codes, durations, space = self.codes, self.durations, self.space
        if not codes.numel():
            raise InputError("the token sequence is empty")
        shape = (durations.numel(), space.codebooks)[: 1 if space.codebooks == 1 else 2]
        if durations.dim() != 1 or codes.shape != shape:
            raise InputError(
                f"codes of shape {list(codes.shape)} do not fit durations of shape "
                f"{list(durations.shape)} and {space.codebooks} codebook(s)"
            )
        for book, bits in zip(codes.reshape(len(codes), -1).T, space.bits, strict=True):
            _refuse_first(book >> bits != 0, book, "code", f"is outside 0 to {2**bits - 1}")
        _refuse_first(durations < 1, durations, "duration", "is below 1")
        if durations.double().sum() > MAX_SECONDS * space.frame_rate:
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

    def __repr__(self) -> str:
        return f"Tokens({len(self)} in {self.seconds:.2f} s, {self.bitrate:.0f} bps)"

    @property
    def num_frames(self) -> int:
        return int(self.durations.sum())

    @property
    def starts(self) -> Tensor:
        """[tokens]: the frame at which each token begins."""
        return self.durations.cumsum(0) - self.durations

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
