"""Many short clips through the DTM network at once, end to end and without padding.

A GPU needs this to be busy. The host waits for it twice a batch: for PLE, and for the codes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dtm_zoo.audio import Wave, read_if_short
from dtm_zoo.codecs.base import Blocks
from dtm_zoo.codecs.network import DTMNetwork, Mask, run_lengths
from dtm_zoo.selectors.ple import Distances, neighbour_distances
from dtm_zoo.space import TokenSpace
from dtm_zoo.tokens import Tokens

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


def _sent(values: Tensor, device: torch.device) -> Tensor:
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)


def _encode_batch(
    network: DTMNetwork, waves: Sequence[Wave], select: Callable[[Distances, int], Mask]
) -> list[tuple[Tensor, Tensor]]:
    """Codes and durations of each clip. `select` gets a clip's distances and its samples."""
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
    codes = network.quantize(network.pack(dense, sent), sent, counts).codes.cpu()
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
    encoded: list[Tokens] = []
    loaded = (read_if_short(blocks(), longest * space.frame_samples) for blocks in clips)
    for waves in _groups(loaded, lambda wave: None if wave is None else space.frames(len(wave))):
        if waves[0] is None:
            encoded.append(alone(clips[len(encoded)]))
            continue
        for wave, (codes, durations) in zip(
            waves, _encode_batch(network, waves, select), strict=True
        ):
            encoded.append(Tokens(codes, durations, len(wave), space=space))
    return encoded


def decode_packed(
    network: DTMNetwork, batch: Sequence[Tokens], longest: int, alone: Callable[[Tokens], Tensor]
) -> list[Tensor]:
    def size(tokens: Tokens) -> int | None:
        return tokens.num_frames if tokens.num_frames <= longest else None

    waves = []
    for group in _groups(batch, size):
        waves += _decode_batch(network, group) if size(group[0]) else [alone(group[0])]
    return waves
