"""Encoding and decoding as the audio or the tokens arrive."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from dtm_zoo.audio import Resampler, Wave
from dtm_zoo.core.errors import InputError
from dtm_zoo.nn.prepared import Prepared
from dtm_zoo.tokens.sequence import Tokens

if TYPE_CHECKING:
    from dtm_zoo.codecs.base import Codec

Encoding = Callable[[Wave, bool], tuple[Tensor, Tensor]]
"""Takes the next samples and whether they are the last; returns the codes and durations that have
become final. Any of these may be empty."""
Decoding = Callable[[Tensor, Tensor, bool], Iterator[Tensor]]
"""Takes the next codes and durations and whether they are the last; yields the samples that have
become final. Any of these may be empty."""


def as_array(audio: Any) -> Any:
    """A tensor as a NumPy array; anything else as it is."""
    if not isinstance(audio, Tensor):
        return audio
    return (audio.float() if audio.is_floating_point() else audio).numpy(force=True)


class _Stream:
    def __init__(self, codec: "Codec") -> None:
        self._codec, self._space, self._ended = codec, codec.space, False
        self._prepared = Prepared()

    def _begin(self, last: bool) -> None:
        if self._ended:
            raise InputError("this stream has been flushed; start a new one")
        if last:
            self._ended, self._prepared = True, Prepared()

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Copy what is made here before returning it, so that autograd can take it."""
        keeping = nullcontext() if self._ended else self._prepared.active()
        with self._codec._inferring(), torch.inference_mode(), keeping:
            yield


class StreamEncoder(_Stream):
    """One stream of audio. Its pieces, joined, are the tokens that `encode` gives for all of it.

    Example:
        >>> encoder = codec.stream_encoder(sample_rate=16000)
        >>> pieces = [encoder.push(block) for block in blocks] + [encoder.flush()]
        >>> tokens = Tokens.join(piece for piece in pieces if piece)
    """

    def __init__(self, codec: "Codec", encoding: Encoding, sample_rate: int) -> None:
        super().__init__(codec)
        self._encoding, self._resampler = encoding, Resampler(sample_rate, codec.sample_rate)
        self._waiting = 0
        """Samples that no returned token covers yet."""

    def push(self, block: Any) -> Tokens | None:
        """Take the next samples, a 1-D array or tensor of any length.

        Returns:
            The tokens that have become final, or None if there are none.
        """
        self._begin(last=False)
        return self._encode(self._resampler.push(as_array(block)))

    def flush(self) -> Tokens | None:
        """End the stream, and return its remaining tokens, or None if there are none."""
        self._begin(last=True)
        return self._encode(self._resampler.flush())

    def _encode(self, wave: Wave) -> Tokens | None:
        with self._working():
            codes, durations = self._encoding(wave, self._ended)
        self._waiting += len(wave)
        if not len(codes):
            return None
        samples = min(int(durations.sum()) * self._space.frame_samples, self._waiting)
        self._waiting -= samples
        return Tokens(codes, durations, samples, space=self._space)


class StreamDecoder(_Stream):
    """One stream of tokens. Its blocks, joined, are the audio that `decode` gives for all of them.

    Example:
        >>> decoder = codec.stream_decoder()
        >>> wave = torch.cat([decoder.push(piece) for piece in pieces] + [decoder.flush()])
    """

    def __init__(self, codec: "Codec", decoding: Decoding) -> None:
        super().__init__(codec)
        self._decoding = decoding
        self._owed = self._unfilled = 0
        """Samples pushed but not returned, and samples that the newest frame lacks."""
        self._surplus = torch.zeros(0)

    def push(self, tokens: Tokens | None) -> Tensor:
        """Take the next tokens; None, as an encoder may return it, stands for none.

        Returns:
            The samples that have become final, [samples] on the CPU. There may be none.
        """
        return torch.cat([torch.zeros(0), *self.blocks(tokens, last=False)])

    def flush(self) -> Tensor:
        """End the stream, and return its remaining samples."""
        return torch.cat([torch.zeros(0), *self.blocks(None, last=True)])

    def blocks(self, tokens: Tokens | None, last: bool) -> Iterator[Tensor]:
        """What `push`, or with `last` `flush`, returns, in blocks of a bounded size."""
        codec, space = self._codec, self._space
        codes = torch.zeros((0, space.codebooks), dtype=torch.int64).squeeze(1)
        durations = torch.zeros(0, dtype=torch.int64)
        if tokens is not None and not (isinstance(tokens, Tokens) and len(tokens) == 0):
            codec._check_decodable(tokens, space)
            codes, durations = tokens.codes, tokens.durations
        self._begin(last)
        if tokens:
            self._owed += self._unfilled + tokens.num_samples
            self._unfilled = -tokens.num_samples % space.frame_samples
        elif not last:
            return
        blocks = self._decoding(codes.to(codec.device), durations.to(codec.device), last)
        while True:
            with self._working():  # Not around the yield, which would leak into the caller.
                if (block := next(blocks, None)) is None:
                    return
            block = torch.cat([self._surplus, block.float().clamp(-1, 1).cpu()])
            block, self._surplus = block.tensor_split([self._owed])
            self._owed -= len(block)
            if len(block):
                yield block
