"""Many short clips through the DTM network at once, end to end and without padding.

A GPU needs this to be busy. While encoding, the host waits for it only to run PLE: the next batch
is read and uploaded while the packed encoder still works on this one.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dtm_zoo.audio import Wave, read_if_short
from dtm_zoo.codecs.base import Blocks
from dtm_zoo.codecs.dtm.network import DTMNetwork, Mask, run_lengths
from dtm_zoo.selectors.ple import Distances, neighbour_distances
from dtm_zoo.tokens.sequence import Tokens
from dtm_zoo.tokens.space import TokenSpace

BATCH_FRAMES = 100_000
Item = TypeVar("Item")


def _groups(items: Iterable[Item], frames: Callable[[Item], int | None]) -> Iterator[list[Any]]:
    """Consecutive items, up to BATCH_FRAMES together. One without a size goes alone."""
    group: list[Item] = []
    room = BATCH_FRAMES
    for item in items:
        size = frames(item)
        if group and (size is None or size > room):
            yield group
            group, room = [], BATCH_FRAMES
        group.append(item)
        room = -1 if size is None else room - size
    if group:
        yield group


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _sent(values: Tensor, device: torch.device) -> Tensor:
    """On CUDA the copy has a stream of its own, so it runs beside the kernels already queued."""
    if device.type != "cuda":
        return values.to(device)
    working, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        sent = values.pin_memory().to(device, non_blocking=True)
    working.wait_stream(copying)
    sent.record_stream(working)
    return sent


def _encode_batch(
    network: DTMNetwork, waves: Sequence[Wave], select: Callable[[Distances, int], Mask]
) -> list[tuple[Tensor, Tensor]]:
    """Each clip's codes, still on the device, and durations. `select` gets a clip's distances and
    its samples."""
    hop, device = network.config.frame_samples, network.stem.stft.window.device
    audio = _sent(torch.from_numpy(np.concatenate(waves)), device).split(list(map(len, waves)))
    stems = [network.stem(F.pad(wave, (0, -len(wave) % hop))[None])[0] for wave in audio]
    frames = list(map(len, stems))
    dense = network.dense_encoder(torch.cat(stems), frames)

    masks = []
    paths = np.split(neighbour_distances(dense), np.cumsum(frames)[:-1])
    for distances, wave in zip(paths, waves, strict=True):
        distances[0] = 0
        masks.append(select(distances, len(wave)))
    durations, counts = run_lengths(np.concatenate(masks)), [int(mask.sum()) for mask in masks]
    sent = _sent(durations, device)
    codes = network.quantize(network.pack(dense, sent), sent, counts).codes
    return list(zip(codes.split(counts), durations.split(counts), strict=True))


def _decode_batch(network: DTMNetwork, batch: Sequence[Tokens]) -> list[Tensor]:
    """Each clip's audio, on the CPU."""
    device, frames = network.stem.stft.window.device, [tokens.num_frames for tokens in batch]
    codes = _sent(torch.cat([tokens.codes for tokens in batch]), device)
    durations = _sent(torch.cat([tokens.durations for tokens in batch]), device)
    vectors = network.expand(network.quantizer.embed(codes), durations, list(map(len, batch)))
    dense = network.dense_decoder(network.unpack(vectors, durations, sum(frames)), frames)
    waves = [
        network.head.synthesize(network.head(rows[None]))[0, : tokens.num_samples]
        for rows, tokens in zip(dense.split(frames), batch, strict=True)
    ]
    return list(torch.cat(waves).float().clamp(-1, 1).cpu().split(list(map(len, waves))))


def encode_packed(
    network: DTMNetwork,
    clips: Sequence[Blocks],
    space: TokenSpace,
    longest: int,
    select: Callable[[Distances, int], Mask],
    alone: Callable[[Blocks], Tokens],
) -> list[Tokens]:
    """A clip of more than `longest` frames is left to `alone`."""
    encoded: dict[int, Tokens] = {}
    waiting: list[tuple[int, int, Tensor, Tensor]] = []
    loaded = (read_if_short(blocks(), longest * space.frame_samples) for blocks in clips)
    for waves in _groups(loaded, lambda wave: None if wave is None else space.frames(len(wave))):
        first = len(encoded) + len(waiting)
        if waves[0] is None:
            encoded[first] = alone(clips[first])
            continue
        for index, made in enumerate(_encode_batch(network, waves, select)):
            waiting.append((first + index, len(waves[index]), *made))
    if waiting:
        on_device = [codes for _, _, codes, _ in waiting]
        fetched = torch.cat(on_device).cpu().split(list(map(len, on_device)))
        for (index, samples, _, durations), codes in zip(waiting, fetched, strict=True):
            encoded[index] = Tokens(codes, durations, samples, space=space)
    return [encoded[index] for index in range(len(clips))]


def decode_packed(
    network: DTMNetwork, batch: Sequence[Tokens], longest: int, alone: Callable[[Tokens], Tensor]
) -> list[Tensor]:
    def size(tokens: Tokens) -> int | None:
        return tokens.num_frames if tokens.num_frames <= longest else None

    waves = []
    for group in _groups(batch, size):
        waves += _decode_batch(network, group) if size(group[0]) else [alone(group[0])]
    return waves
