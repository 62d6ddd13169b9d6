"""Feeding the network: uploading its input, and running long audio or a stream in pieces."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import torch
from torch import Tensor

from dtm_zoo.audio import Wave
from dtm_zoo.codecs.dtm.network import DTMNetwork
from dtm_zoo.nn.packing import OpenSpan
from dtm_zoo.nn.streams import Rows


def pieces(blocks: Iterable[Wave], size: int) -> Iterator[tuple[Wave, bool]]:
    """The audio again, `size` samples at a time, each with whether it is the last."""
    held: list[Wave] = []
    for block in blocks:
        held.append(block)
        while sum(map(len, held)) > size:
            joined = np.concatenate(held)
            yield joined[:size], False
            held = [joined[size:]]
    yield held[0] if len(held) == 1 else np.concatenate(held), True


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def upload(values: Tensor, device: torch.device) -> Tensor:
    """On CUDA the copy has a stream of its own, so it runs beside the kernels already queued."""
    if device.type != "cuda" or not values.is_cpu:
        return values.to(device)
    working, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        sent = values.pin_memory().to(device, non_blocking=True)
    working.wait_stream(copying)
    sent.record_stream(working)
    return sent


def download(values: Tensor) -> Tensor:
    """From CUDA it goes to pinned memory, which is several times as fast. Keep only a copy."""
    if not values.is_cuda:
        return values.cpu()
    return torch.empty(values.shape, dtype=values.dtype, pin_memory=True).copy_(values)


class Encoding:
    """One stream through the encoder.

    A keep-mask given in advance replaces the codec's own selection, and `tau` its threshold.
    """

    def __init__(
        self, network: DTMNetwork, size: int, keep: Tensor | None = None, tau: float | None = None
    ) -> None:
        self.network, self.size, self.keep, self.tau = network, size, keep, tau
        self.state, self.device = network.start_encoding(), next(network.parameters()).device
        if keep is not None:
            self.state = self.state._replace(span=OpenSpan())  # Its spans may be of any length.

    def analyze(self, wave: Wave, last: bool) -> Iterator[tuple[Rows, Tensor]]:
        """The dense features that `wave` makes final, and their points of PLE's path."""
        parts = self.network.next_frames(torch.from_numpy(wave), last, self.state).split(self.size)
        for part in parts:
            framed = Rows.of(upload(part, self.device), last and part is parts[-1])
            yield self.network.analyze(framed, self.state)

    def __call__(self, wave: Wave, last: bool) -> tuple[Tensor, Tensor]:
        codes, spans = [], []
        assert self.state.path
        for dense, points in self.analyze(wave, last):
            if self.keep is None:
                keep = self.network.select(self.state.path.distances(points), self.state, self.tau)
            else:
                keep, self.keep = self.keep.tensor_split([len(points)])
            latents, durations = self.network.compress(dense, keep, self.state)
            codes.append(
                self.network.quantizer(latents.values).codes if len(durations) else durations
            )
            spans.append(durations)
        return torch.cat(codes), torch.cat(spans)


class Decoding:
    """One stream through the decoder."""

    def __init__(self, network: DTMNetwork, size: int) -> None:
        self.network, self.size, self.state = network, size, network.start_decoding()

    def _frames(self, codes: Tensor, durations: Tensor, last: bool) -> Iterator[Tensor]:
        """The dense decoder's input, in parts of at most `size` frames."""
        network, size = self.network, self.size
        for start in range(0, max(len(codes), 1), size):
            ends, own = last and start + size >= len(codes), slice(start, start + size)
            vectors = Rows.of(network.quantizer.embed(codes[own]), ends)
            tokens, spans = network.expand(vectors, durations[own], self.state)
            frames = int(spans.sum())
            for first in range(0, max(frames, 1), size):  # One span may be hours long.
                yield network.unpack(tokens.values, spans, min(size, frames - first), first)

    def _synthesize(self, frames: Tensor, last: bool) -> Tensor:
        dense = self.network.dense_decoder(Rows.of(frames, last), self.state.dense)
        return self.network.head(dense, self.state.head).values.flatten()

    def __call__(self, codes: Tensor, durations: Tensor, last: bool) -> Iterator[Tensor]:
        """All passes but the last have the same size, which keeps the heap from fragmenting."""
        parts = self._frames(codes, durations, last)
        held = next(parts)
        for part in parts:
            if len(held := torch.cat([held, part])) > self.size:
                yield self._synthesize(held[: self.size], False)
                held = held[self.size :]
        if last or len(held):
            yield self._synthesize(held, last)
