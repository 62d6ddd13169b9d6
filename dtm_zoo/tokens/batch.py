"""Several clips as padded tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dtm_zoo.core.errors import InputError
from dtm_zoo.tokens.sequence import Tokens, as_integers
from dtm_zoo.tokens.space import TokenSpace


def unpadded(waves: Tensor, lengths: Tensor | Sequence[int] | None) -> list[Tensor]:
    """[batch, samples] -> each row up to its length."""
    if not isinstance(waves, Tensor) or waves.dim() != 2 or not waves.numel():
        raise InputError("waves must be a tensor of shape [batch, samples]")
    batch, samples = waves.shape
    sizes = as_integers([samples] * batch if lengths is None else lengths, "lengths")
    if sizes.shape != (batch,) or sizes.min() < 1 or sizes.max() > samples:
        raise InputError(f"lengths must be {batch} counts of samples, each from 1 to {samples}")
    return [wave[:size] for wave, size in zip(waves, sizes.tolist(), strict=True)]


@dataclass(frozen=True, eq=False)
class TokenBatch:
    """The tokens of several clips, padded with zeros. `batch[i]` is one clip's `Tokens`.

    Example:
        >>> batch = TokenBatch.of(codec.encode(["a.flac", "b.flac"]))
        >>> batch.codes[0, : batch.lengths[0]]
    """

    codes: Tensor
    """[batch, tokens], or [batch, tokens, codebooks] for a residual codec."""
    durations: Tensor
    """[batch, tokens]; 0 marks padding."""
    lengths: Tensor
    """[batch]: each clip's tokens."""
    num_samples: Tensor
    """[batch]"""
    space: TokenSpace

    @classmethod
    def of(cls, clips: Sequence[Tokens], device: str | torch.device = "cpu") -> Self:
        """Pad the tokens of one or more clips, all from one token space."""
        if len({tokens.space for tokens in clips}) != 1:
            raise InputError("a batch needs one or more clips, all from the same model")
        return cls(
            pad_sequence([tokens.codes for tokens in clips], batch_first=True).to(device),
            pad_sequence([tokens.durations for tokens in clips], batch_first=True).to(device),
            torch.tensor(list(map(len, clips)), device=device),
            torch.tensor([tokens.num_samples for tokens in clips], device=device),
            clips[0].space,
        )

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Tokens:
        count, samples = int(self.lengths[index]), int(self.num_samples[index])
        codes, durations = self.codes[index, :count], self.durations[index, :count]
        return Tokens(codes, durations, samples, space=self.space)

    def __iter__(self) -> Iterator[Tokens]:
        return (self[index] for index in range(len(self)))


class Features(NamedTuple):
    """What lies on each side of the quantizer, padded with zeros, with gradients."""

    continuous: Tensor
    """[batch, tokens, dim], before the quantizer."""
    quantized: Tensor
    """[batch, tokens, dim], after it. The gradient passes straight through."""
    codes: Tensor
    """[batch, tokens], or [batch, tokens, codebooks]."""
    durations: Tensor
    """[batch, tokens]; 0 marks padding."""
    lengths: Tensor
    """[batch]: each clip's tokens."""
    loss: Tensor
    """The quantizer's own loss, to add to yours if the encoder trains."""

    @classmethod
    def of(cls, *columns: Sequence[Tensor], loss: Tensor) -> Self:
        """From each clip's continuous and quantized features, codes and durations."""
        before, after, codes, durations = (pad_sequence(list(c), True) for c in columns)
        return cls(before, after, codes, durations, (durations > 0).sum(1), loss)
