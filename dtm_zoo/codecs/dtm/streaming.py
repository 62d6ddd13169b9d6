"""The DTM network over audio of any length.

Every stage is local, so it runs on pieces with its full context on both sides and gives the result
of one whole pass. Only PLE's running sum and the span that is still open cross from piece to piece.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dtm_zoo.audio import Wave
from dtm_zoo.codecs.dtm.network import DTMNetwork, Mask, run_lengths
from dtm_zoo.nn.packing import span_starts
from dtm_zoo.nn.piecewise import pieces
from dtm_zoo.nn.transformer import Stack
from dtm_zoo.selectors.ple import Distances, crossings, neighbour_distances


def _cuts(stack: Stack, size: int, extra: int = 0, multiple: int = 1) -> tuple[int, int]:
    """Size and context of pieces. Both are whole attention blocks, so sums keep their order."""
    block = math.lcm(stack.block_rows, multiple)
    return -(-size // block) * block, -(-(stack.context + extra) // block) * block


def dense_frames(network: DTMNetwork, blocks: Iterable[Wave], size: int) -> Iterator[Tensor]:
    """Audio -> the dense encoder's output, [frames, width] at a time."""
    hop, device = network.config.frame_samples, network.stem.stft.window.device
    stack = network.dense_encoder
    size, context = _cuts(stack, size, network.stem.context, network.config.stride or 1)
    samples = ((torch.from_numpy(block),) for block in blocks)
    for (wave,), first, own in pieces(samples, size * hop, context * hop):
        frames = network.stem(F.pad(wave.to(device), (0, -len(wave) % hop))[None])[0]
        dense = stack(frames, [len(frames)], first // hop)
        yield dense[own.start // hop : own.stop and own.stop // hop]


class Steps:
    """PLE's d_t for consecutive pieces of features."""

    def __init__(self) -> None:
        self.last: Tensor | None = None

    def __call__(self, frames: Tensor) -> Distances:
        distances = neighbour_distances(frames)
        if self.last is not None:
            distances[0] = neighbour_distances(torch.cat([self.last, frames[:1]]))[1]
        self.last = frames[-1:]
        return distances


class DensePass:
    """The dense encoder over one clip. It can run again, and remembers a clip of one piece."""

    def __init__(
        self, network: DTMNetwork, blocks: Callable[[], Iterable[Wave]], size: int
    ) -> None:
        self.network, self.blocks, self.size = network, blocks, size
        self.num_samples = 0
        self.only_piece: Tensor | None = None

    def _counted(self) -> Iterator[Wave]:
        self.num_samples = 0
        for block in self.blocks():
            self.num_samples += len(block)
            yield block

    def __iter__(self) -> Iterator[Tensor]:
        if self.only_piece is not None:
            yield self.only_piece
            return
        stream = dense_frames(self.network, self._counted(), self.size)
        for index, frames in enumerate(stream):
            self.only_piece = None if index else frames
            yield frames

    def distances(self) -> Distances:
        return np.concatenate(list(map(Steps(), self)))


def by_threshold(tau: float) -> Callable[[Tensor], Mask]:
    """PLE for consecutive pieces: the sum S is never reset."""
    steps, total = Steps(), -tau

    def select(frames: Tensor) -> Mask:
        nonlocal total
        path = np.concatenate([[max(total, 0.0)], steps(frames)]).cumsum()
        path[0], total = total, path[-1]
        return crossings(path, tau)[1:]

    return select


def by_mask(keep: Mask) -> Callable[[Tensor], Mask]:
    """Deal a ready keep-mask out to consecutive pieces."""

    def select(frames: Tensor) -> Mask:
        nonlocal keep
        own, keep = keep[: len(frames)], keep[len(frames) :]
        return own

    return select


def _packed(
    network: DTMNetwork, dense: Iterable[Tensor], select: Callable[[Tensor], Mask]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Packed frames and their durations. The last span of a piece waits for its end."""
    held: tuple[Tensor, Tensor] | None = None
    for frames in dense:
        keep = select(frames)
        lead = int(keep.argmax()) if keep.any() else len(keep)
        if held and lead:
            vector, duration = held
            if network.config.packing == "mean":
                vector = (vector * duration + frames[:lead].sum(0)) / (duration + lead)
            held = vector, duration + lead
        if lead < len(keep):
            if held:
                yield held
            durations = run_lengths(keep[lead:]).to(frames.device)
            packed = network.pack(frames[lead:], durations)
            yield packed[:-1], durations[:-1]
            held = packed[-1:], durations[-1:]
    if held:
        yield held


def encode_frames(
    network: DTMNetwork, dense: Iterable[Tensor], select: Callable[[Tensor], Mask], size: int
) -> tuple[Tensor, Tensor]:
    """Dense frames -> codes [tokens] and durations [tokens]."""
    codes: list[int] = []  # Not tensors: small survivors among large ones fragment the heap.
    spans: list[int] = []
    stream = _packed(network, dense, select)
    for (packed, durations), first, own in pieces(stream, *_cuts(network.packed_encoder, size)):
        codes += network.quantize(packed, durations, [len(packed)], first).codes[own].tolist()
        spans += durations[own].tolist()
    return torch.tensor(codes), torch.tensor(spans)


def _unpacked(
    network: DTMNetwork, all_codes: Tensor, all_durations: Tensor, size: int
) -> Iterator[tuple[Tensor]]:
    cuts = _cuts(network.packed_decoder, size)
    for (codes, durations), first, own in pieces([(all_codes, all_durations)], *cuts):
        vectors = network.expand(network.quantizer.embed(codes), durations, [len(codes)], first)
        starts, frames = span_starts(durations[own]), int(durations[own].sum())
        for start in range(0, frames, size):  # One span may be hours long.
            index = torch.arange(start, min(start + size, frames), device=codes.device)
            token = torch.searchsorted(starts, index, right=True) - 1
            yield (network.unpack.at(vectors[own], token, index - starts[token]),)


def decode_codes(
    network: DTMNetwork, codes: Tensor, durations: Tensor, size: int
) -> Iterator[Tensor]:
    """Codes and durations -> consecutive blocks of audio."""
    hop, stack = network.config.frame_samples, network.dense_decoder
    stream = _unpacked(network, codes, durations, size)
    for (frames,), first, own in pieces(stream, *_cuts(stack, size, network.head.context)):
        wave = network.head.synthesize(network.head(stack(frames, [len(frames)], first)[None]))[0]
        yield wave[own.start * hop : own.stop and own.stop * hop]
